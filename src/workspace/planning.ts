import { createHash } from "node:crypto";
import { constants, readdirSync, readlinkSync, type Stats } from "node:fs";
import { open } from "node:fs/promises";
import { hasCode, isFolder, look, onDisk, parentsOf } from "./names.js";
import type { Repository } from "./repository.js";
import { type Difference, differences, type Entry, isSame, LINK } from "./states.js";
import { take } from "./taking.js";

/** One turn: the states before and after it. It has no `after` if its host died. */
export interface Step {
  before: string;
  after: string | undefined;
}

/** What undoing some turns comes to. Each difference is to be taken from its `to` back to its `from`. */
export interface Plan {
  files: Difference[];
  /** Outermost first. */
  folders: Difference[];
  /** The files that must stay as they are, because someone else's work would be lost. */
  conflicts: string[];
}

export async function plan(repository: Repository, steps: Step[]): Promise<Plan> {
  const { cwd } = repository;
  const { net, doubtful } = await sumUp(repository, steps);
  const due: Difference[] = [];
  const conflicts: string[] = [];
  for (const change of net.filter(({ path }) => !isFolder(path))) {
    const now = await entryAt(cwd, change.path);
    const restored = isSame(now, change.from);
    // Where names ignore case, a deleted "A" seems to be back until the added "a" has gone. So it stays in the plan.
    if (restored && (change.to || !change.from)) continue;
    if (restored || (isSame(now, change.to) && !doubtful.has(change.path))) due.push(change);
    else conflicts.push(change.path);
  }
  const going = new Set(due.filter(({ from }) => !from).map(({ path }) => path));
  const blocked = new Set(due.filter(({ path, from }) => from && !hasRoom(cwd, path, going)));
  return {
    files: due.filter((change) => !blocked.has(change)),
    folders: net.filter(({ path, from, to }) => isFolder(path) && !doubtful.has(path) && !isSame(from, to)),
    conflicts: [...conflicts, ...Array.from(blocked, ({ path }) => path)].sort(),
  };
}

/** What the steps changed in all, and the paths that someone else changed in the meantime, or may have. */
async function sumUp(repository: Repository, steps: Step[]): Promise<{ net: Difference[]; doubtful: Set<string> }> {
  const net = new Map<string, Difference>();
  const doubtful = new Set<string>();
  for (const [place, { before, after }] of steps.entries()) {
    const next = steps[place + 1]?.before;
    const end = after ?? next ?? (await take(repository));
    for (const change of await differences(repository, before, end)) {
      const earlier = net.get(change.path);
      if (after === undefined || (earlier && !isSame(earlier.to, change.from))) doubtful.add(change.path);
      net.set(change.path, { ...(earlier ?? change), to: change.to });
    }
    for (const { path } of await differences(repository, end, next ?? end)) doubtful.add(path);
  }
  return { net: [...net.values()].sort((a, b) => (a.path < b.path ? -1 : 1)), doubtful };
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
