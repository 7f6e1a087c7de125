import { isIPv4 } from "node:net";
import * as z from "zod";
import { check } from "../../checking.js";
import { AdapterError } from "../../errors.js";
import type { Logger } from "../../log.js";

/** How `serve` runs a server. */
export interface ServeOptions {
  /** `unix:///path/to/socket`, or `ws://address:port`. The port 0 stands for any that is free. */
  listen: string;
  /** What hosts must give as `connect.token`. `ws://` needs one, of 16 characters or more. */
  token?: string;
  /** Allows `ws://` beyond loopback, where anyone on the way can read the token and all that is said. */
  insecure?: boolean;
  /** Files that no key's commands may read, such as the one that the token is kept in. */
  hidden?: readonly string[];
  /** `executable`, `env`, `inheritEnv` and `inheritConfig` are as in `Adapter.open`. */
  executable?: string;
  env?: NodeJS.ProcessEnv;
  inheritEnv?: boolean;
  inheritConfig?: boolean;
  logger?: Logger;
}

/** Where to listen, as `node:net` takes it. */
export type Place = { path: string } | { host: string; port: number };

const UNIX = "unix://";
/** The longest path of a socket. Some systems silently cut a longer one short. */
const MAX_PATH_BYTES = 103;

const shape = z
  .strictObject({
    token: z.string(),
    insecure: z.boolean(),
    hidden: z.array(z.string().min(1)),
    executable: z.string().min(1),
    env: z.record(z.string(), z.string().optional()),
    inheritEnv: z.boolean(),
    inheritConfig: z.boolean(),
    logger: z.object({}),
  })
  .partial()
  .extend({ listen: z.string() });

/** Checks the options, and gives the place that they name. An error never quotes the address or the token. */
export function checkServeOptions(options: ServeOptions): Place {
  const { listen, token, insecure } = check(shape, options, "serve option");
  const refuse = (why: string): AdapterError => new AdapterError("InvalidArgument", `the address to listen on ${why}`);
  if (token !== undefined && !/^[!-~]{16,}$/.test(token))
    throw new AdapterError("InvalidArgument", "the token must be one word of 16 or more ASCII characters");
  if (process.platform === "win32") throw new AdapterError("Unsupported", "`serve` needs Linux or macOS");
  if (listen.startsWith(`${UNIX}/`)) {
    const path = listen.slice(UNIX.length);
    if (Buffer.byteLength(path) <= MAX_PATH_BYTES) return { path };
    throw refuse(`has a path of over ${MAX_PATH_BYTES} bytes, which no socket can have. Choose a shorter one`);
  }
  const [, name, port] = /^ws:\/\/([\w.-]+|\[[\da-f:]+\]):(\d+)\/?$/i.exec(listen) ?? [];
  if (!name || Number(port) > 65_535)
    throw refuse("must be unix:///absolute/path or ws://address:port. For wss://, put a proxy in front");
  if (token === undefined)
    throw refuse("is TCP, which needs a token. Give --token-file or CODEX_HOST_TOKEN (the option `token`)");
  if (!(name === "localhost" || name === "[::1]" || (isIPv4(name) && name.startsWith("127.")) || insecure))
    throw refuse(
      "is beyond loopback, where anyone on the way can read ws://. Put a TLS proxy or a tunnel in front of a loopback address, or give --insecure (the option `insecure`)",
    );
  return { host: name.replace(/^\[|\]$/g, ""), port: Number(port) };
}
