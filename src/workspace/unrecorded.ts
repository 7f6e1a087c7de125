// What turns changed where no state looks: in ignored files and folders, and in those past a limit. To watch those
// places would slow every turn, so they are searched only at a rewind, for what was last changed during a turn.

import { isSame, SPECIAL } from "./entries.js";
import type { Folder } from "./folder.js";
import { isFolder } from "./names.js";
import type { Sum, Target } from "./planning.js";
import { type States, timeOf } from "./states.js";
import { MAX_DEPTH } from "./taking.js";

/** A folder with more changes than this is named in their place. */
const MAX_NAMED = 100;

/** The paths that the turns changed and that no state can bring back. A folder stands for something in it. */
export async function unrecordedChanges({ repository, top }: Target, states: States, sum: Sum): Promise<string[]> {
  const { pace, isOurs } = repository;
  const spans = sum.turns.map(({ step, end }) => [timeOf(step.before), timeOf(end)]);
  const wasChanged = (folder: Folder, name: string): boolean => {
    const time = folder.look(name)?.ctimeNs;
    return !!time && spans.some(([start, end]) => start && end && start <= time && time <= end);
  };
  const search = async (parent: Folder, name: string, path: string, depth: number): Promise<string[]> => {
    if (pace.due) await pace.rest();
    if (isOurs(path)) return [];
    const found: string[] = [];
    if (isFolder(path) && depth < MAX_DEPTH) {
      await parent.inside(name, async (folder) => {
        for (const child of (await folder.names(pace)) ?? []) {
          if (found.push(...(await search(folder, child, path + child, depth + 1))) > MAX_NAMED) return;
        }
      });
    }
    if (found.length > MAX_NAMED) return [path];
    return found.length === 0 && wasChanged(parent, name) ? [path] : found;
  };

  // For each path that came or went unrecorded, whether it was there before the turns and after them.
  const presence = new Map<string, [before: boolean, after: boolean]>();
  const places = await states.leftOut(sum.turns.flatMap(({ step, end }) => [step.before, end]));
  for (const { unknown } of sum.turns)
    await pace.each(unknown, ({ path, from, to }) => {
      // A file that a pipe has replaced is put back like any other.
      if (from && to && [from, to].some((entry) => isSame(entry, SPECIAL))) return;
      presence.set(path, [presence.get(path)?.[0] ?? !!from, !!to]);
      places.add(path);
    });
  const left: string[] = [];
  await pace.each(places, async (path) => {
    const found = (await top.beside(path, (folder, name) => search(folder, name, path, 0))) ?? [];
    const [before, after] = presence.get(path) ?? [];
    left.push(...(found.length === 0 && before !== after && !isOurs(path) ? [path] : found));
  });
  return left;
}
