// Checkpoints of a working folder. `repository` is a folder of our own, one for each conversation, made on first use.
// What is `ours` is left out. Calls on one repository must not overlap.
import type { FileChange } from "../conversations/requests.js";
import { AdapterError, messageOf } from "../errors.js";
import { toText } from "./names.js";
import { describe } from "./patches.js";
import { type Conflict, plan, type Step, sumUp } from "./planning.js";
import { Repository } from "./repository.js";
import { restore } from "./restoring.js";
import { isSame } from "./states.js";
import { take } from "./taking.js";

export type { Step };

const NAMED_FILES = 50;
const REFUSALS: Record<Conflict, [what: string, wayOut: string]> = {
  changed: ["overwrite changes that the turns are not known to have made", "Undo those changes"],
  movedIn: ["delete the only copy of what the turns moved here from an ignored or outside place", "Move that back"],
  unwritable: ["change files in folders that the host may not write", "Give it the right to"],
};

/** Stores the folder as it is now, and gives an id for that state. */
export function takeState(repository: string, cwd: string, ours: string[] = [], endsTurn = false): Promise<string> {
  // Git gives up if a file goes while it reads, as those of a build in the background do.
  return using([repository, cwd, ours], "take a checkpoint", (own) =>
    take(own, endsTurn).catch(() => take(own, endsTurn)),
  );
}

/** The files that these turns (oldest first) changed. Their diffs, joined, are fit for `git apply` in `cwd`. */
export function changesOf(repository: string, cwd: string, steps: Step[]): Promise<FileChange[]> {
  return using([repository, cwd, []], "list the changes", async (own) => {
    const { net } = await sumUp(own, steps);
    return describe(
      own,
      net.filter(({ from, to }) => !isSame(from, to)),
    );
  });
}

/** Throws if undoing these turns (oldest first) would lose something, or cannot be done. Changes nothing. */
export async function checkUndo(repository: string, cwd: string, steps: Step[], ours: string[] = []): Promise<void> {
  const { conflicts } = await using([repository, cwd, ours], "check the files", (own) => plan(own, steps));
  if (conflicts.size === 0) return;
  const reasons = Object.entries(REFUSALS).flatMap(([conflict, [what, wayOut]]) => {
    const paths = [...conflicts.keys()].filter((path) => conflicts.get(path) === conflict).sort();
    const names = paths.slice(0, NAMED_FILES).map((path) => JSON.stringify(toText(path)));
    const more = paths.length > NAMED_FILES ? ` and ${paths.length - NAMED_FILES} more` : "";
    return paths.length > 0 ? `would ${what}: ${names.join(", ")}${more}. ${wayOut} first` : [];
  });
  const message = `putting the files back ${reasons.join(". It also ")}, or rewind without files`;
  throw new AdapterError("InvalidArgument", message, { code: "filesChanged" });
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
