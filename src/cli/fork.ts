import { parse } from "node:path";
import { messageOf } from "../errors.js";
import { settingsOf, withAdapter } from "./adapters.js";
import { type Output, refusal } from "./output.js";
import type { Flags, Task } from "./task.js";

/** `--fork`: gives a new conversation the history of a task's and, with `files`, gives its folder that task's files. */
export async function fork(
  source: Task,
  conversation: string,
  flags: Flags,
  files: boolean,
  output: Output,
): Promise<void> {
  const from = files ? source.flags : flags;
  const started = process.cwd();
  // The library copies no files into its host's working directory, which for a user is the usual place to type this.
  if (files) process.chdir(parse(started).root);
  try {
    await withAdapter(
      async (adapter) => {
        if (!files) return adapter.fork(source.conversation, conversation);
        const { saved, left } = await adapter.fork(source.conversation, conversation, { files });
        output.note(`the files of ${from.folder} are copied. Any that were in the way are in ${saved}`);
        if (left.length > 0)
          output.note(`warning: could not be copied: ${left.map((path) => JSON.stringify(path)).join(", ")}`);
      },
      {
        ...settingsOf({ ...flags, sandbox: "read-only", checkpoints: files }),
        // What an isolated agent left in its folder must not be loaded with its thread.
        conversation: (key) =>
          key === conversation ? undefined : { cwd: from.folder, isolation: from.isolate === true },
      },
    );
  } catch (error) {
    throw refusal(source, `task ${source.handle} could not be forked: ${messageOf(error)}`);
  } finally {
    process.chdir(started);
  }
}
