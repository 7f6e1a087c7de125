// A key that commits can leave two things in its repository that the sandbox cannot prevent, and that would make the
// host's git act for it: a nested repository in the index, and links among git's files. Both go when the turn ends.

import { join } from "node:path";
import { messageOf } from "../../errors.js";
import type { Feature } from "../../keys/feature.js";
import type { Key } from "../../keys/key.js";
import { realOr } from "../../paths.js";
import { gitFoldersOf } from "../../workspace/git-folders.js";
import type { Seen } from "../../workspace/gitlinks.js";
import { look } from "../../workspace/names.js";

const indexes = new WeakMap<Key, Seen>();

/** Mends the repository of a key's writable `cwd` after each turn in which the agent ran something. */
export const mendingRepositories: Feature = {
  turn(key) {
    let worked = false;
    return {
      work() {
        worked = true;
      },
      after(turn, outcome) {
        const { sandbox, cwd = "." } = turn.settings.thread;
        if (sandbox !== "workspace-write" || process.platform !== "linux") return undefined;
        // A child that has died may not have reported its last command.
        if (!worked && turn.session.alive) return undefined;
        const warn = (message: string): void => {
          key.shared.log("warn", { key: key.name, code: "repositoryMended" }, message);
          turn.emit({ type: "warning", code: "repositoryMended", message });
        };
        return mend(key, realOr(cwd), warn)
          .catch((error) => warn(`the key's repository could not be checked: ${messageOf(error)}`))
          .then(() => outcome);
      },
    };
  },
};

async function mend(key: Key, cwd: string, warn: (message: string) => void): Promise<void> {
  const folders = gitFoldersOf(cwd);
  // This file is read-only to agents, and is made before any may commit. What is older is the host's.
  const since = folders && look(join(folders.own, "commondir"))?.ctimeNs;
  if (!folders || !since) return;
  const [{ removeStrayLinks }, { unstageNested }] = await Promise.all([
    import("../../workspace/stray-links.js"),
    import("../../workspace/gitlinks.js"),
  ]);
  const seen = indexes.get(key) ?? {};
  indexes.set(key, seen);
  try {
    const links = await removeStrayLinks(folders, since);
    if (links[0]) warn(`the links ${JSON.stringify(links)} were deleted, since git would write through them`);
  } finally {
    const nested = await unstageNested(cwd, folders.own, since, seen);
    if (nested[0])
      warn(`the repositories ${JSON.stringify(nested)} were unstaged, since git would run what their config names`);
  }
}
