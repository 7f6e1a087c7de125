import type { WatchEntry } from "../index.js";
import type { Progress } from "./progress.js";
import type { TaskEvent, Tasks } from "./tasks.js";

/** How long streamed text is gathered into one stored event. */
const DELTAS_MS = 500;

/** Shows a task's events as they happen, and stores them for the command `watch`. */
export class Recorder {
  readonly #tasks: Tasks;
  readonly #handle: string;
  readonly #progress: Progress;
  #unsaved: TaskEvent[] = [];
  #savedAt = 0;

  constructor(tasks: Tasks, handle: string, progress: Progress) {
    this.#tasks = tasks;
    this.#handle = handle;
    this.#progress = progress;
  }

  /** Takes all that `adapter.watch` gives. */
  async follow(entries: AsyncIterable<WatchEntry>): Promise<void> {
    for await (const { event } of entries) {
      if (event.type === "decision") this.#tasks.removeRequest(this.#handle, event.requestId);
      // How a turn ended is the task's outcome, and no event of its own.
      if (event.type === "withdrawn") this.note({ type: "cut", withdrawn: event.messageId });
      else if (event.type !== "done" && event.type !== "failed") this.note(event);
    }
  }

  note(event: TaskEvent): void {
    const last = this.#unsaved.at(-1);
    if (last && "delta" in last && "delta" in event && continues(last, event)) last.delta += event.delta;
    else this.#unsaved.push({ ...event });
    this.#progress.show(event);
  }

  /** Saves, unless there is only streamed text and it can wait for more. */
  saveIfDue(): void {
    const isStreaming = this.#unsaved.every((event) => "delta" in event);
    if (!isStreaming || Date.now() - this.#savedAt >= DELTAS_MS) this.save();
  }

  save(): void {
    this.#tasks.addEvents(this.#handle, this.#unsaved);
    this.#unsaved = [];
    this.#savedAt = Date.now();
  }
}

/** Whether two deltas are of the same message or item, with nothing withdrawn in between. */
function continues(last: TaskEvent & { itemId?: string }, next: TaskEvent & { itemId?: string }): boolean {
  return last.type === next.type && last.messageId === next.messageId && last.itemId === next.itemId && !next.withdrawn;
}
