import type { ServerOptions } from "../dialects/contract/settings.js";
import type { DialectFront } from "../dialects/dialect.js";
import { spawnChild } from "../process/child.js";
import { Children } from "../process/children.js";
import type { Diagnostics } from "../process/diagnostics.js";
import { childEnvironment } from "../process/environment.js";
import type { Transport } from "../rpc/transport.js";
import { ignore } from "../waiting.js";

/** A child that has been started, and is not listened to yet. */
export interface Launched {
  executable: string;
  transport: Transport;
  /** The end of its stderr, for as long as it is starting. */
  stderr: { tail: string; isStarting: boolean };
  /** Lets its output flow, once somebody reads it. */
  release(): void;
}

/** The options that make a child's environment. */
export type Environment = { env?: NodeJS.ProcessEnv; inheritEnv?: boolean };

/** A child's environment, before its dialect adds to that. */
export function environmentOf({ env = {}, inheritEnv }: Environment): NodeJS.ProcessEnv {
  return childEnvironment(env, inheritEnv === true);
}

/** Starts a child. */
export function launch(
  dialect: DialectFront,
  server: ServerOptions,
  env: NodeJS.ProcessEnv,
  diagnostics: Diagnostics,
): Launched {
  const command = dialect.command?.(server, env);
  const stderr = { tail: "", isStarting: true };
  if (!command) return { executable: server.executable ?? "", transport: new Children(), stderr, release: ignore };
  const transport = spawnChild({ ...command, cwd: server.cwd, env: { ...env, ...command.env } }, (chunk) => {
    diagnostics.append(chunk);
    if (stderr.isStarting) stderr.tail = (stderr.tail + chunk).slice(-8192);
  });
  // Only with this listener does Node keep the output of a child that exits before it is read.
  transport.stdout.on("readable", ignore);
  const release = (): void => void transport.stdout.off("readable", ignore);
  return { executable: command.executable, transport, stderr, release };
}
