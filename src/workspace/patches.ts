import { isUtf8 } from "node:buffer";
import { join } from "node:path";
import type { FileChange } from "../conversations/requests.js";
import { type Difference, type Entry, LINK } from "./entries.js";
import { enclosingRepository } from "./ignoring.js";
import { isFolder, packed, toText } from "./names.js";
import type { Repository } from "./repository.js";

// Both versions of a file count. A file over the first limit, or one that would take the sum over the second, gets a
// patch that only names its versions ("Binary files differ"), which `git apply` refuses. It can be undone all the same.
const FILE_BYTES = 8 * 2 ** 20;
const TOTAL_BYTES = 32 * 2 ** 20;

// Git is asked for this much at a time, so that reading its answer does not block the event loop.
const BATCH_FILES = 1000;
const BATCH_BYTES = 2 * 2 ** 20;

/** The differences between files, each with its patch. That is empty if only permissions unknown to git changed. */
export async function describe(repository: Repository, differences: Difference[]): Promise<FileChange[]> {
  const allBinary = [`core.attributesFile=${join(repository.path, "info", "all-binary")}`];
  const changes: FileChange[] = [];
  let room = TOTAL_BYTES;
  for (let start = 0; start < differences.length; start += BATCH_FILES) {
    const files = differences.slice(start, start + BATCH_FILES).filter(({ path }) => !isFolder(path));
    const visible = files.filter(({ from, to }) => asGitHasIt(from) !== asGitHasIt(to));
    const small: Difference[][] = [];
    const large: Difference[] = [];
    let inBatch = Number.POSITIVE_INFINITY;
    for (const [file, size] of await sizesOf(repository, visible)) {
      if (size > Math.min(room, FILE_BYTES)) {
        large.push(file);
        continue;
      }
      room -= size;
      inBatch += size;
      if (inBatch > BATCH_BYTES) {
        small.push([]);
        inBatch = size;
      }
      small.at(-1)?.push(file);
    }
    const all = await patches(repository, large, "--full-index", allBinary);
    for (const batch of small) {
      const plain = await patches(repository, batch, "--binary", []);
      // A string cannot hold text in another encoding, so that goes as binary.
      const foreign = [...plain].filter(([, patch]) => !isUtf8(patch)).map(([file]) => file);
      for (const pair of [...plain, ...(await patches(repository, foreign, "--binary", allBinary))]) all.set(...pair);
    }
    await repository.pace.each(files, (file) => {
      const kind = !file.from ? "add" : file.to ? "update" : "delete";
      changes.push({ path: toText(file.path), kind, diff: all.get(file)?.toString() ?? "" });
    });
  }
  return changes;
}

function asGitHasIt(entry: Entry | undefined): string | undefined {
  return entry && `${entry.mode === LINK ? "120000" : entry.mode & 0o100 ? "100755" : "100644"} ${entry.blob}`;
}

/** Each file with the bytes of its two versions together. */
async function sizesOf(repository: Repository, files: Difference[]): Promise<[Difference, number][]> {
  if (files.length === 0) return [];
  const blobs = files.flatMap(({ from, to }) => [from?.blob ?? [], to?.blob ?? []].flat());
  const args = ["cat-file", "--buffer", "--batch-check=%(objectsize)"];
  const lines = (await repository.git(args, { input: `${blobs.join("\n")}\n` })).toString().split("\n");
  const sizes = new Map<string | undefined, number>(blobs.map((blob, place) => [blob, Number(lines[place])]));
  return files.map((file) => [file, (sizes.get(file.from?.blob) ?? 0) + (sizes.get(file.to?.blob) ?? 0)]);
}

/** Compares two trees that hold only these files, since not every name can be an argument to git. */
async function patches(
  repository: Repository,
  files: Difference[],
  form: string,
  config: string[],
): Promise<Map<Difference, Buffer>> {
  if (files.length === 0) return new Map();
  // Starting a program blocks the event loop for a moment, so the two do not start together.
  const trees = [await treeOf(repository, files, "from"), await treeOf(repository, files, "to")];
  // In a subfolder of a repository, `git apply` wants paths from the top, and skips others in silence.
  const way = enclosingRepository(repository.cwd)?.way ?? "";
  const args = ["diff-tree", "-p", form, "--no-renames", `--src-prefix=a/${way}`, `--dst-prefix=b/${way}`, ...trees];
  const output = (await repository.git(args, { config, writes: true })).toString("latin1");
  // A file that became a link, or the reverse, has two parts with the same first line.
  const byHeading = new Map<string, string>();
  for (const part of output.split(/(?<=\n)(?=diff --git )/)) {
    const heading = part.slice(0, part.indexOf("\n"));
    byHeading.set(heading, (byHeading.get(heading) ?? "") + part);
  }
  const texts = [...byHeading.values()];
  if (texts.length !== files.length) throw new Error(`git gave ${texts.length} patches for ${files.length} files`);
  return new Map(files.map((file, place) => [file, Buffer.from(texts[place] ?? "", "latin1")]));
}

async function treeOf(repository: Repository, files: Difference[], side: "from" | "to"): Promise<string> {
  const run = { index: repository.draft(), writes: true };
  const input = packed(files.flatMap((file) => (file[side] ? `${asGitHasIt(file[side])}\t${file.path}` : [])));
  await repository.git(["update-index", "-z", "--index-info"], { ...run, input });
  return (await repository.git(["write-tree"], run)).toString().trim();
}
