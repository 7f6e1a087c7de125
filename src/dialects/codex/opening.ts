// What we say first to a server. It is written as the child is spawned, before the rest of the dialect has loaded.

import { VERSION } from "../../version.js";
import type { ServerOptions } from "../contract/settings.js";
import type { Params } from "./server.js";

/** Frequent notifications that we have no use for, and ask the server to spare us. */
export const UNUSED_NOTIFICATIONS = [
  "account/rateLimits/updated",
  "item/commandExecution/terminalInteraction",
  "item/fileChange/patchUpdated",
  "item/plan/delta",
  "item/reasoning/summaryPartAdded",
  "remoteControl/status/changed",
  "skills/changed",
  "thread/goal/cleared",
  "thread/readState/changed",
  "thread/settings/updated",
];

/** Who we are, and which notifications we want. */
export function initializeParams({ notifications = [] }: ServerOptions): Params<"initialize"> {
  return {
    clientInfo: { name: "codex-host", version: VERSION },
    capabilities: {
      experimentalApi: true,
      optOutNotificationMethods: UNUSED_NOTIFICATIONS.filter((name) => !notifications.includes(name)),
    },
  };
}
