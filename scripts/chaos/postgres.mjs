// A throwaway PostgreSQL that can be restarted. It listens only on a socket in its own folder.
import { execFileSync } from "node:child_process";
import { existsSync, mkdtempSync, readdirSync, rmSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { execa } from "execa";

const DEBIAN = "/usr/lib/postgresql";

/** Starts the server. It gives the `config` for `postgresStore`, and the ways to restart it and to delete it. */
export async function startPostgres() {
  const folder = mkdtempSync(join(tmpdir(), "codex-host-pg-"));
  const bin = existsSync(DEBIAN) ? join(DEBIAN, readdirSync(DEBIAN).at(-1), "bin") : "";
  // PostgreSQL refuses to run as root.
  const owner = process.getuid() === 0 ? ["runuser", "-u", "postgres", "--"] : [];
  if (owner[0]) execFileSync("chown", ["postgres", folder]);
  const run = (program, ...args) => {
    const [file, ...rest] = [...owner, join(bin, program), "-D", "data", ...args];
    return execa(file, rest, { cwd: folder });
  };
  const start = () => run("pg_ctl", "-w", "-l", "log", "-o", `-h '' -k ${folder}`, "start");
  await run("initdb", "-U", "host", "-A", "trust", "--no-locale", "--no-sync");
  await start();
  return {
    config: { host: folder, user: "host", database: "postgres" },
    /** Stops the server, as a crash does if `mode` is "immediate", and starts it again after `meanwhile`. */
    async restart(mode, meanwhile) {
      await run("pg_ctl", "-w", "-m", mode, "stop");
      await meanwhile?.();
      await start();
    },
    async close() {
      await run("pg_ctl", "-w", "-m", "immediate", "stop");
      rmSync(folder, { recursive: true });
    },
  };
}
