// The commands that show and take back what a task did.

import { type Adapter, AdapterError } from "../index.js";
import { settingsOf, withAdapter } from "./adapters.js";
import { hintAfter } from "./follow.js";
import { Failure, type Output, refusal } from "./output.js";
import type { Task } from "./task.js";
import { Tasks } from "./tasks.js";

/** A turn that is still in the conversation, and the handle of the task that it was run for. */
interface OwnedTurn {
  id: string;
  owner: string | undefined;
}

/** `diff`. */
export function diff(handle: string, chain: boolean, output: Output): Promise<void> {
  return Tasks.use(handle, async (tasks) => {
    const task = atRest(tasks, handle);
    if (!task.flags.checkpoints) throw noCheckpoints(task, "spawn --help");
    const changes = await withTurns(tasks, task, `watch ${handle}`, async (adapter, turns, earlier) => {
      if (chain) return adapter.changes(task.conversation, chainOf(tasks, task, [...earlier, ...turns]));
      const found = [];
      for (const range of rangesOf(handle, turns)) found.push(...(await adapter.changes(task.conversation, range)));
      return found;
    });
    const next = changes.length > 0 && !chain ? `undo ${handle}` : hintAfter(task);
    if (!output.json) output.printExactly(changes.map((change) => change.diff).join(""));
    if (changes.length === 0) output.note(`task ${handle}: changed no file`);
    output.succeed({ task: handle, state: task.state, changes }, undefined, next);
  });
}

/** `undo`. */
export function undo(handle: string, given: { keepFiles?: true; withLater?: true }, output: Output): Promise<void> {
  const { keepFiles, withLater } = given;
  const again = (flags: typeof given): string =>
    `undo ${flags.keepFiles ? "--keep-files " : ""}${flags.withLater ? "--with-later " : ""}${handle}`;
  const keepingFiles = again({ ...given, keepFiles: true });
  return Tasks.use(handle, async (tasks) => {
    const task = atRest(tasks, handle);
    if (!task.outcome) throw refusal(task, `task ${handle} is unfinished. Cancel it first`, `cancel ${handle}`);
    if (!keepFiles && !task.flags.checkpoints) throw noCheckpoints(task, keepingFiles);
    const { undone, saved, left } = await withTurns(tasks, task, keepingFiles, async (adapter, turns) => {
      const owners = [...new Set(turns.flatMap(({ owner }) => owner ?? []))];
      if (owners.length > 1 && !withLater) {
        const message = `its conversation went on with ${owners.slice(1).join(", ")}, which would be undone too`;
        throw refusal(task, `task ${handle} is left as it is: ${message}`, again({ ...given, withLater: true }));
      }
      const { changes, saved, left } = await adapter.rewind(task.conversation, turns[0].id, { files: !keepFiles });
      // Putting back a deleted file removes and replaces nothing.
      return { undone: owners, saved: changes.some(({ kind }) => kind !== "add") ? saved : undefined, left };
    });
    if (saved) output.note(`what was removed or replaced is in ${saved}`);
    if (left.length > 0) output.note(`could not be put back: ${left.map((path) => JSON.stringify(path)).join(", ")}`);
    output.succeed(
      { task: handle, state: task.state, undone, saved, left },
      undone.map((each) => `task ${each}: undone${keepFiles ? ", but for its files" : ""}`).join("\n"),
      hintAfter(task),
    );
  });
}

/** The task, if nothing is running in its conversation. */
function atRest(tasks: Tasks, handle: string): Task {
  const task = tasks.get(handle);
  const running = tasks.runningIn(task.conversation);
  if (running) throw refusal(task, `task ${running} is running in that conversation`, `wait ${running}`);
  return task;
}

/** Runs `work` with the conversation's turns from the task's first on, and with those before. */
async function withTurns<Value>(
  tasks: Tasks,
  task: Task,
  ifFilesRefuse: string,
  work: (adapter: Adapter, turns: [OwnedTurn, ...OwnedTurn[]], earlier: OwnedTurn[]) => Promise<Value>,
): Promise<Value> {
  const { handle, conversation, flags } = task;
  const owners = tasks.ownersOfTurns(task);
  const none = (why: string): Failure => refusal(task, `task ${handle} has no turns: ${why}`, hintAfter(task));
  if (![...owners.values()].includes(handle)) throw none("none is on record");
  // A rewind loads the thread. What an isolated agent left in the folder must not be loaded with it.
  const isolate = [...new Set(owners.values())].some((each) => tasks.get(each).flags.isolate);
  try {
    return await withAdapter(
      async (adapter) => {
        // The history says which turns are left, after an undo or a crash.
        const turns: OwnedTurn[] = [];
        let cursor: string | undefined;
        do {
          const page = await adapter.history(conversation, { cursor });
          for (const { id } of page.turns) turns.push({ id, owner: owners.get(id) });
          cursor = page.nextCursor;
        } while (cursor);
        const start = turns.findIndex(({ owner }) => owner === handle);
        const first = turns[start];
        if (!first) throw none("it has been undone");
        return work(adapter, [first, ...turns.slice(start + 1)], turns.slice(0, start));
      },
      settingsOf({ ...flags, sandbox: "read-only", isolate }),
    );
  } catch (error) {
    if (!(error instanceof AdapterError && error.code)) throw error;
    const isAboutFiles = error.code === "filesChanged" || error.code === "checkpointMissing";
    const next = isAboutFiles ? ifFilesRefuse : "doctor";
    throw new Failure(error.message, next, { task: handle, state: task.state, code: error.code });
  }
}

/** A task's turns, in unbroken stretches. Another task may have run while it was resumable. */
function rangesOf(handle: string, turns: OwnedTurn[]): { from: string; to: string }[] {
  const ranges: { from: string; to: string }[] = [];
  for (const [index, { id, owner }] of turns.entries()) {
    if (owner !== handle) continue;
    const last = ranges.at(-1);
    if (last && turns[index - 1]?.owner === handle) last.to = id;
    else ranges.push({ from: id, to: id });
  }
  return ranges;
}

/** The turns from the conversation's first that could change files to the task's last. */
function chainOf(tasks: Tasks, task: Task, turns: OwnedTurn[]): { from?: string; to?: string } {
  const chain = turns.slice(0, turns.findLastIndex(({ owner }) => owner === task.handle) + 1);
  const recorded = chain.filter(({ owner }) => {
    // A fork's first turns ran in another conversation.
    if (owner === undefined) return false;
    const { checkpoints, sandbox = "read-only" } = tasks.get(owner).flags;
    if (!checkpoints && sandbox !== "read-only") throw noCheckpoints(tasks.get(owner), `diff ${task.handle}`);
    return checkpoints;
  });
  return { from: recorded[0]?.id, to: recorded.at(-1)?.id };
}

function noCheckpoints(task: Task, next: string): Failure {
  const message = `task ${task.handle} kept no record of files. A task does under --checkpoints, or a --sandbox that can write`;
  return refusal(task, message, next);
}
