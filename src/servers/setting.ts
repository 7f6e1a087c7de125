import type { DialectName } from "../dialects/index.js";
import type { Address } from "../rpc/transport.js";

/** The server that a key lives on. Keys with the same `id` share one. Members that are left out are the adapter's own. */
export interface ServerSetting {
  id: string;
  /** With another dialect than the adapter's, `executable`, `args`, `connect`, `config` and `inheritConfig` are not taken from it. */
  dialect?: DialectName;
  executable?: string;
  args?: readonly string[];
  env?: Record<string, string | undefined>;
  connect?: Address;
}

/** The id of the adapter's own server. */
export const OWN_SERVER = "default";
