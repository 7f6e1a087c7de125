// Uploads and downloads. They go straight to the key's folder, so they need neither the key nor its server to be idle.
import {
  type BigIntStats,
  closeSync,
  createReadStream,
  createWriteStream,
  fchmodSync,
  openSync,
  renameSync,
  rmdirSync,
  rmSync,
  unlinkSync,
} from "node:fs";
import { Readable } from "node:stream";
import { buffer } from "node:stream/consumers";
import { pipeline } from "node:stream/promises";
import { AdapterError, messageOf } from "../../errors.js";
import type { Folder } from "../../workspace/folder.js";
import { isLeftOver, ownName, UPLOAD } from "../../workspace/leftovers.js";
import { folderOf, hasCode, ifReachable, isFolder, toText, withoutSlash } from "../../workspace/names.js";
import { Pace } from "../../workspace/pace.js";
import { type Root, refusal, resolved } from "./resolving.js";

/** The folders that this process has lately cleared of a killed host's uploads. Listing one at each write would be slow. */
const cleared = new Set<string>();
const MAX_CLEARED = 1000;

/** What can be written to a file. A stream may be Node's, the web's, or any async iterable. */
export type FileData = string | Uint8Array | AsyncIterable<Uint8Array | string>;

/** One child of a folder. */
export interface FileEntry {
  name: string;
  /** From the key's `cwd`, as `read` takes it. */
  path: string;
  type: "file" | "folder" | "link" | "other";
  /** In bytes, and 0 for anything but a file. */
  size: number;
  modifiedAt: Date;
}

/** What each operation is given. */
export interface Access extends Root {
  maxFileBytes: number;
}

/** Writes a file whole or not at all, and makes the folders on its way. */
export async function write(access: Access, path: string, data: FileData): Promise<void> {
  const isWhole = typeof data === "string" || data instanceof Uint8Array;
  if (!isWhole && typeof data?.[Symbol.asyncIterator] !== "function")
    throw new AdapterError("InvalidArgument", "the data of a file must be a string, bytes or a stream");
  if (isWhole) checkSize(access, path, Buffer.byteLength(data));
  async function* counted(): AsyncIterable<string | Uint8Array> {
    let size = 0;
    for await (const chunk of isWhole ? [data] : (data as AsyncIterable<Uint8Array | string>)) {
      size += Buffer.byteLength(chunk);
      checkSize(access, path, size);
      yield chunk;
    }
  }
  await resolved(access, path, { follows: true, changes: true, makes: true }, async (folder, name, real) => {
    const replaced = folder.look(name);
    if (replaced?.isDirectory() || path.endsWith("/")) throw refusal(path, "names a folder", "wrongFileType");
    const place = `${access.cwd}/${folderOf(real)}`;
    if (cleared.size >= MAX_CLEARED) cleared.clear();
    if (!cleared.has(place)) await children(folder, new Pace());
    cleared.add(place);
    // A rename puts the file there whole or not at all, and never writes through a link, hard or symbolic.
    const draft = UPLOAD + ownName();
    const fd = openSync(folder.place(draft), "wx");
    const output = createWriteStream("", { fd });
    try {
      if (replaced?.isFile()) fchmodSync(fd, Number(replaced.mode) & 0o777);
      folder.handOver(draft, replaced);
      await pipeline(counted(), output);
      renameSync(folder.place(draft), folder.place(name));
    } catch (error) {
      output.destroy();
      rmSync(folder.place(draft), { force: true });
      throw error;
    }
  });
}

/** Reads a whole file. */
export async function read(access: Access, path: string): Promise<Buffer> {
  return buffer(await stream(access, path));
}

/** Opens a file for reading, up to the size that it has now. */
export function stream(access: Access, path: string): Promise<Readable> {
  return resolved(access, path, { follows: true }, (folder, name) => {
    const file = folder.openFile(name);
    if (!file) throw notA("file that can be read", path, folder.look(name));
    const size = Number(file.stats.size);
    if (size === 0 || size > access.maxFileBytes) closeSync(file.fd);
    checkSize(access, path, size);
    // The agent may still be writing, so the stream ends at the size that was checked.
    return size === 0 ? Readable.from([], { objectMode: false }) : createReadStream("", { fd: file.fd, end: size - 1 });
  });
}

