import { existsSync, readdirSync, readlinkSync } from "node:fs";
import { join } from "node:path";
import { isRunning } from "../support/processes.js";
import { shell } from "../support/steps.js";

/** A model that runs what follows "$ " as a command, stalls on "stall", and otherwise only talks. */
export const obey = ({ lastUserText, lastToolOutput }) => {
  if (lastUserText === "stall") return { stall: true };
  return lastUserText.startsWith("$ ") && !lastToolOutput ? shell(lastUserText.slice(2)) : "done";
};

export const writable = (cwd, isolation = false) => ({ cwd, sandbox: "workspace-write", checkpoints: true, isolation });

/** A program that swaps the folder `d` for a link to `target` and back, as fast as it can, until there is a file `stop`. */
export const swapper = (target) => `
  const fs = require("node:fs");
  const tried = (work) => { try { work(); } catch {} };
  fs.symlinkSync(${JSON.stringify(target)}, "link");
  fs.writeFileSync("swapping", "");
  for (const end = Date.now() + 55000; !fs.existsSync("stop") && Date.now() < end; )
    for (const name of ["link", "folder"]) {
      const other = name === "link" ? "folder" : "link";
      tried(() => fs.renameSync("d", other));
      tried(() => fs.renameSync(name, "d"));
      Atomics.wait(new Int32Array(new SharedArrayBuffer(4)), 0, 0, 0.05);
    }`;

/** What is in one of our folders under the server's home. */
export function keptIn(codex, name) {
  const folder = join(codex.home.path, "codex-host", name);
  return existsSync(folder) ? readdirSync(folder) : [];
}

/** The processes that work on checkpoints under this home. */
export function gitsOf(codex) {
  return readdirSync("/proc")
    .filter((pid) => /^\d+$/.test(pid) && isRunning(pid))
    .filter((pid) => {
      try {
        return readlinkSync(`/proc/${pid}/cwd`).startsWith(join(codex.home.path, "codex-host", "checkpoints"));
      } catch {
        return false;
      }
    });
}
