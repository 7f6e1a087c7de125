// A rebase or a cherry-pick that is paused keeps its steps and options among the git files that an agent can write.
// Some of those name a program, which the host's `git rebase --continue` would run.

import { renameSync, rmSync, writeFileSync } from "node:fs";
import { Folder } from "./folder.js";
import { ownName } from "./leftovers.js";

const MAX_BYTES = 64 * 1024 * 1024;
const OWN_STRATEGY = "(ort|recursive|resolve|octopus|ours|subtree)";

/** For each such file, its text without the programs. Nothing stands for a file that is to be deleted. */
const DISARMED: Record<string, (text: string) => string | undefined> = {
  "rebase-merge/git-rebase-todo": (text) => text.replace(/^[ \t\r]*(exec|x)\b/gm, "# $1"),
  "rebase-merge/strategy": (text) => (new RegExp(`^${OWN_STRATEGY}\\n?$`).test(text) ? text : undefined),
  // This one has the syntax of a config, in which a setting may be anywhere on its line.
  "sequencer/opts": (text) =>
    /strategy(?!-)|include/i.test(text.replace(new RegExp(`^\\tstrategy = ${OWN_STRATEGY}$`, "gm"), ""))
      ? undefined
      : text,
};

/** Takes the programs out of those files in `own` that were written after `since`, and gives their paths. */
export async function disarmRebase(own: string, since: bigint): Promise<string[]> {
  const changed: string[] = [];
  const disarm = (path: string, folder: Folder, name: string): void => {
    const stats = folder.look(name);
    if (!stats || stats.ctimeNs < since) return;
    const text = folder.readSmall(name, MAX_BYTES)?.toString("latin1");
    const safe = text && DISARMED[path]?.(text);
    if (text !== undefined && safe === text) return;
    changed.push(path);
    if (safe === undefined) return void rmSync(folder.place(name), { force: true });
    const draft = ownName();
    writeFileSync(folder.place(draft), safe, { flag: "wx", encoding: "latin1" });
    folder.handOver(draft, stats);
    renameSync(folder.place(draft), folder.place(name));
  };
  for (const path of Object.keys(DISARMED))
    await Folder.at(own, (top) => top.beside(path, (folder, name) => disarm(path, folder, name)));
  return changed;
}