/** The children of a folder, less those that are hidden. */
export function list(access: Access, path: string): Promise<FileEntry[]> {
  return resolved(access, path, { follows: true }, async (parent, last, real) => {
    const prefix = real === "." ? "" : `${real}/`;
    const entries = await parent.inside(last, async (folder) => {
      const [pace, found] = [new Pace(), [] as FileEntry[]];
      const names = await children(folder, pace);
      await pace.each(names ?? [], (child) => {
        const [name, stats] = [withoutSlash(child), folder.look(child)];
        if (!stats || access.isHidden(prefix + name)) return;
        const size = stats.isFile() ? Number(stats.size) : 0;
        found.push({
          name: toText(name),
          path: toText(prefix + name),
          type: typeOf(stats),
          size,
          modifiedAt: stats.mtime,
        });
      });
      return names && found;
    });
    if (!entries) throw notA("folder that can be read", path, parent.look(last));
    return entries;
  });
}

/** Deletes a file, a link, or a folder with all in it. One that is gone already is no error. */
export async function remove(access: Access, path: string): Promise<void> {
  const pace = new Pace();
  const removeIn = async (parent: Folder, name: string, real: string): Promise<void> => {
    if (access.isHidden(real)) throw refusal(path, "holds files that are the host's own", "pathProtected");
    const entered = await parent.inside(name, async (folder) => {
      await pace.each((await folder.names(pace)) ?? [], (child) =>
        removeIn(folder, child, `${real}/${withoutSlash(child)}`),
      );
      return true;
    });
    try {
      (entered ? rmdirSync : unlinkSync)(parent.place(name));
    } catch (error) {
      if (!hasCode(error, "ENOENT")) throw error;
    }
  };
  await resolved(access, path, { follows: false, changes: true }, (folder, name, real) => {
    if (name === ".")
      throw refusal(path, "is the key's `cwd` itself. Remove what `list` gives instead", "pathProtected");
    return removeIn(folder, name, real);
  }).catch((error) => error?.code === "fileMissing" || Promise.reject(error));
}

/** Turns a failure of the system, or of the host's stream, into our error. */
export function explained(error: unknown, what: string, path: string): AdapterError {
  if (error instanceof AdapterError) return error;
  const why = messageOf(error).replace(/, \w+ '\/proc\/self.*/s, "");
  return new AdapterError("Store", `could not ${what} ${JSON.stringify(path)}: ${why}`, {
    cause: error,
    code: "fileFailed",
  });
}

/** A folder's children without the unfinished uploads. Those that a killed host has left are deleted. */
async function children(folder: Folder, pace: Pace): Promise<string[] | undefined> {
  return (await folder.names(pace))?.filter((name) => {
    if (!name.startsWith(UPLOAD) || isFolder(name)) return true;
    if (isLeftOver(name.slice(UPLOAD.length), folder.place(name))) ifReachable(() => unlinkSync(folder.place(name)));
    return false;
  });
}

function typeOf(stats: BigIntStats): FileEntry["type"] {
  if (stats.isFile()) return "file";
  if (stats.isDirectory()) return "folder";
  return stats.isSymbolicLink() ? "link" : "other";
}

function notA(wanted: string, path: string, stats: BigIntStats | undefined): AdapterError {
  return stats
    ? refusal(path, `is not a ${wanted}`, "wrongFileType")
    : refusal(path, "does not exist in the key's `cwd`", "fileMissing");
}

function checkSize({ maxFileBytes }: Access, path: string, size: number): void {
  if (size <= maxFileBytes) return;
  const message = `the file ${JSON.stringify(path)} has more than ${maxFileBytes} bytes (limits.maxFileBytes)`;
  throw new AdapterError("LimitExceeded", message, { code: "fileTooLarge" });
}
