// Every read and write in a key's folder goes through this class. The agent can swap any folder for a link at any
// moment, so a path that was checked may lead elsewhere by the time it is used. A `Folder` holds its directory open and
// names each child as /proc/self/fd/N/NAME, which the kernel looks up in that very directory, as `openat` would.
// A system without /proc gets plain paths, each checked just before its use.
import {
  type BigIntStats,
  closeSync,
  constants,
  existsSync,
  fstatSync,
  lchownSync,
  mkdirSync,
  opendirSync,
  openSync,
  readlinkSync,
  readSync,
} from "node:fs";
import { folderOf, hasCode, ifReachable, look, toBytes, withoutSlash } from "./names.js";
import type { Pace } from "./pace.js";

const BY_DESCRIPTOR = process.platform === "linux" && existsSync("/proc/self/fd");
/** Linux's flag to hold a directory without the right to read it. Node has no name for it. */
const O_PATH = 0o10000000;
const { O_RDONLY, O_DIRECTORY, O_NOFOLLOW, O_NONBLOCK } = constants;
const CHUNK_BYTES = 256 * 1024;

/** A regular file that is open for reading. */
export interface OpenFile {
  fd: number;
  stats: BigIntStats;
}

/** An open directory. Its methods take the name of one child, and never follow a link. */
export class Folder {
  readonly #fd: number | undefined;
  readonly #path: string;

  private constructor(path: string, fd?: number) {
    this.#fd = fd;
    this.#path = path;
  }

  /** Runs `work` in the folder at an absolute path that has no link in it. It gives `undefined` if there is none. */
  static async at<Result>(
    path: string,
    work: (folder: Folder) => Result | Promise<Result>,
  ): Promise<Result | undefined> {
    if (!BY_DESCRIPTOR) return Folder.#open(toBytes(path))?.use(work);
    return Folder.#open("/")?.use((top) => top.inside(toBytes(path), work));
  }

  static #open(path: string): Folder | undefined {
    const place = Buffer.from(path, "latin1");
    if (!BY_DESCRIPTOR) return look(place)?.isDirectory() ? new Folder(path) : undefined;
    const fd = ifReachable(() => openSync(place, O_PATH | O_DIRECTORY | O_NOFOLLOW));
    return fd === undefined ? undefined : new Folder(`/proc/self/fd/${fd}`, fd);
  }

  /** A child as `node:fs` takes it, or with no name the folder itself. Use it only in calls that follow no link. */
  place(name = "."): Buffer {
    return Buffer.from(`${this.#path}/${withoutSlash(name)}`, "latin1");
  }

  look(name?: string): BigIntStats | undefined {
    return name === undefined && this.#fd !== undefined
      ? fstatSync(this.#fd, { bigint: true })
      : look(this.place(name));
  }

  /** Opens a child folder, which the caller must close. With a `mode`, it is made if it is missing. */
  enter(name: string, mode?: number): Folder | undefined {
    const open = () => Folder.#open(`${this.#path}/${withoutSlash(name)}`);
    const found = open();
    if (found || mode === undefined) return found;
    try {
      mkdirSync(this.place(name), mode);
      this.handOver(name);
    } catch (error) {
      if (!hasCode(error, "EEXIST", "ENOENT")) throw error;
    }
    return open();
  }

  /** Runs `work` in the folder at a path below. It gives `undefined` if anything but folders is on the way. */
  async inside<Result>(
    path: string,
    work: (folder: Folder) => Result | Promise<Result>,
    mode?: number,
  ): Promise<Result | undefined> {
    let folder: Folder | undefined = this;
    for (const name of path.split("/").filter(Boolean)) {
      const outer: Folder = folder;
      try {
        folder = outer.enter(name, mode);
      } finally {
        if (outer !== this) outer.close();
      }
      if (!folder) return undefined;
    }
    return folder === this ? work(this) : folder.use(work);
  }

  /** Runs `work` in the folder that holds a path, with the path's last name. */
  beside<Result>(
    path: string,
    work: (folder: Folder, name: string) => Result | Promise<Result>,
    mode?: number,
  ): Promise<Result | undefined> {
    const parent = folderOf(path);
    return this.inside(parent, (folder) => work(folder, withoutSlash(path.slice(parent.length))), mode);
  }

  /** The children in git's order, a folder's name with its slash. `undefined` if we may not list them. */
  async names(pace: Pace): Promise<string[] | undefined> {
    const listing = ifReachable(() => opendirSync(this.place(), { encoding: "latin1", bufferSize: 128 }));
    if (!listing) return undefined;
    const names: string[] = [];
    try {
      for (let entry = listing.readSync(); entry; entry = listing.readSync()) {
        names.push(entry.isDirectory() ? `${entry.name}/` : entry.name);
        if (pace.due) await pace.rest();
      }
    } finally {
      listing.closeSync();
    }
    return pace.sorted(names);
  }

  /** Opens a regular file, which the caller must close. It does not wait for a named pipe. */
  openFile(name: string): OpenFile | undefined {
    if (!BY_DESCRIPTOR && !this.look(name)?.isFile()) return undefined;
    const fd = ifReachable(() => openSync(this.place(name), O_RDONLY | O_NOFOLLOW | O_NONBLOCK));
    if (fd === undefined) return undefined;
    const stats = fstatSync(fd, { bigint: true });
    if (stats.isFile()) return { fd, stats };
    closeSync(fd);
  }

  /** The bytes of a regular file, unless it has more than `maxBytes`. */
  readSmall(name: string, maxBytes: number): Buffer | undefined {
    const file = this.openFile(name);
    if (!file) return undefined;
    try {
      return file.stats.size > maxBytes ? undefined : Buffer.concat([...chunksOf(file)]);
    } finally {
      closeSync(file.fd);
    }
  }

  readLink(name: string): Buffer | undefined {
    return ifReachable(() => readlinkSync(this.place(name), "buffer"));
  }

  /** What root makes would be root's, so a child gets the owner of what it replaces, or else of this folder. */
  handOver(name: string, replaced?: BigIntStats): void {
    const like = process.getuid?.() === 0 && (replaced ?? this.look());
    if (like) lchownSync(this.place(name), Number(like.uid), Number(like.gid));
  }

  /** Runs `work`, and then closes the folder. */
  async use<Result>(work: (folder: Folder) => Result | Promise<Result>): Promise<Result> {
    try {
      return await work(this);
    } finally {
      this.close();
    }
  }

  close(): void {
    if (this.#fd !== undefined) closeSync(this.#fd);
  }
}

/** A file's bytes, up to the size that it had when it was opened. */
export function* chunksOf({ fd, stats }: OpenFile): Generator<Buffer> {
  for (let position = 0, size = Number(stats.size); position < size; ) {
    const chunk = Buffer.allocUnsafe(Math.min(CHUNK_BYTES, size - position));
    const count = readSync(fd, chunk, 0, chunk.length, position);
    if (count === 0) return;
    position += count;
    yield chunk.subarray(0, count);
  }
}
