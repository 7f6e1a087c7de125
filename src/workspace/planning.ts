import { createHash } from "node:crypto";
import { accessSync, constants, readdirSync, readlinkSync, type Stats } from "node:fs";
import { open } from "node:fs/promises";
import { identityOf, type MovedIn } from "./moved-in.js";
import { hasCode, isFolder, look, onDisk, parentsOf } from "./names.js";
import type { Repository } from "./repository.js";
import { type Difference, differences, type Entry, isSame, LINK, manifestOf } from "./states.js";
import { take } from "./taking.js";

/** One turn: the states before and after it. It has no `after` if its host died. */
export interface Step {
  before: string;
  after?: string;
}

/** What undoing some turns comes to. Each difference is to be taken from its `to` back to its `from`. */
export interface Plan {
  files: Difference[];
  /** Outermost first. */
  folders: Difference[];
  /** The files that must stay as they are, and why. */
  conflicts: Map<string, Conflict>;
}

/** Someone else's work would be lost; the only copy of a file would be; or the host may not write there. */
export type Conflict = "changed" | "movedIn" | "unwritable";

export async function plan(repository: Repository, steps: Step[]): Promise<Plan> {
  const { cwd } = repository;
  const { net, turns } = await sumUp(repository, steps);
  const doubtful = await doubtfulPaths(repository, steps, turns);
  const movedIn = movedInBy(repository, turns);
  const [movedTo, identities] = [new Set(movedIn.map(([path]) => path)), new Set(movedIn.map(([, which]) => which))];
  const wasMovedIn = (path: string): boolean => {
    const stats = movedIn.length > 0 && reach(cwd, path);
    return !!stats && (movedTo.has(path) || identities.has(identityOf(stats)));
  };
  const due: Difference[] = [];
  const conflicts: Plan["conflicts"] = new Map();
  for (const change of net.filter(({ path }) => !isFolder(path))) {
    const now = await entryAt(cwd, change.path);
    const restored = isSame(now, change.from);
    // Where names ignore case, a deleted "A" seems to be back until the added "a" has gone. So it stays in the plan.
    if (restored && (change.to || !change.from)) continue;
    if (restored) due.push(change);
    else if (!isSame(now, change.to) || doubtful.has(change.path)) conflicts.set(change.path, "changed");
    else if (now && wasMovedIn(change.path)) conflicts.set(change.path, "movedIn");
    else if (!mayWrite(cwd, change.path)) conflicts.set(change.path, "unwritable");
    else due.push(change);
  }
  const going = new Set(due.filter(({ from }) => !from).map(({ path }) => path));
  for (const { path, from } of due) if (from && !hasRoom(cwd, path, going)) conflicts.set(path, "changed");
  return {
    files: due.filter(({ path }) => !conflicts.has(path)),
    folders: net.filter(({ path, from, to }) => isFolder(path) && !doubtful.has(path) && !isSame(from, to)),
    conflicts,
  };
}

/** What some turns changed in all. */
interface Sum {
  net: Difference[];
  /** For each turn, the state that it ended in and what it changed. */
  turns: { end: string; changes: Difference[] }[];
}

export async function sumUp(repository: Repository, steps: Step[]): Promise<Sum> {
  const net = new Map<string, Difference>();
  const turns: Sum["turns"] = [];
  for (const [place, { before, after }] of steps.entries()) {
    const end = after ?? steps[place + 1]?.before ?? (await take(repository));
    const changes = await differences(repository, before, end);
    for (const change of changes) net.set(change.path, { ...(net.get(change.path) ?? change), to: change.to });
    turns.push({ end, changes });
  }
  return { net: [...net.values()].sort((a, b) => (a.path < b.path ? -1 : 1)), turns };
}

/** The paths that someone else changed in the meantime, or may have. */
async function doubtfulPaths(repository: Repository, steps: Step[], turns: Sum["turns"]): Promise<Set<string>> {
  const doubtful = new Set<string>();
  const latest = new Map<string, Difference>();
  for (const [place, { end, changes }] of turns.entries()) {
    const hostDied = steps[place]?.after === undefined;
    for (const change of changes) {
      const earlier = latest.get(change.path);
      if (hostDied || (earlier && !isSame(earlier.to, change.from))) doubtful.add(change.path);
      latest.set(change.path, change);
    }
    for (const { path } of await differences(repository, end, steps[place + 1]?.before ?? end)) doubtful.add(path);
  }
  return doubtful;
}

/** The files that the turns moved in from where no state has them. */
function movedInBy(repository: Repository, turns: Sum["turns"]): MovedIn[] {
  return turns.flatMap(({ end, changes }) => {
    const paths = new Set(changes.map(({ path }) => path));
    return manifestOf(repository, end).movedIn?.filter(([path]) => paths.has(path)) ?? [];
  });
}

/** What is at a path that can be reached without passing a link. */
export function reach(cwd: string, path: string): Stats | undefined {
  const direct = parentsOf(path).every((folder) => look(onDisk(cwd, folder))?.isDirectory());
  return direct ? look(onDisk(cwd, path)) : undefined;
}

/** The file or link at a path now. What cannot be read gives an entry that equals no stored one. */
export async function entryAt(cwd: string, path: string): Promise<Entry | undefined> {
  const stats = reach(cwd, path);
  if (!stats || stats.isDirectory()) return undefined;
  const hashFor = (size: number) => createHash("sha1").update(`blob ${size}\0`);
  if (stats.isSymbolicLink()) {
    const target = readlinkSync(onDisk(cwd, path), "buffer");
    return { mode: LINK, blob: hashFor(target.length).update(target).digest("hex") };
  }
  const unknown = { mode: stats.mode, blob: "" };
  if (!stats.isFile()) return unknown;
  try {
    const file = await open(onDisk(cwd, path), constants.O_RDONLY | constants.O_NOFOLLOW | constants.O_NONBLOCK);
    const hash = hashFor(stats.size);
    for await (const chunk of file.createReadStream()) hash.update(chunk);
    return { mode: stats.mode, blob: hash.digest("hex") };
  } catch (error) {
    if (!hasCode(error, "EACCES", "ENOENT", "ELOOP")) throw error;
    return unknown;
  }
}

/** Whether we may change the nearest folder that there is above a path. One of our own can be opened for that. */
function mayWrite(cwd: string, path: string): boolean {
  const folder = parentsOf(path).findLast((each) => look(onDisk(cwd, each))?.isDirectory()) ?? "";
  try {
    accessSync(onDisk(cwd, folder), constants.W_OK);
    return true;
  } catch (error) {
    return hasCode(error, "EACCES") && look(onDisk(cwd, folder))?.uid === process.getuid?.();
  }
}

/** Whether a file can be put at a path once those that are `going` have gone. */
function hasRoom(cwd: string, path: string, going: Set<string>): boolean {
  for (const folder of parentsOf(path)) {
    const stats = look(onDisk(cwd, folder));
    if (!stats?.isDirectory()) return !stats || going.has(folder.slice(0, -1));
  }
  const empties = (folder: string): boolean =>
    readdirSync(onDisk(cwd, folder), { withFileTypes: true, encoding: "latin1" }).every((entry) =>
      entry.isDirectory() ? empties(`${folder}${entry.name}/`) : going.has(folder + entry.name),
    );
  return !look(onDisk(cwd, path))?.isDirectory() || empties(`${path}/`);
}
