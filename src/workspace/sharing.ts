// Conversations on one folder keep one copy of it. A new one makes hard links to the packs of another's first state, and
// stores only what those lack. Deleting a conversation needs no bookkeeping, as a file goes with its last link. What a
// conversation's turns have written is never in those packs, so it goes with that conversation.
import { linkSync, readFileSync, renameSync, rmSync } from "node:fs";
import { join } from "node:path";
import { ignore, unlessAborted } from "../waiting.js";
import { look } from "./names.js";
import type { Repository } from "./repository.js";

/** The file that names the packs of a repository's first state, one on a line. */
const BASE = "base";
/** A longer list has been handed down through many conversations, and holds much that the folder has no more. */
const MAX_BORROWED = 32;

/** For each folder, the end of the latest first state that this process is taking. */
const inProgress = new Map<string, Promise<unknown>>();

const packIn = (repository: string, name: string): string => join(repository, "objects", "pack", name);

/** Runs `store`, which takes a repository's first state and gives the files that it wrote. */
export async function withSharedPacks(
  repository: Repository,
  others: () => Promise<string[]>,
  store: () => Promise<string[]>,
): Promise<void> {
  const { cwd, pace } = repository;
  if (repository.read(BASE) !== undefined) return void (await store());
  const earlier = inProgress.get(cwd);
  const work = (async () => {
    await (pace.signal ? unlessAborted(earlier, pace.signal) : earlier);
    const [newest] = await lenders(repository, others);
    const borrowed = newest ? borrow(repository, newest) : [];
    const written = await store();
    repository.write(BASE, [...borrowed, ...written].join("\n"));
    // Another process may have stored the same at the same moment. A pack is named by the hash of its contents.
    for (const other of written.length > 0 ? await lenders(repository, others) : [])
      for (const name of written) unite(repository, [packIn(repository.path, name), packIn(other, name)]);
  })();
  const settled = Promise.all([earlier, work.catch(ignore)]);
  inProgress.set(cwd, settled);
  void settled.then(() => inProgress.get(cwd) === settled && inProgress.delete(cwd));
  return work;
}

/** The other repositories that have a first state, newest first. */
async function lenders(repository: Repository, others: () => Promise<string[]>): Promise<string[]> {
  const found: [string, bigint][] = [];
  await repository.pace.each(await others(), (path) => {
    const stats = look(join(path, BASE));
    if (stats?.isFile()) found.push([path, stats.mtimeNs]);
  });
  return found.sort(([, a], [, b]) => Number(b - a)).map(([path]) => path);
}

function borrow(repository: Repository, lender: string): string[] {
  const linked: string[] = [];
  try {
    const names = readFileSync(join(lender, BASE), "utf8").match(/^pack-[0-9a-f]+\.[a-z]+$/gm) ?? [];
    if (names.length > MAX_BORROWED) return [];
    for (const name of names) {
      if (look(packIn(repository.path, name))) continue;
      linkSync(packIn(lender, name), packIn(repository.path, name));
      linked.push(name);
    }
    return names;
  } catch {
    // The lender is being deleted, or the file system has no hard links.
    for (const name of linked) rmSync(packIn(repository.path, name), { force: true });
    return [];
  }
}

/** Makes two equal files one. The lower inode stays, so processes that do this at once agree. */
function unite(repository: Repository, files: [string, string]): void {
  const [mine, theirs] = files.map((file) => look(file)?.ino);
  if (mine === undefined || theirs === undefined || mine === theirs) return;
  const [kept, replaced] = mine < theirs ? files : [files[1], files[0]];
  try {
    const draft = repository.draft();
    linkSync(kept, draft);
    renameSync(draft, replaced);
  } catch {
    // Two copies cost space and no more.
  }
}
