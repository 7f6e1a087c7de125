// Checkpoints of a working folder. `repository` is a folder of our own, one for each conversation, made on first use.
// What is `ours` is left out. Calls on one repository must not overlap.
import type { FileChange } from "../conversations/requests.js";
import { AdapterError, messageOf } from "../errors.js";
import { toText } from "./names.js";
import { describe } from "./patches.js";
import { plan, type Step } from "./planning.js";
import { Repository } from "./repository.js";
import { restore } from "./restoring.js";
import { differences } from "./states.js";
import { take } from "./taking.js";

export type { Step };

const NAMED_FILES = 50;

/** Stores the folder as it is now, and gives an id for that state. */
export function takeState(repository: string, cwd: string, ours: string[] = []): Promise<string> {
  // Git gives up if a file goes while it reads, as those of a build in the background do.
  return using([repository, cwd, ours], "take a checkpoint", (own) => take(own).catch(() => take(own)));
}

/** The files that differ between two states. Their diffs, joined, are fit for `git apply` in `cwd`. */
export function changesBetween(repository: string, cwd: string, before: string, after: string): Promise<FileChange[]> {
  return using([repository, cwd, []], "list the changes", async (own) =>
    describe(own, await differences(own, before, after)),
  );
}

/** Throws if undoing these turns (oldest first) would overwrite what someone else did. Changes nothing. */
export async function checkUndo(repository: string, cwd: string, steps: Step[], ours: string[] = []): Promise<void> {
  const { conflicts } = await using([repository, cwd, ours], "check the files", (own) => plan(own, steps));
  if (conflicts.length === 0) return;
  const names = conflicts.slice(0, NAMED_FILES).map((path) => JSON.stringify(toText(path)));
  const more = conflicts.length > NAMED_FILES ? ` and ${conflicts.length - NAMED_FILES} more` : "";
  throw new AdapterError(
    "InvalidArgument",
    `putting the files back would overwrite changes that the turns are not known to have made: ${names.join(", ")}${more}. Undo those changes first, or rewind without files`,
    { code: "filesChanged" },
  );
}

/**
 * Puts back each file that the steps changed. After a crash half-way it is simply called again. It never overwrites a
 * file that is neither as the turns left it nor already restored, and gives the paths of those.
 */
export function undo(repository: string, cwd: string, steps: Step[], ours: string[] = []): Promise<string[]> {
  return using([repository, cwd, ours], "put back the files", async (own) =>
    (await restore(own, await plan(own, steps))).map(toText),
  );
}

async function using<Result>(
  [repository, cwd, ours]: ConstructorParameters<typeof Repository>,
  what: string,
  work: (repository: Repository) => Promise<Result>,
): Promise<Result> {
  try {
    return await work(new Repository(repository, cwd, ours));
  } catch (cause) {
    if (cause instanceof AdapterError) throw cause;
    const message = `could not ${what} in ${cwd}: ${messageOf(cause)}`;
    throw new AdapterError("Store", message, { cause, code: "checkpointFailed" });
  }
}
