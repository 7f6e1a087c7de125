import { accessSync, closeSync, constants } from "node:fs";
import { blobHash } from "./blobs.js";
import { type Difference, type Entry, isSame, LINK } from "./entries.js";
import { chunksOf, type Folder } from "./folder.js";
import { hasCode, isFolder, parentsOf, withoutSlash } from "./names.js";
import type { Repository } from "./repository.js";
import type { States } from "./states.js";
import { take } from "./taking.js";

/** A file up to this size is compared even if it is past the limit, as it may have been recorded under a higher one. */
const COMPARED_BYTES = 4 * 2 ** 30;

/** One turn: the states before and after it. It has no `after` if its host died. */
export interface Step {
  before: string;
  after?: string;
  /** Whether what changed in the meantime may be someone else's work. */
  doubtful?: boolean;
}

/** What some turns changed in all. */
export interface Sum {
  net: Difference[];
  /** For each turn, the state that it ended in, what it changed, and what came or went unrecorded. */
  turns: { step: Step; end: string; changes: Difference[]; unknown: Difference[] }[];
}

/** What undoing some turns comes to. Each difference is to be taken from its `to` back to its `from`. */
export interface Plan {
  files: Difference[];
  /** Outermost first. */
  folders: Difference[];
  /** The files that must stay as they are, and why. */
  conflicts: Map<string, Conflict>;
}

/** Someone else's work would be overwritten, or the host may not write there. */
export type Conflict = "changed" | "unwritable";

/** What a plan is made for. */
export interface Target {
  repository: Repository;
  /** The working folder. */
  top: Folder;
  /** Whether an earlier try, which a crash cut off, has moved this file away to make room. */
  isSetAside(path: string): boolean;
}

/** What these turns (oldest first) changed, each and in all. */
export async function sumUp(states: States, steps: Step[]): Promise<Sum> {
  const { pace } = states.repository;
  const turns: Sum["turns"] = [];
  for (const [place, step] of steps.entries()) {
    const end = step.after ?? steps[place + 1]?.before ?? (await take(states.repository));
    const unknown: Difference[] = [];
    const changes = await states.differences(step.before, end, (difference) => unknown.push(difference));
    turns.push({ step, end, changes, unknown });
  }
  if (turns.length === 1) return { net: turns[0]?.changes ?? [], turns };
  const byPath = new Map<string, Difference>();
  for (const { changes } of turns)
    await pace.each(changes, (change) =>
      byPath.set(change.path, { ...(byPath.get(change.path) ?? change), to: change.to }),
    );
  const net: Difference[] = [];
  await pace.each(await pace.sorted([...byPath.keys()]), (path) => {
    const change = byPath.get(path) as Difference;
    if (!isSame(change.from, change.to)) net.push(change);
  });
  return { net, turns };
}

/** The paths that someone else changed in the meantime, or may have. */
export async function doubtfulPaths(states: States, { turns }: Sum): Promise<Set<string>> {
  const { pace } = states.repository;
  const doubtful = new Set<string>();
  const latest = new Map<string, Difference>();
  for (const [place, { step, end, changes }] of turns.entries()) {
    await pace.each(changes, (change) => {
      const earlier = latest.get(change.path);
      if (!step.after || step.doubtful || (earlier && !isSame(earlier.to, change.from))) doubtful.add(change.path);
      latest.set(change.path, change);
    });
    const between = await states.differences(end, turns[place + 1]?.step.before ?? end);
    await pace.each(between, ({ path }) => doubtful.add(path));
  }
  return doubtful;
}

/** Works out which changes can be undone and which conflict. It changes nothing. */
export async function plan(target: Target, net: Difference[], doubtful: Set<string>): Promise<Plan> {
  const { repository, top } = target;
  const { pace } = repository;
  const due: Difference[] = [];
  const going = new Set<string>();
  const made: Plan = { files: [], folders: [], conflicts: new Map() };
  await pace.each(net, async (change) => {
    const { path, from, to } = change;
    if (repository.isOurs(path)) return;
    if (isFolder(path)) return doubtful.has(path) || made.folders.push(change);
    const now = await top.beside(path, (folder, name) => entryIn(repository, folder, name));
    // Where names ignore case, a deleted "A" seems to be back until the added "a" has gone. So it stays in the plan.
    if (isSame(now, from)) return !to && due.push(change);
    if (!now && target.isSetAside(path)) return due.push({ ...change, to: undefined });
    if (!isSame(now, to) || doubtful.has(path)) return made.conflicts.set(path, "changed");
    if (!(await mayWrite(top, path))) return made.conflicts.set(path, "unwritable");
    if (!from) going.add(path);
    return due.push(change);
  });
  await pace.each(due, async (change) => {
    if (change.from && !(await hasRoom(target, change.path, going))) made.conflicts.set(change.path, "changed");
    else made.files.push(change);
  });
  return made;
}

/** The file or link with a name now. What cannot be read gives an entry that equals no stored one. */
export async function entryIn({ pace, limits }: Repository, folder: Folder, name: string): Promise<Entry | undefined> {
  const stats = folder.look(name);
  if (!stats?.isFile() && !stats?.isSymbolicLink()) return undefined;
  const target = stats.isSymbolicLink() && folder.readLink(name);
  if (target) return { mode: LINK, blob: blobHash(target.length).update(target).digest("hex") };
  const file = stats.size <= Math.max(limits.maxCheckpointFileBytes, COMPARED_BYTES) && folder.openFile(name);
  if (!file) return { mode: Number(stats.mode), blob: "" };
  try {
    const hash = blobHash(file.stats.size);
    await pace.each(chunksOf(file), (chunk) => hash.update(chunk));
    return { mode: Number(file.stats.mode), blob: hash.digest("hex") };
  } finally {
    closeSync(file.fd);
  }
}

/** Whether we may change the nearest folder that there is above a path. One of our own can be opened for that. */
async function mayWrite(top: Folder, path: string): Promise<boolean> {
  for (const parent of ["", ...parentsOf(path)].reverse()) {
    const may = await top.inside(parent, (folder) => {
      try {
        accessSync(folder.place(), constants.W_OK);
        return true;
      } catch (error) {
        return hasCode(error, "EACCES") && Number(folder.look()?.uid) === process.getuid?.();
      }
    });
    if (may !== undefined) return may;
  }
  return false;
}

/** Whether a file can be put at a path once those that are `going` have gone. */
async function hasRoom({ repository, top }: Target, path: string, going: Set<string>): Promise<boolean> {
  for (const parent of parentsOf(path)) {
    const stats = await top.beside(parent, (folder, name) => folder.look(name));
    if (!stats?.isDirectory()) return !stats || going.has(withoutSlash(parent));
  }
  const empties = async (folder: Folder, at: string): Promise<boolean> => {
    for (const name of (await folder.names(repository.pace)) ?? []) {
      const gone = isFolder(name)
        ? await folder.inside(name, (inner) => empties(inner, at + name))
        : going.has(at + name);
      if (!gone) return false;
    }
    return true;
  };
  return (await top.inside(path, (folder) => empties(folder, `${path}/`))) ?? true;
}
