import { fork } from "node:child_process";
import { randomBytes, randomUUID } from "node:crypto";
import { once } from "node:events";
import { checkFlags, type Given, withInherited } from "./flags.js";
import { conclude, driveHere } from "./follow.js";
import { Failure, type Output, refusal, usageError } from "./output.js";
import { readText } from "./reading.js";
import type { Flags, Task } from "./task.js";
import { Tasks } from "./tasks.js";
import { flagFor, type Workspace, workspaceAt } from "./workspace.js";

/** `spawn`. Whatever it refuses, it refuses before anything is recorded. */
export async function spawn(argument: string, given: Given, output: Output): Promise<void> {
  const workspace = workspaceAt(given.C);
  const flags = await checkFlags(given, workspace);
  await start(await readText(argument, "prompt", "spawn --help", output), flags, workspace, given, output);
}

/** `review`: a task whose turn is a review. Its prompt only names it. */
export async function review(argument: string | undefined, given: Given, output: Output): Promise<void> {
  const { base: branch, commit: sha } = given;
  const workspace = workspaceAt(given.C);
  const flags = await checkFlags(given, workspace);
  const begin = (what: string, target: Flags["review"]): Promise<void> =>
    start(what, { ...flags, review: target }, workspace, given, output);
  const revision = branch ?? sha;
  if (argument !== undefined) {
    if (revision !== undefined)
      throw usageError("instructions cannot go with --base or --commit. Name the revision in them", "review --help");
    const instructions = await readText(argument, "text", "review --help", output);
    return begin(`Review: ${instructions}`, { type: "custom", instructions });
  }
  if (revision !== undefined && !/^[^\s-]/.test(revision))
    throw usageError(`${JSON.stringify(revision)} is not the name of a branch or a commit`, "review --help");
  if (branch) return begin(`Review the changes against ${branch}`, { type: "baseBranch", branch });
  if (sha) return begin(`Review the commit ${sha}`, { type: "commit", sha });
  return begin("Review the uncommitted changes", { type: "uncommittedChanges" });
}

/** Records a task, and runs it here, in the background or not yet. */
async function start(prompt: string, own: Flags, workspace: Workspace, given: Given, output: Output): Promise<void> {
  const caller = process.env.CODEX_HOST_TASK_ID;
  if (caller && !given.detached && !caller.startsWith(`${workspace.key}/`)) {
    throw new Failure(
      `task ${caller} cannot spawn into another workspace, unless the new task is detached from it`,
      `spawn --detached <PROMPT>${flagFor(workspace.folder)}`,
    );
  }
  const handle = `${workspace.key}/${randomBytes(5).toString("hex")}`;

  await Tasks.use(given.session ?? given.fork, async (tasks) => {
    const earlier = earlierTask(tasks, workspace, given);
    const flags = withInherited(own, given, earlier?.flags, output);
    const goesOn = given.fork === undefined ? earlier : undefined;
    const conversation = goesOn?.conversation ?? randomUUID();
    if (earlier && !goesOn) {
      if (given.withFiles && earlier.flags.folder === flags.folder)
        throw usageError("--with-files needs another folder than the forked task's. Name one with -C");
      await (await import("./fork.js")).fork(earlier, conversation, flags, given.withFiles === true, output);
      flags.isFork = true;
    }
    if (!given.resumable && !given.detached) await tasks.lock(handle);
    tasks.atomically(() => {
      refuseIfRunning(tasks, conversation);
      tasks.add(handle, conversation, prompt, flags);
    });
    if (given.detached) await detach(handle);
    const fields = { task: handle, state: tasks.get(handle).state };
    if (given.resumable) return output.succeed(fields, `task ${handle}: recorded, and resumable`, `wait ${handle}`);
    if (given.detached) return output.succeed(fields, `task ${handle}: started in the background`, `watch ${handle}`);
    await driveHere(tasks, handle, output);
    conclude(tasks, handle, output);
  });
}

/** The task whose conversation the new one goes on with or forks, if any. */
function earlierTask(tasks: Tasks, { key, folder }: Workspace, given: Given): Task | undefined {
  const handle = given.continue ? tasks.lastDriven(key)?.handle : (given.session ?? given.fork);
  if (given.continue && !handle)
    throw new Failure(
      "there is nothing to continue: no task has run in this workspace",
      `spawn <PROMPT>${flagFor(folder)}`,
    );
  if (!handle) return undefined;
  const task = tasks.get(handle);
  refuseIfRunning(tasks, task.conversation);
  if (task.driven) return task;
  const next = task.state === "resumable" ? `wait ${handle}` : `spawn <PROMPT>${flagFor(folder)}`;
  throw refusal(task, `task ${handle} has never run, so there is nothing to continue`, next);
}

function refuseIfRunning(tasks: Tasks, conversation: string): void {
  const running = tasks.runningIn(conversation);
  if (running) throw refusal(tasks.get(running), `task ${running} is running in that conversation`, `wait ${running}`);
}

/** Has a process of its own session drive the task, and resolves once that has taken it or is in line for it. */
async function detach(handle: string): Promise<void> {
  // With the mark of a calling task's server, it would be ended along with that.
  const env = { ...process.env, CODEX_HOST_TASK_ID: undefined, CODEX_HOST_CHILD: undefined };
  const driver = fork(new URL("../cli/main.js", import.meta.url), ["wait", handle], {
    detached: true,
    stdio: ["ignore", "ignore", "ignore", "ipc"],
    env,
  });
  const [word] = await Promise.race([once(driver, "message"), once(driver, "disconnect")]);
  driver.unref();
  const message = `task ${handle} is recorded, but its background process did not start`;
  if (!word) throw refusal({ handle, state: "resumable" }, message, `wait ${handle}`);
}
