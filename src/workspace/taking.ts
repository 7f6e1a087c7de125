import { accessSync, constants, linkSync, type Stats } from "node:fs";
import { basename, join } from "node:path";
import { findMovedIn, noteLook } from "./moved-in.js";
import { inRuns, look, onDisk, packed, unpacked } from "./names.js";
import type { Repository } from "./repository.js";
import { manifestOf, saveState, storedState } from "./states.js";
import { changed, type Survey, survey, type Watched, watching } from "./survey.js";

/** What lets the next state be taken without reading every file. Without it, all are read again. */
interface Latest {
  version: 1;
  cwd: string;
  state: string;
  /** The name of the index that holds the state's files, with their sizes and times. */
  index: string;
  watched: Watched[];
  /** Git tells times apart by the second, so it could miss a further change to these files, which had just changed. */
  fresh: Watched[];
  takenAt: number;
}

const FRESH_MS = 2000;

/**
 * Stores the working folder as it is. If nothing changed, that takes one run of git and a look at each folder.
 * The state that `endsTurn` has all that the last one had, even what the turn has made ignored.
 */
export async function take(repository: Repository, endsTurn = false): Promise<string> {
  const state = await takeChanged(repository, endsTurn);
  noteLook(repository);
  return state;
}

async function takeChanged(repository: Repository, endsTurn: boolean): Promise<string> {
  const started = Date.now();
  const latest = latestOf(repository);
  if (!latest) return store(repository, started, await survey(repository));
  const stop = new AbortController();
  const run = { workTree: repository.cwd, index: indexOf(repository, latest), signal: stop.signal };
  const asking = repository.git(["diff-files", "--name-only", "-z"], run).then(unpacked, () => undefined);
  try {
    const mustSurvey = (await changed(repository.cwd, latest.watched)).length > 0;
    const missed = await changed(repository.cwd, latest.fresh);
    const touched = await asking;
    // The index is damaged.
    if (!touched) return await store(repository, started, await survey(repository));
    const suspect = new Set([...touched, ...missed]);
    if (mustSurvey || suspect.size > 0) {
      const known = unpacked(await repository.git(["ls-files", "-z"], run));
      const { folders, leftOut } = manifestOf(repository, latest.state);
      const last = { files: new Set(known), folders: new Map(folders), leftOut, watched: latest.watched };
      const names = mustSurvey ? await survey(repository, endsTurn ? last : undefined) : last;
      return await store(repository, started, names, { latest, known, suspect });
    }
    if (latest.fresh.length > 0 && latest.takenAt < started - FRESH_MS) {
      repository.write("latest", JSON.stringify({ ...latest, fresh: [] }));
    }
    return latest.state;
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

/** Builds on the latest state if there is one: of the files `known` to it, only the `suspect` are read again. */
async function store(
  repository: Repository,
  started: number,
  { files, folders, leftOut, watched }: Survey,
  { latest, known = [], suspect }: { latest?: Latest; known?: string[]; suspect?: Set<string> } = {},
): Promise<string> {
  const { cwd } = repository;
  // Git replaces an index and never writes into one, so a link is as good as a copy.
  const index = repository.newIndex();
  if (latest) linkSync(indexOf(repository, latest), index);
  const git = (args: string[], paths?: string[]) =>
    repository.git(args, { workTree: cwd, index, input: paths && packed(paths) });

  const kept = new Set(known.filter((path) => files.has(path) && !suspect?.has(path)));
  const dropped = known.filter((path) => !kept.has(path));
  const added: string[] = [];
  const fresh = latest && latest.takenAt >= started - FRESH_MS ? latest.fresh.filter(([path]) => kept.has(path)) : [];
  await inRuns([...files].filter((path) => !kept.has(path)).sort(), (path) => {
    const stats = look(onDisk(cwd, path));
    if (!stats || !(stats.isSymbolicLink() || isReadable(onDisk(cwd, path)))) {
      leftOut.push(path);
      return void watched.push(watching(path, stats));
    }
    added.push(path);
    if (stats.ctimeMs > started - FRESH_MS) fresh.push(watching(path, stats));
  });
  if (dropped.length > 0) await git(["update-index", "--force-remove", "-z", "--stdin"], dropped.reverse());
  if (added.length > 0) await git(["update-index", "--add", "--remove", "-z", "--stdin"], added);
  const tree = (await git(["write-tree"])).toString().trim();

  const permissions = latest ? manifestOf(repository, latest.state).permissions.filter(([path]) => kept.has(path)) : [];
  const read: [string, Stats][] = [];
  await inRuns(added, (path) => {
    const stats = look(onDisk(cwd, path));
    if (stats) read.push([path, stats]);
    // It changed while git read it.
    if (!stats || stats.ctimeMs > started) fresh.push([path, "unknown"]);
    const own = stats?.isFile() ? stats.mode & 0o7777 : 0o644;
    if (own !== 0o644 && own !== 0o755) permissions.push([path, own]);
  });

  const state = saveState(repository, {
    version: 1,
    tree,
    permissions: permissions.sort(byPath),
    folders: [...folders].sort(byPath),
    leftOut: leftOut.sort(),
    movedIn: latest ? await findMovedIn(repository, read, new Set(dropped), indexOf(repository, latest)) : [],
  });
  const next: Latest = { version: 1, cwd, state, index: basename(index), watched, fresh, takenAt: Date.now() };
  repository.write("latest", JSON.stringify(next));
  repository.dropIndexesBut(index);
  return state;
}

const byPath = ([a]: [string, number], [b]: [string, number]) => (a < b ? -1 : 1);

function isReadable(place: Buffer): boolean {
  try {
    accessSync(place, constants.R_OK);
    return true;
  } catch {
    return false;
  }
}
