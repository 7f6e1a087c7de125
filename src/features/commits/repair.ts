// A key that commits can leave things in its repository that the sandbox cannot prevent, and that would make the host's
// git act for it: a nested repository in the index, links among git's files, and commands among the steps of a rebase.
// They go when the turn ends.

import { join } from "node:path";
import type { Outcome } from "../../conversations/effects.js";
import { AdapterError, messageOf } from "../../errors.js";
import type { Feature } from "../../keys/feature.js";
import type { Key } from "../../keys/key.js";
import { realOr } from "../../paths.js";
import { gitFoldersOf } from "../../workspace/git-folders.js";
import type { Seen } from "../../workspace/gitlinks.js";
import { look } from "../../workspace/names.js";

const indexes = new WeakMap<Key, Seen>();

/** Repairs the repository of a key's writable `cwd` after each turn in which the agent ran something. */
export const repairingRepositories: Feature = {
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
        const warn = (message: string, code = "repositoryMended"): void => {
          key.shared.log("warn", { key: key.name, code }, message);
          turn.emit({ type: "warning", code, message });
        };
        const unchecked = (cause: unknown): Outcome => {
          const message = `the key's repository could not be checked, so git there may run what the agent has left. Look at it before you run git in it: ${messageOf(cause)}`;
          const code = "repositoryUnchecked";
          warn(message, code);
          // A host that has no git runs none.
          if (outcome.status === "failed" || Object(cause).code === "gitMissing") return outcome;
          const details = { code, cause, retryable: false, text: outcome.summary.text };
          return { status: "failed", error: new AdapterError("Unavailable", message, details) };
        };
        return repair(key, realOr(cwd), warn).then(() => outcome, unchecked);
      },
    };
  },
};

async function repair(key: Key, cwd: string, warn: (message: string) => void): Promise<void> {
  const folders = gitFoldersOf(cwd);
  // This file is read-only to agents, and is made before any may commit. What is older is the host's.
  const since = folders && look(join(folders.own, "commondir"))?.ctimeNs;
  if (!folders || !since) return;
  const [{ removeStrayLinks }, { disarmRebase }, { unstageNested }] = await Promise.all([
    import("../../workspace/stray-links.js"),
    import("../../workspace/rebase-steps.js"),
    import("../../workspace/gitlinks.js"),
  ]);
  const seen = indexes.get(key) ?? {};
  indexes.set(key, seen);
  const failures: unknown[] = [];
  // One step that fails must not keep the others from being taken.
  const step = (repairing: Promise<string[]>, said: (paths: string) => string): Promise<unknown> =>
    repairing.then(
      (paths) => paths[0] && warn(said(JSON.stringify(paths))),
      (error) => failures.push(error),
    );
  await step(
    removeStrayLinks(folders, since),
    (it) => `the links ${it} were deleted, since git would write through them`,
  );
  await step(
    disarmRebase(folders.own, since),
    (it) => `the commands in ${it} were taken out, since git would run them`,
  );
  await step(
    unstageNested(cwd, folders.own, since, seen),
    (it) => `the repositories ${it} were unstaged, since git would run what their config names`,
  );
  if (failures.length > 0) throw failures[0];
}
