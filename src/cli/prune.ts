import { existsSync } from "node:fs";
import { messageOf } from "../errors.js";
import { withoutServer } from "./adapters.js";
import { Failure, type Output } from "./output.js";
import { readDuration } from "./reading.js";
import { storePath } from "./store-path.js";
import { Tasks } from "./tasks.js";
import { workspaceAt } from "./workspace.js";

/** `prune`. A conversation goes with the last of its tasks. */
export async function prune({ olderThan, C }: { olderThan: string; C?: string }, output: Output): Promise<void> {
  const before = Date.now() - readDuration(olderThan, "--older-than", Number.POSITIVE_INFINITY, "prune --help");
  const workspace = C === undefined ? undefined : workspaceAt(C).key;
  let pruned = 0;
  if (existsSync(storePath())) {
    await Tasks.use(undefined, async (tasks) => {
      await withoutServer(async (adapter) => {
        for (const { conversation, handles } of tasks.finishedBefore(before, workspace)) {
          // The history goes first, so that a task is left to name it if that fails.
          if (tasks.areAllOf(conversation, handles)) await adapter.deleteConversation(conversation);
          tasks.delete(handles);
          pruned += handles.length;
        }
      }).catch((error) => {
        throw new Failure(`${messageOf(error)}. ${pruned} tasks were pruned before that`, "doctor", { pruned });
      });
      if (pruned > 0) tasks.shrink();
    });
  }
  output.succeed({ pruned }, `pruned ${pruned} ${pruned === 1 ? "task" : "tasks"}`, "list");
}
