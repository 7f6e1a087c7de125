import { isUtf8 } from "node:buffer";
import { rmSync } from "node:fs";
import { join } from "node:path";
import type { FileChange } from "../conversations/requests.js";
import { enclosingRepository } from "./ignoring.js";
import { isFolder, packed, toText } from "./names.js";
import type { Repository } from "./repository.js";
import { type Difference, type Entry, LINK } from "./states.js";

// Both versions of a file count. A file over the first limit, or one that would take the sum over the second, gets a
// patch that only names its versions ("Binary files differ"), which `git apply` refuses. It can be undone all the same.
const FILE_BYTES = 8 * 2 ** 20;
const TOTAL_BYTES = 32 * 2 ** 20;

/** The differences between files, each with its patch. That is empty if only permissions unknown to git changed. */
export async function describe(repository: Repository, differences: Difference[]): Promise<FileChange[]> {
  const files = differences.filter(({ path }) => !isFolder(path));
  const visible = files.filter(({ from, to }) => asGitHasIt(from) !== asGitHasIt(to));
  const small = await withinLimits(repository, visible);
  const allBinary = [`core.attributesFile=${join(repository.path, "info", "all-binary")}`];
  const large = visible.filter((file) => !small.has(file));
  const plain = await patches(repository, [...small], "--binary", []);
  // A string cannot hold text in another encoding, so that goes as binary.
  const foreign = [...plain].filter(([, patch]) => !isUtf8(Buffer.from(patch, "latin1"))).map(([file]) => file);
  const all = new Map([
    ...plain,
    ...(await patches(repository, foreign, "--binary", allBinary)),
    ...(await patches(repository, large, "--full-index", allBinary)),
  ]);
  return files.map((file) => ({
    path: toText(file.path),
    kind: !file.from ? "add" : file.to ? "update" : "delete",
    diff: toText(all.get(file) ?? ""),
  }));
}

function asGitHasIt(entry: Entry | undefined): string | undefined {
  return entry && `${entry.mode === LINK ? "120000" : entry.mode & 0o100 ? "100755" : "100644"} ${entry.blob}`;
}

async function withinLimits(repository: Repository, files: Difference[]): Promise<Set<Difference>> {
  if (files.length === 0) return new Set();
  const blobs = files.flatMap(({ from, to }) => [from?.blob ?? [], to?.blob ?? []].flat());
  const output = await repository.git(["cat-file", "--batch-check=%(objectsize)"], { input: `${blobs.join("\n")}\n` });
  const lines = output.toString().split("\n");
  const sizes = new Map<string | undefined, number>(blobs.map((blob, place) => [blob, Number(lines[place])]));
  let room = TOTAL_BYTES;
  const small = new Set<Difference>();
  for (const file of files) {
    const size = (sizes.get(file.from?.blob) ?? 0) + (sizes.get(file.to?.blob) ?? 0);
    if (size > Math.min(room, FILE_BYTES)) continue;
    room -= size;
    small.add(file);
  }
  return small;
}

/** Compares two trees that hold only these files, since not every name can be an argument to git. */
async function patches(
  repository: Repository,
  files: Difference[],
  form: string,
  config: string[],
): Promise<Map<Difference, string>> {
  if (files.length === 0) return new Map();
  const trees = await Promise.all([treeOf(repository, files, "from"), treeOf(repository, files, "to")]);
  // In a subfolder of a repository, `git apply` wants paths from the top, and skips others in silence.
  const way = enclosingRepository(repository.cwd)?.way ?? "";
  const args = ["diff-tree", "-p", form, "--no-renames", `--src-prefix=a/${way}`, `--dst-prefix=b/${way}`, ...trees];
  const output = (await repository.git(args, { config })).toString("latin1");
  // A file that became a link, or the reverse, has two parts with the same first line.
  const byHeading = new Map<string, string>();
  for (const part of output.split(/(?<=\n)(?=diff --git )/)) {
    const heading = part.slice(0, part.indexOf("\n"));
    byHeading.set(heading, (byHeading.get(heading) ?? "") + part);
  }
  const texts = [...byHeading.values()];
  if (texts.length !== files.length) throw new Error(`git gave ${texts.length} patches for ${files.length} files`);
  return new Map(files.map((file, place) => [file, texts[place] ?? ""]));
}

async function treeOf(repository: Repository, files: Difference[], side: "from" | "to"): Promise<string> {
  const index = repository.newIndex();
  const input = packed(files.flatMap((file) => (file[side] ? `${asGitHasIt(file[side])}\t${file.path}` : [])));
  try {
    await repository.git(["update-index", "-z", "--index-info"], { index, input });
    return (await repository.git(["write-tree"], { index })).toString().trim();
  } finally {
    rmSync(index, { force: true });
  }
}
