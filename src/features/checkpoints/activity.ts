// Whose work is a change that was made while a turn ran? Each running turn has a small file under the server's home, so
// that turns in one folder learn of each other, from any process. Its first line is the folder, and marks are appended.
import {
  appendFileSync,
  constants,
  mkdirSync,
  readdirSync,
  readFileSync,
  realpathSync,
  rmSync,
  writeFileSync,
} from "node:fs";
import { join } from "node:path";
import type { Progress } from "../../conversations/events.js";
import { isWithin } from "../../paths.js";
import { isLeftOver, ownName } from "../../workspace/leftovers.js";
import { ifReachable } from "../../workspace/names.js";

/** A turn marks its own file when it first runs a tool, and those of the others in its folder when it ends. */
const [ACTED, SHARED] = ["acted", "shared"];

/** With no O_CREAT, the file of a turn that has just ended does not come back. Node's types know only strings here. */
const APPEND_ONLY = (constants.O_WRONLY | constants.O_APPEND) as unknown as string;

/** `"none"`: the turn ran no tool, so no change is its own. `"doubtful"`: the changes may be someone else's. */
export type Authorship = "none" | "doubtful";

/** One running turn's activity in its folder. */
export class Activity {
  readonly #folder: string;
  readonly #file: string;
  readonly #cwd: string;
  #acted = false;
  #modelRequests = 0;

  constructor(folder: string, cwd: string) {
    this.#folder = folder;
    this.#file = join(folder, ownName());
    this.#cwd = ifReachable(() => realpathSync.native(cwd)) ?? cwd;
    mkdirSync(folder, { recursive: true, mode: 0o700 });
    writeFileSync(this.#file, `${JSON.stringify(this.#cwd)}\n`);
  }

  observe(event: Progress): void {
    if (event.type === "usage") this.#modelRequests++;
    const isTool = event.type === "toolCall" || (event.type === "item" && event.item.type !== "webSearch");
    // A command that the sandbox cuts short may leave no item, but the model is then asked a second time.
    if (isTool || this.#modelRequests > 1) this.act();
  }

  /** Notes that the turn may have changed files. */
  act(): void {
    if (!this.#acted) mark(this.#file, ACTED);
    this.#acted = true;
  }

  /** Call it once the turn's last state has been taken. It gives `undefined` if the changes are the turn's own. */
  authorship(completed: boolean): Authorship | undefined {
    // The one answer that a turn got before it was stopped must have been a call.
    if (!completed && this.#modelRequests > 0) this.act();
    // The server reports a command a moment after it starts, so a turn that was stopped may have run one unseen.
    if (!this.#acted) return completed ? "none" : "doubtful";
    const others = this.#others();
    for (const { file } of others) mark(file, SHARED);
    // Our own marks are read last, as a turn that is missing from `others` has left its mark by now.
    return others.some(({ marks }) => marks.includes(ACTED)) || linesOf(this.#file).includes(SHARED)
      ? "doubtful"
      : undefined;
  }

  close(): void {
    rmSync(this.#file, { force: true });
  }

  /** The other running turns whose folder is ours, holds it or lies in it. */
  #others(): { file: string; marks: string[] }[] {
    return (ifReachable(() => readdirSync(this.#folder)) ?? []).flatMap((name) => {
      const file = join(this.#folder, name);
      if (file === this.#file || isLeftOver(name, file)) return [];
      const [first = "", ...marks] = linesOf(file);
      const cwd: string | undefined = marks.length > 0 ? JSON.parse(first) : undefined;
      return cwd && (isWithin(cwd, this.#cwd) || isWithin(this.#cwd, cwd)) ? { file, marks } : [];
    });
  }
}

function linesOf(file: string): string[] {
  return ifReachable(() => readFileSync(file, "utf8"))?.split("\n") ?? [];
}

function mark(file: string, what: string): void {
  try {
    appendFileSync(file, `${what}\n`, { flag: APPEND_ONLY });
  } catch {
    // The turn has ended, or the disk is full, which its checkpoint will report.
  }
}
