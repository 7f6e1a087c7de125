// Loading the library takes about as long as the server takes to start. So `Adapter.open` does only this much before
// the child runs, and what this file and `adapter.ts` import is all that has been loaded by then.

import type { ServerOptions } from "../dialects/contract/settings.js";
import type { DialectFront } from "../dialects/dialect.js";
import { DIALECTS } from "../dialects/index.js";
import { createLog, type Log } from "../log.js";
import type { Diagnostics } from "../process/diagnostics.js";
import { environmentOf, type Launched, launch } from "../servers/launch.js";
import { openSettings } from "../settings/settings.js";
import { checkSettings, type Options } from "./arguments.js";

/** What there is of an adapter once its child has been started. */
export interface HeadStart {
  options: Options;
  diagnostics: Diagnostics;
  dialect: DialectFront;
  log: Log;
  server: ServerOptions;
  settingsWith: Awaited<ReturnType<typeof openSettings>>;
  /** None with `connect` or `lazy`. */
  child: Launched | undefined;
}

/** Checks the settings, and then starts the child. */
export async function headStart(options: Options, diagnostics: Diagnostics): Promise<HeadStart> {
  const dialect = DIALECTS[options.dialect ?? "codex"];
  const log = createLog(options.logger);
  const server = serverOptions(options, dialect, log);
  const settingsWith = await openSettings(options, dialect, checkSettings);
  const child =
    options.connect || options.lazy
      ? undefined
      : greeted(launch(dialect, server, environmentOf(options), diagnostics), dialect.opening?.(server));
  return { options, diagnostics, dialect, log, server, settingsWith, child };
}

/** Writes the first message to a child, which can then answer it while the rest of the library loads. */
function greeted(child: Launched, opening: object | undefined): Launched {
  if (!opening) return child;
  const sentAhead = JSON.stringify(opening);
  child.transport.stdin.write(`${sentAhead}\n`);
  return { ...child, transport: { ...child.transport, sentAhead } };
}

/** What a server is told of the adapter's options. It refuses those that its dialect cannot keep. */
export function serverOptions(options: Options, dialect: DialectFront, log: Log): ServerOptions {
  const holdsActions = options.beforeTool !== undefined || options.afterTool !== undefined;
  const connected = options.connect !== undefined;
  // Under "never", the server also declines elicitations without asking.
  const attended = options.onApproval !== undefined || options.onUserInput !== undefined;
  const checksStops = options.beforeStop !== undefined;
  dialect.check({
    holdsActions,
    checksStops,
    connected,
    attended,
    args: options.args,
    onTokenRefresh: options.onTokenRefresh,
  });
  return {
    ...options,
    attended,
    holdsActions,
    checksStops,
    // Any key of `conversation` may turn out to be isolated, and a new child for it would cut off the others' turns.
    // A key that commits needs such a child too, since that runs no git of its own in the key's folder.
    isolates:
      Boolean(options.isolation || options.conversation || options.sandbox === "workspace-write") &&
      process.platform === "linux",
    connected,
    onTokenRefresh: options.onTokenRefresh?.bind(options),
    handshakeMs: options.timeouts.handshakeMs,
    warn: (message: string) => log("warn", {}, message),
  };
}
