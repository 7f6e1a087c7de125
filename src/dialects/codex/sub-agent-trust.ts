import * as z from "zod";
import type { Config } from "../contract/settings.js";
import { reading, text } from "../wire.js";
import type { Server } from "./server.js";
import { unlessRefused } from "./setup.js";
import { SPAWN_CALLS } from "./sub-agents.js";

const readHooks = reading(
  z.object({
    data: z.array(z.object({ hooks: z.array(z.object({ key: z.string(), matcher: text, currentHash: z.string() })) })),
  }),
);

/** The members of `hooks.state` with which a thread trusts the hook for sub-agents. There are none where hooks are off. */
export async function spawnHookTrust(server: Server): Promise<Config> {
  const listed = await server.request("hooks/list", {}, readHooks).catch(unlessRefused);
  const ours = listed?.data[0]?.hooks.filter(
    ({ key, matcher }) => matcher === SPAWN_CALLS && key.includes("<session-flags>"),
  );
  return Object.fromEntries(
    (ours ?? []).map(({ key, currentHash }) => [key, { enabled: true, trusted_hash: currentHash }]),
  );
}
