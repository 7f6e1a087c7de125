// Checkpoints of a working folder. Calls on one repository must not overlap.
import type { FileChange } from "../conversations/requests.js";
import { AdapterError, messageOf } from "../errors.js";
import type { Difference } from "./entries.js";
import { Folder } from "./folder.js";
import { toText } from "./names.js";
import { describe } from "./patches.js";
import { type Conflict, doubtfulPaths, plan, type Step, sumUp, type Target } from "./planning.js";
import { type Place, Repository } from "./repository.js";
import { restore } from "./restoring.js";
import { isSaved } from "./saving.js";
import { States } from "./states.js";
import { type Taking, take } from "./taking.js";
import { unrecordedChanges } from "./unrecorded.js";

export type { Place, Step };

/** What was done to a folder's files, and the paths that had to stay as they are. */
export interface Outcome {
  changes: FileChange[];
  left: string[];
}

const NAMED_FILES = 50;
const REFUSALS: Record<Conflict, [what: string, wayOut: string]> = {
  changed: ["overwrite changes that the turns are not known to have made", "Undo those changes"],
  unwritable: ["change files in folders that the host may not write", "Give it the right to"],
};

/** Stores the folder as it is now, and gives an id for that state. */
export function takeState(place: Place, how?: Taking): Promise<string> {
  return using(place, "take a checkpoint", ({ repository }) => take(repository, how));
}

/** The files that these turns (oldest first) changed. Their diffs, joined, are fit for `git apply` in `cwd`. */
export function changesOf(place: Place, steps: Step[]): Promise<FileChange[]> {
  return using(place, "list the changes", async (states) =>
    describe(states.repository, (await sumUp(states, steps)).net),
  );
}

/** Throws if undoing these turns (oldest first) would overwrite someone's work, or cannot be done. Changes nothing. */
export async function checkUndo(place: Place, steps: Step[]): Promise<void> {
  const { conflicts } = await using(place, "check the files", async (states) => {
    const sum = await sumUp(states, steps);
    const doubtful = await doubtfulPaths(states, sum);
    return inFolder(states, undefined, (target) => plan(target, sum.net, doubtful));
  });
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
 * Puts back each file that the steps changed, and moves what was there to the folder `saved`. It leaves a file that is
 * neither as the turns left it nor already restored. After a crash half-way it is simply called again.
 */
export function undo(place: Place, steps: Step[], saved: string): Promise<Outcome> {
  return using(place, "put back the files", async (states) => {
    const sum = await sumUp(states, steps);
    const doubtful = await doubtfulPaths(states, sum);
    return inFolder(states, saved, async (target) => {
      const { pace } = states.repository;
      const unrecorded = await unrecordedChanges(target, states, sum);
      const planned = await plan(target, sum.net, doubtful);
      const reversed: Difference[] = [];
      await pace.each(planned.files, ({ path, from, to }) => reversed.push({ path, from: to, to: from }));
      // The patches are made first, so that a failure in them leaves the folder as it is.
      const changes = await describe(states.repository, reversed);
      const left = new Set([...(await restore(target, planned, states, saved)), ...unrecorded].map(toText));
      return { changes: changes.filter(({ path }) => !left.has(path)), left: await pace.sorted([...left]) };
    });
  });
}

/**
 * Gives the folder of `place` the files of a state of another's, and moves what was there to the folder `saved`. It gives
 * the paths that it had to leave.
 */
export function copyState(from: Place, state: string, place: Place, saved: string): Promise<string[]> {
  return using(from, "read a checkpoint", (source) =>
    using(place, "copy the files", async (states) => {
      const blocked: string[] = [];
      const note = ({ path, from }: Difference) => from?.blob && blocked.push(path);
      const net = await source.differences(state, await take(states.repository), note, states);
      const left = await inFolder(states, saved, async (target) =>
        restore(target, await plan(target, net, new Set()), source, saved),
      );
      return states.repository.pace.sorted([...left, ...blocked].map(toText));
    }),
  );
}

async function inFolder<Result extends object>(
  { repository }: States,
  saved: string | undefined,
  work: (target: Target) => Promise<Result>,
): Promise<Result> {
  const isSetAside = (path: string) => saved !== undefined && isSaved(saved, path);
  const result = await Folder.at(repository.cwd, (top) => work({ repository, top, isSetAside }));
  if (!result) throw new Error("it is not a folder that can be read");
  return result;
}

async function using<Result>(place: Place, what: string, work: (states: States) => Promise<Result>): Promise<Result> {
  let repository: Repository | undefined;
  try {
    place.signal?.throwIfAborted();
    repository = new Repository(place);
    return await work(new States(repository));
  } catch (cause) {
    place.signal?.throwIfAborted();
    if (cause instanceof AdapterError) throw cause;
    const message = `could not ${what} in ${place.cwd}: ${messageOf(cause)}`;
    throw new AdapterError("Store", message, { cause, code: "checkpointFailed" });
  } finally {
    await repository?.close();
  }
}
