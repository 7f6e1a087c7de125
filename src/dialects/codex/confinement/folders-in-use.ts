import { join, relative } from "node:path";
import { realOr } from "../../../paths.js";
import type { ThreadSettings } from "../../contract/settings.js";
import { useFolder } from "../../shared/confinement/mount-points.js";
import { PROTECTED } from "./sandbox.js";

/**
 * The folders that one child's threads work in. The server kills a sandbox when it stops a command, and also when it
 * unloads a thread or exits just after loading one, since it then reads the folder in a sandbox of its own.
 */
export class FoldersInUse {
  readonly #leave = new Map<string, () => void>();

  /** Loads a thread, and has its folder tidied once the thread is gone. */
  async during<Opened extends { thread: { id: string } }>(
    { builtinTools, cwd = ".", gitPrograms = {} }: ThreadSettings,
    load: () => Promise<Opened>,
  ): Promise<Opened> {
    if (builtinTools === false) return load();
    // The sandbox makes its mount points in each folder that it is told is writable.
    const inner = Object.keys(gitPrograms).filter((path) => gitPrograms[path] === "write");
    const folders = ["", ...inner.map((path) => relative(realOr(cwd), path))];
    const leave = useFolder(
      cwd,
      folders.flatMap((folder) => PROTECTED.map((name) => join(folder, name))),
    );
    try {
      const opened = await load();
      this.unloaded(opened.thread.id);
      this.#leave.set(opened.thread.id, leave);
      return opened;
    } catch (error) {
      leave();
      throw error;
    }
  }

  unloaded(threadId: string): void {
    this.#leave.get(threadId)?.();
    this.#leave.delete(threadId);
  }

  /** The child and all that it started are gone. */
  close(): void {
    for (const threadId of this.#leave.keys()) this.unloaded(threadId);
  }
}
