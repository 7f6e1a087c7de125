import { readFileSync } from "node:fs";
import { messageOf } from "../errors.js";
import { AdapterError, type Logger, serve as start } from "../index.js";
import { Failure, type Output, usageError } from "./output.js";

type Flags = { listen: string; tokenFile?: string; insecure?: true; inheritEnv?: true; inheritConfig?: true };

const HELP = "serve --help";

/** `serve`. It runs until a signal stops it. */
export async function serve({ tokenFile, ...flags }: Flags, output: Output): Promise<void> {
  const token = (tokenFile === undefined ? process.env.CODEX_HOST_TOKEN || undefined : readToken(tokenFile))?.trim();
  const stopped = new Promise((stop) => {
    for (const signal of ["SIGINT", "SIGTERM", "SIGHUP"]) process.on(signal, stop);
  });
  const report = ({ err }: { err?: unknown }, message: string): void => {
    output.print({ event: "down", message, error: explain(err) });
    output.note(`${message}: ${explain(err)}`);
  };
  const logger: Logger = { error: report };
  const server = await start({ ...flags, token, logger, hidden: tokenFile === undefined ? [] : [tokenFile] }).catch(
    (error) => {
      throw error.kind === "InvalidArgument" ? usageError(error.message, HELP) : new Failure(explain(error), HELP);
    },
  );
  output.print({ event: "listening", url: server.url, pid: server.pid }, `listening on ${server.url}`);
  await stopped;
  await server.close();
}

function readToken(path: string): string {
  try {
    return readFileSync(path, "utf8");
  } catch (error) {
    const remedy = "Make one with `(umask 077; openssl rand -hex 32 > FILE)`";
    throw usageError(`--token-file cannot be read: ${messageOf(error)}. ${remedy}`, HELP);
  }
}

/** An error, with the last that the server said before it. */
function explain(error: unknown): string {
  const said = error instanceof AdapterError && error.retryable && error.diagnostics.trim().split("\n").at(-1);
  return said ? `${messageOf(error)}. It last said: ${said}` : messageOf(error);
}
