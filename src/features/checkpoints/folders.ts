// Where checkpoints are kept, in CODEX_HOME/codex-host:
//   checkpoints/CONVERSATION/CWD     a repository for each folder that the conversation has worked in
//   checkpoints/CONVERSATION/saved   what its rewinds removed or replaced
//   homes/CONVERSATION               the HOME of an isolated key
//   scratch, running                 unfinished files, and a file for each running turn
import { createHash, randomBytes, randomUUID } from "node:crypto";
import { chmod, mkdir, readdir, rename } from "node:fs/promises";
import { join } from "node:path";
import { ignore } from "../../waiting.js";
import { ownName, removeAll, sweep } from "../../workspace/leftovers.js";
import { hasCode } from "../../workspace/names.js";

/** The id of a new conversation's folder. If the conversation ends with this process, the id says so. */
export const newFolderId = (endsWithProcess: boolean): string =>
  endsWithProcess ? ownName(randomBytes(6).toString("hex")) : randomUUID();

/** The folders under one server's home. */
export class Folders {
  readonly home: string;
  readonly scratch: string;
  readonly running: string;
  readonly #conversations: string;
  readonly #homes: string;

  constructor(home: string) {
    this.home = home;
    this.scratch = join(home, "codex-host", "scratch");
    this.running = join(home, "codex-host", "running");
    this.#conversations = join(home, "codex-host", "checkpoints");
    this.#homes = join(home, "codex-host", "homes");
  }

  repository(id: string, cwd: string): string {
    return join(this.#conversation(id), digest(cwd));
  }

  /** Where each conversation would have its repository for a folder. */
  async repositories(cwd: string): Promise<string[]> {
    const name = digest(cwd);
    return (await readdir(this.#conversations)).map((each) => join(this.#conversations, each, name));
  }

  /** The path is kept short: programs make sockets in this folder, and a socket's path has at most 107 bytes. */
  keyHome(id: string): string {
    return join(this.#homes, nameOf(id));
  }

  /** The same `occasion` gives the same folder, so work that a crash cut off goes on in it. */
  saved(id: string, occasion: string): string {
    return join(this.#conversation(id), "saved", digest(occasion));
  }

  /** Deletes a conversation's folders. They go to the scratch folder first, where `sweep` finds what a kill leaves. */
  async erase(id: string): Promise<void> {
    const doomed = join(this.scratch, ownName());
    await mkdir(doomed, { recursive: true, mode: 0o700 });
    // A folder must be writable to be moved, and the agent may have changed that.
    await chmod(this.keyHome(id), 0o700).catch(ignore);
    for (const [name, folder] of Object.entries({ checkpoints: this.#conversation(id), home: this.keyHome(id) }))
      await rename(folder, join(doomed, name)).catch((error) => hasCode(error, "ENOENT") || Promise.reject(error));
    await removeAll(doomed);
  }

  /** Deletes what killed processes have left. */
  async sweep(): Promise<void> {
    await Promise.all([this.scratch, this.running, this.#conversations, this.#homes].map(sweep));
  }

  #conversation(id: string): string {
    return join(this.#conversations, nameOf(id));
  }
}

function nameOf(id: string): string {
  return /^pid-[\w-]+$/.test(id) ? id : digest(id);
}

function digest(text: string): string {
  return createHash("sha256").update(text).digest("hex").slice(0, 24);
}
