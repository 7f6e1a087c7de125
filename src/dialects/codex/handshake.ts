// The first exchange with a server: who we are, and which release it is.

import * as z from "zod";
import { AdapterError } from "../../errors.js";
import type { ServerOptions } from "../contract/settings.js";
import { isOlder } from "../shared/versions.js";
import { reading, refused, text } from "../wire.js";
import { initializeParams } from "./opening.js";
import type { Server } from "./server.js";

/** The oldest release that is supported. In 0.160 a steer waits for the model, and calls do not run in parallel. */
export const OLDEST = "0.172.0";

const readGreeting = reading(z.object({ userAgent: text, codexHome: text }).catch({}));

/** What a server says of itself. A minimal one says nothing. */
export interface Greeting {
  userAgent: string | undefined;
  version: string | undefined;
  home: string | undefined;
}

/** Sends the first `initialize`, and refuses a server that is too old or speaks another dialect. */
export async function greet(server: Server, options: ServerOptions): Promise<Greeting> {
  const { userAgent, codexHome } = await initialize(server, options).catch((error) =>
    Promise.reject(refused(error, /: Invalid Request$/) ? otherDialect(error) : error),
  );
  if (userAgent?.startsWith("vv-agent")) throw otherDialect();
  const version = /^[^/]*\/(\d+\.\d+\.\d+\S*)/.exec(userAgent ?? "")?.[1];
  if (version && isBefore(version, OLDEST)) {
    const message = `codex ${version} is too old: codex-host needs ${OLDEST} or later. Run \`npm install @openai/codex@latest\`, or name a newer one in the \`executable\` option or CODEX_HOST_EXECUTABLE`;
    throw new AdapterError("Unsupported", message, { code: "serverTooOld" });
  }
  return { userAgent, version, home: codexHome };
}

/** Sends `initialize`, which every connection must begin with. */
export function initialize(server: Server, options: ServerOptions): Promise<ReturnType<typeof readGreeting>> {
  const timeout = { ms: options.handshakeMs, option: "handshakeMs" };
  return server.request("initialize", initializeParams(options), readGreeting, timeout);
}

/** Whether a release of codex is older than another. A build from source calls itself 0.0.0, and counts as the newest. */
export function isBefore(version: string, other: string): boolean {
  return !version.startsWith("0.0.0") && isOlder(version, other);
}

function otherDialect(cause?: unknown): AdapterError {
  return new AdapterError(
    "Unsupported",
    'the server does not speak the codex dialect. For a vv-agent server, set `dialect: "vv-agent"`',
    { cause },
  );
}
