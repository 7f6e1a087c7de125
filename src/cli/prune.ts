import { existsSync } from "node:fs";
import { messageOf } from "../errors.js";
import { Adapter } from "../index.js";
import { Failure, type Output } from "./output.js";
import { readDuration } from "./reading.js";
import { storePath } from "./store-path.js";
import { taskStore } from "./task-store.js";
import { Tasks } from "./tasks.js";
import { workspaceAt } from "./workspace.js";

/** `prune`. A conversation goes with the last of its tasks. */
export async function prune({ olderThan, C }: { olderThan: string; C?: string }, output: Output): Promise<void> {
  const before = Date.now() - readDuration(olderThan, "--older-than", Number.POSITIVE_INFINITY, "prune --help");
  const workspace = C === undefined ? undefined : workspaceAt(C).key;
  let pruned = 0;
  if (existsSync(storePath())) {
    await Tasks.use(undefined, async (tasks) => {
      let adapter: Adapter | undefined;
      try {
        for (const { conversation, handles } of tasks.finishedBefore(before, workspace)) {
          // The history goes first, so that a task is left to name it if that fails.
          if (tasks.areAllOf(conversation, handles)) {
            adapter ??= await Adapter.open({ store: taskStore(), inheritEnv: true });
            await adapter.deleteConversation(conversation);
          }
          tasks.delete(handles);
          pruned += handles.length;
        }
      } catch (error) {
        throw new Failure(`${messageOf(error)}. ${pruned} tasks were pruned before that`, "doctor", { pruned });
      } finally {
        await adapter?.close();
      }
      if (pruned > 0) tasks.shrink();
    });
  }
  output.succeed({ pruned }, `pruned ${pruned} ${pruned === 1 ? "task" : "tasks"}`, "list");
}
