// Each thread has a folder: our note of its session, the files that its child is started with, and what the agent keeps.

import { lstatSync, mkdirSync, readFileSync, renameSync, writeFileSync } from "node:fs";
import { rm } from "node:fs/promises";
import { basename, dirname, join } from "node:path";
import * as z from "zod";
import { AdapterError, asAdapterError } from "../../../errors.js";
import { HOME_VARIABLE } from "../home.js";

const FORMAT = 1;

const noteShape = z.object({
  /** The agent's session, once it has had a prompt. */
  session: z.object({ id: z.string(), cwd: z.string() }).optional(),
  /** False from a prompt's start until we know that the session has all of it. */
  isWhole: z.boolean(),
  /** The receipts of the input in the latest turn. */
  receipts: z.array(z.string()),
  /** The model and the effort that the session began with, by the category of their option. */
  defaults: z.record(z.string(), z.string()),
  /** The input and output tokens that the agent has reported last. */
  reported: z.tuple([z.number(), z.number()]).optional(),
});

/** What we know of a thread. */
export type Note = z.output<typeof noteShape>;

/** The first of these paths at which there is anything. */
export function firstPresent(paths: string[]): string | undefined {
  return paths.find((path) => {
    try {
      return lstatSync(path) !== undefined;
    } catch {
      return false;
    }
  });
}

/** One thread's folder. */
export class ThreadFolder {
  readonly id: string;
  readonly path: string;
  #note: Note = { isWhole: true, receipts: [], defaults: {} };

  constructor(home: string, id: string) {
    if (!/^[\w-]+$/.test(id)) throw missing(`${JSON.stringify(id)} is not the id of a thread`);
    this.id = id;
    this.path = join(home, "threads", id);
  }

  get note(): Readonly<Note> {
    return this.#note;
  }

  /** Reads the note. It throws `threadMissing` unless the agent's session has all that was said. */
  read(): void {
    let stored: { format?: unknown };
    try {
      stored = Object(JSON.parse(readFileSync(join(this.path, "thread.json"), "utf8")));
    } catch {
      throw missing("the thread is not in this home");
    }
    if (Number(stored.format) > FORMAT)
      throw new AdapterError("Unsupported", "a newer codex-host wrote this thread. Upgrade to use it", {
        code: "unknownThreadFormat",
      });
    const { data } = noteShape.safeParse(stored);
    if (!data?.isWhole) throw missing("the thread's last turn was cut off");
    this.#note = data;
  }

  /** Changes the note. It is on disk, whole, when this returns. */
  update(changes: Partial<Note>): void {
    this.#note = { ...this.#note, ...changes };
    this.write({ "thread.json": JSON.stringify({ format: FORMAT, ...this.#note }) });
  }

  /** Writes files, by their paths in the folder, for this user alone. */
  write(files: Record<string, string>, mode = 0o600): void {
    try {
      for (const [name, text] of Object.entries(files)) {
        const path = join(this.make(dirname(name)), basename(name));
        writeFileSync(`${path}.new`, text, { mode });
        renameSync(`${path}.new`, path);
      }
    } catch (error) {
      throw asAdapterError(error, "Store", `a thread's files could not be written (${HOME_VARIABLE} says where)`);
    }
  }

  /** Makes a folder in this one, and gives its path. */
  make(name: string): string {
    const path = join(this.path, name);
    mkdirSync(path, { recursive: true, mode: 0o700 });
    return path;
  }

  delete(): Promise<void> {
    return rm(this.path, { recursive: true, force: true, maxRetries: 3 });
  }
}

/** The error that has the conversation told again, to a new thread. */
export function missing(why: string): AdapterError {
  return new AdapterError("Server", why, { code: "threadMissing" });
}
