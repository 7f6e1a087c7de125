import { accessSync, constants, linkSync } from "node:fs";
import { basename, join } from "node:path";
import { inRuns, look, onDisk, packed, unpacked } from "./names.js";
import type { Repository } from "./repository.js";
import { manifestOf, saveState, storedState } from "./states.js";
import { isUnchanged, survey, type Watched, watching } from "./survey.js";

/** What lets the next state be taken without reading every file. Without it, all are read again. */
interface Latest {
  version: 1;
  cwd: string;
  state: string;
  /** The name of the index that holds the state's files, with their sizes and times. */
  index: string;
  watched: Watched[];
  /** Git tells times apart by the second, so it could miss a further change to these files. */
  fresh: string[];
}

const FRESH_MS = 2000;

/** Stores the working folder as it is. If nothing changed, that takes one run of git and a look at each folder. */
export async function take(repository: Repository): Promise<string> {
  const latest = latestOf(repository);
  if (!latest) return store(repository, undefined, Promise.resolve([]));
  const stop = new AbortController();
  const run = { workTree: repository.cwd, index: indexOf(repository, latest), signal: stop.signal };
  const touched = repository.git(["diff-files", "--name-only", "-z"], run).then(unpacked, () => undefined);
  try {
    const same = latest.fresh.length === 0 && (await isUnchanged(latest.watched)) && (await touched)?.length === 0;
    return same ? latest.state : await store(repository, latest, touched);
  } finally {
    stop.abort();
  }
}

const indexOf = (repository: Repository, { index }: Latest) => join(repository.path, "indexes", basename(index));

function latestOf(repository: Repository): Latest | undefined {
  try {
    const latest: Latest = JSON.parse(repository.read("latest") ?? "{}");
    const fits = latest.version === 1 && latest.cwd === repository.cwd && look(indexOf(repository, latest));
    return fits && storedState(repository, latest.state) ? latest : undefined;
  } catch {
    return undefined;
  }
}

/** `touching` gives the files whose size or times are not those in the index, or nothing if the index is damaged. */
async function store(
  repository: Repository,
  previous: Latest | undefined,
  touching: Promise<string[] | undefined>,
): Promise<string> {
  const { cwd } = repository;
  const started = Date.now();
  const { files, folders, leftOut, watched } = await survey(repository);
  const touched = await touching;
  const latest = touched && previous;

  // Git replaces an index and never writes into one, so a link is as good as a copy.
  const index = repository.newIndex();
  if (latest) linkSync(indexOf(repository, latest), index);
  const git = (args: string[], paths?: string[]) =>
    repository.git(args, { workTree: cwd, index, input: paths && packed(paths) });

  const known = latest ? unpacked(await git(["ls-files", "-z"])) : [];
  const suspect = new Set([...(touched ?? []), ...(latest?.fresh ?? [])]);
  const kept = new Set(known.filter((path) => files.has(path) && !suspect.has(path)));
  const dropped = known.filter((path) => !kept.has(path));
  const added: string[] = [];
  await inRuns([...files].filter((path) => !kept.has(path)).sort(), (path) => {
    if (isReadable(onDisk(cwd, path))) return void added.push(path);
    leftOut.push(path);
    watched.push(watching(onDisk(cwd, path)));
  });
  if (dropped.length > 0) await git(["update-index", "--force-remove", "-z", "--stdin"], dropped.reverse());
  if (added.length > 0) await git(["update-index", "--add", "--remove", "-z", "--stdin"], added);
  const tree = (await git(["write-tree"])).toString().trim();

  const permissions = latest ? manifestOf(repository, latest.state).permissions.filter(([path]) => kept.has(path)) : [];
  const fresh: string[] = [];
  await inRuns(added, (path) => {
    const stats = look(onDisk(cwd, path));
    if (!stats || stats.ctimeMs > started - FRESH_MS) fresh.push(path);
    const own = stats?.isFile() ? stats.mode & 0o7777 : 0o644;
    if (own !== 0o644 && own !== 0o755) permissions.push([path, own]);
  });

  const state = saveState(repository, {
    version: 1,
    tree,
    permissions: permissions.sort(byPath),
    folders: [...folders].sort(byPath),
    leftOut: leftOut.sort(),
  });
  const next: Latest = { version: 1, cwd, state, index: basename(index), watched, fresh };
  repository.write("latest", JSON.stringify(next));
  repository.dropIndexesBut(index);
  return state;
}

const byPath = ([a]: [string, number], [b]: [string, number]) => (a < b ? -1 : 1);

function isReadable(place: Buffer): boolean {
  try {
    if (!look(place)?.isSymbolicLink()) accessSync(place, constants.R_OK);
    return true;
  } catch {
    return false;
  }
}
