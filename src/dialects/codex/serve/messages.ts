// What `codex-host serve` and its hosts say to each other, on the connection that carries the server's own protocol.

import * as z from "zod";
import type { Config } from "../../contract/settings.js";

/** Every method of ours starts with this, and is not passed on to the server. */
export const PREFIX = "codexHost/";

/** Goes up with any change that an older host or `serve` could not follow. */
export const RELAY_VERSION = 1;

/** The parameters of what a host may ask. */
export const REQUESTS = {
  /** Names the host, which keeps its name from one connection to the next. */
  hello: z.object({ host: z.string() }),
  /** From now on, the thread's hooks go to this host. */
  claim: z.object({ threadId: z.string() }),
  /** Answers a hook. With no `result`, the hook has failed. */
  answer: z.object({ id: z.string(), result: z.looseObject({}).optional() }),
  /** The host has let an action run, and wants to hear of its end. With no `action`, it has heard. */
  note: z.object({ threadId: z.string(), name: z.string(), action: z.unknown().optional() }),
  /** The usage that a thread's file has for a turn. */
  usage: z.object({ path: z.string(), threadId: z.string(), turnId: z.string() }),
};

const siteShape = z.object({
  /** The server's own programs, which its sandbox runs. */
  programs: z.array(z.string()),
  /** The names of the server's environment variables. */
  variables: z.array(z.string()),
  /** The folder of the server's private socket. A host that sees it shares the server's files. */
  folder: z.string(),
  /** The sockets and the token's file, which no command may reach. */
  hidden: z.array(z.string()),
  inheritConfig: z.boolean(),
});
/** What `serve` knows of the machine that the server runs on. */
export type Site = z.output<typeof siteShape>;

/** The answer to `hello`. `open` has the ids of the hooks that wait for this host. */
export const greetingShape = siteShape.extend({ entry: z.custom<Config>(), open: z.array(z.string()) });

/** The answer to `claim`. `actions` are those that an earlier host let run, and did not see end. */
export const claimShape = z.object({ reached: z.boolean(), actions: z.array(z.unknown()) });

/** The notifications `hook` and `hookOver`. Only the first has an `input`, and is `late` if the hook has had to wait. */
export const hookShape = z.object({ id: z.string(), input: z.unknown().optional(), late: z.boolean().optional() });
