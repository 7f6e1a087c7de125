// A task's events. The conversation's feed has those of the running turn, and forgets them minutes after its end. So
// the driver keeps a record of them, which also says where in the feed it has got to.

import { setTimeout as sleep } from "node:timers/promises";
import type { Adapter, WatchEntry } from "../index.js";
import type { Progress } from "./progress.js";
import type { Recorded, Task } from "./task.js";
import { POLL_MS, type Tasks } from "./tasks.js";

/** How long streamed text is gathered into one stored event. */
const DELTAS_MS = 500;

/** Stores all that `adapter.watch` gives. A turn's first event is stored at once, as followers look for it. */
export async function record(tasks: Tasks, handle: string, entries: AsyncIterable<WatchEntry>): Promise<void> {
  let gathered: Recorded | undefined;
  let saveAt = 0;
  const save = (): void => {
    if (gathered) tasks.addEvent(handle, gathered.event, gathered.feed);
    gathered = undefined;
  };
  for await (const { id, turnId, event } of entries) {
    const before = gathered?.event;
    // How a turn ended is the task's outcome, and no event of its own.
    const isEnd = event.type === "done" || event.type === "failed";
    const text = before && "delta" in before && "delta" in event && isSame(before, event) && before.delta + event.delta;
    if (!text) save();
    if (!isEnd) gathered = { event: text ? { ...event, delta: text } : event, feed: { id, turnId } };
    if ("delta" in event && Date.now() < saveAt) continue;
    save();
    saveAt = isEnd ? 0 : Date.now() + DELTAS_MS;
  }
  save();
}

/** Whether two deltas are of the same message or item. */
function isSame(...[one, other]: { type: string; messageId?: string; itemId?: string }[]): boolean {
  return one?.type === other?.type && one?.messageId === other?.messageId && one?.itemId === other?.itemId;
}

/**
 * Shows a task's record, each running turn from the feed where the record ends, and the requests that it waits for. A
 * driver sees its own run, until `done`. Anyone else sees all, until nothing runs the task.
 */
export async function follow(
  tasks: Tasks,
  task: Task,
  adapter: Adapter,
  progress: Progress,
  done?: AbortSignal,
): Promise<Task> {
  const { handle, conversation } = task;
  let after = done ? tasks.latest("events", handle) : 0;
  let live: { turnId: string; shown: Promise<void> } | undefined;

  const showRest = async ({ id, turnId }: NonNullable<Recorded["feed"]>, position: number): Promise<void> => {
    let isInFeed = false;
    for await (const entry of adapter.watch(conversation, { after: id })) {
      if (entry.turnId !== turnId) break;
      if (entry.event.type === "done" || entry.event.type === "failed") return;
      isInFeed = true;
      progress.show(entry.event);
    }
    if (isInFeed) return;
    // The feed has forgotten the turn, so it has ended and the record has all of it.
    for (const { event, feed } of tasks.events(handle, position)) if (feed?.turnId === turnId) progress.show(event);
  };

  // The state is read before the events, so that a task's last events are not missed.
  for (;;) {
    const now = done ? task : tasks.get(handle);
    const running = done ? !done.aborted : now.state === "running";
    let last: Recorded["feed"];
    for (const { event, feed, position } of tasks.events(handle, after)) {
      after = position;
      if (feed && feed.turnId === live?.turnId) continue;
      if (feed) await live?.shown;
      last = feed ?? last;
      progress.show(event);
    }
    if (last && running) live = { turnId: last.turnId, shown: showRest(last, after) };
    if (!running) await live?.shown;
    // A driver's adapter is closed before its last events are shown.
    progress.announce(await tasks.requests(adapter, task).catch(() => []));
    if (!running) return now;
    await sleep(POLL_MS, undefined, { signal: done }).catch(() => {});
  }
}
