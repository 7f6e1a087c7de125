// Where checkpoints are kept, in CODEX_HOME/codex-host:
//   checkpoints/CONVERSATION/CWD     a repository for each folder that the conversation has worked in
//   checkpoints/CONVERSATION/saved   what its rewinds removed or replaced
//   scratch, running                 unfinished files, and a file for each running turn
import { createHash, randomUUID } from "node:crypto";
import { mkdir, readdir, rename, rm } from "node:fs/promises";
import { join } from "node:path";
import { ownName, sweep } from "../../workspace/leftovers.js";
import { hasCode } from "../../workspace/names.js";

/** The id of a new conversation's folder. If the conversation ends with this process, the id says so. */
export const newFolderId = (endsWithProcess: boolean): string => (endsWithProcess ? ownName() : randomUUID());

/** The folders under one server's home. */
export class Folders {
  readonly home: string;
  readonly scratch: string;
  readonly running: string;
  readonly #conversations: string;

  constructor(home: string) {
    this.home = home;
    this.scratch = join(home, "codex-host", "scratch");
    this.running = join(home, "codex-host", "running");
    this.#conversations = join(home, "codex-host", "checkpoints");
  }

  repository(id: string, cwd: string): string {
    return join(this.#conversation(id), digest(cwd));
  }

  /** Where each conversation would have its repository for a folder. */
  async repositories(cwd: string): Promise<string[]> {
    const name = digest(cwd);
    return (await readdir(this.#conversations)).map((each) => join(this.#conversations, each, name));
  }

  /** The same `occasion` gives the same folder, so work that a crash cut off goes on in it. */
  saved(id: string, occasion: string): string {
    return join(this.#conversation(id), "saved", digest(occasion));
  }

  /** Deletes a conversation's folder. It goes to the scratch folder first, where `sweep` finds what a kill leaves. */
  async erase(id: string): Promise<void> {
    const doomed = join(this.scratch, ownName());
    await mkdir(this.scratch, { recursive: true, mode: 0o700 });
    await rename(this.#conversation(id), doomed).catch((error) => hasCode(error, "ENOENT") || Promise.reject(error));
    await rm(doomed, { recursive: true, force: true });
  }

  /** Deletes what killed processes have left. */
  async sweep(): Promise<void> {
    await Promise.all([this.scratch, this.running, this.#conversations].map(sweep));
  }

  #conversation(id: string): string {
    return join(this.#conversations, /^pid-[\w-]+$/.test(id) ? id : digest(id));
  }
}

function digest(text: string): string {
  return createHash("sha256").update(text).digest("hex").slice(0, 24);
}
