import { fork } from "node:child_process";
import { randomBytes, randomUUID } from "node:crypto";
import { once } from "node:events";
import { resolve } from "node:path";
import { messageOf } from "../errors.js";
import { MARK } from "../process/descendants.js";
import { answerFormat } from "../tools/answer-format.js";
import { conclude, driveHere } from "./follow.js";
import { Failure, type Output, usageError } from "./output.js";
import { readApproval, readDuration, readSchema, readText } from "./reading.js";
import { type Flags, type Task, Tasks } from "./tasks.js";
import { loadTools } from "./tool-module.js";
import { flagFor, type Workspace, workspaceAt, workspaceKeyOf } from "./workspace.js";

/** The flags of `spawn`, as they were typed. */
interface Given extends Pick<Flags, "model" | "baseUrl" | "sandbox" | "tools"> {
  C?: string;
  approval?: string;
  deadline?: string;
  outputSchema?: string;
  resumable?: true;
  detached?: true;
  continue?: true;
  session?: string;
}

/** `spawn`. Whatever it refuses, it refuses before anything is recorded. */
export async function spawn(argument: string, given: Given, output: Output): Promise<void> {
  const workspace = workspaceAt(given.C);
  const flags = await checkFlags(given, workspace);
  const prompt = await readText(argument, "prompt", "spawn --help", output);
  const caller = process.env.CODEX_HOST_TASK_ID;
  if (caller && !given.detached && !caller.startsWith(`${workspace.key}/`)) {
    throw new Failure(
      `task ${caller} cannot spawn into another workspace, unless the new task is detached from it`,
      `spawn --detached <PROMPT>${flagFor(workspace.folder)}`,
    );
  }
  const handle = `${workspace.key}/${randomBytes(5).toString("hex")}`;

  await Tasks.use(given.session, async (tasks) => {
    tasks.atomically(() => {
      const earlier = earlierTask(tasks, workspace, given);
      // A conversation keeps its model, endpoint and tools. What a task may do is granted to each anew.
      const { model = earlier?.flags.model, baseUrl = earlier?.flags.baseUrl, tools = earlier?.flags.tools } = flags;
      tasks.add(handle, earlier?.conversation ?? randomUUID(), prompt, { ...flags, model, baseUrl, tools });
      if (!given.resumable && !given.detached) tasks.claim(handle);
    });
    if (given.resumable) {
      return output.succeed(
        { task: handle, state: "resumable" },
        `task ${handle}: recorded, and resumable`,
        `wait ${handle}`,
      );
    }
    if (given.detached) {
      await detach(handle);
      const { state } = tasks.get(handle);
      return output.succeed({ task: handle, state }, `task ${handle}: started in the background`, `watch ${handle}`);
    }
    await driveHere(tasks, handle, output);
    conclude(tasks.get(handle), output);
  });
}

async function checkFlags(given: Given, { key, folder }: Workspace): Promise<Flags> {
  const { model, baseUrl, sandbox, session } = given;
  if (session !== undefined && workspaceKeyOf(session) !== key) {
    throw usageError(`task ${session} is from another workspace. Run this in its folder, or name that with -C`, "list");
  }
  if (model === "") throw usageError("--model is empty");
  if (baseUrl !== undefined && !(URL.canParse(baseUrl) && /^https?:\/\/[^@/]+(\/|$)/.test(baseUrl))) {
    throw usageError(
      "--base-url must be an http or https URL with no password in it. The key goes in CODEX_HOST_API_KEY",
    );
  }
  const approval = given.approval === undefined ? {} : readApproval(given.approval);
  const deadlineMs = given.deadline === undefined ? undefined : readDuration(given.deadline);
  const outputSchema = given.outputSchema === undefined ? undefined : await readSchema(given.outputSchema);
  const tools = given.tools === undefined ? undefined : resolve(given.tools);
  try {
    if (outputSchema) await answerFormat(outputSchema, "--output-schema");
    if (tools) await loadTools(tools);
  } catch (error) {
    throw usageError(messageOf(error));
  }
  return { folder, model, baseUrl, sandbox, ...approval, deadlineMs, tools, outputSchema };
}

/** The task whose conversation the new one goes on with, if it is to. */
function earlierTask(tasks: Tasks, { key, folder }: Workspace, given: Given): Task | undefined {
  const handle = given.continue ? tasks.lastDriven(key)?.handle : given.session;
  if (given.continue && !handle)
    throw new Failure(
      "there is nothing to continue: no task has run in this workspace",
      `spawn <PROMPT>${flagFor(folder)}`,
    );
  if (!handle) return undefined;
  const task = tasks.get(handle);
  const running = tasks.runningIn(task.conversation);
  if (running)
    throw new Failure(`task ${running} is running in that conversation`, `wait ${running}`, {
      task: running,
      state: "running",
    });
  if (task.driven) return task;
  const next = task.state === "resumable" ? `wait ${handle}` : `spawn <PROMPT>${flagFor(folder)}`;
  throw new Failure(`task ${handle} has never run, so there is nothing to continue`, next, {
    task: handle,
    state: task.state,
  });
}

/** Has a process of its own session drive the task, and resolves once that has taken it or is in line for it. */
async function detach(handle: string): Promise<void> {
  // With the mark of a calling task's server, it would be ended along with that.
  const env = { ...process.env, CODEX_HOST_TASK_ID: undefined, [MARK]: undefined };
  const driver = fork(new URL("../cli/main.js", import.meta.url), ["wait", handle], {
    detached: true,
    stdio: ["ignore", "ignore", "ignore", "ipc"],
    env,
  });
  const [word] = await Promise.race([once(driver, "message"), once(driver, "disconnect")]);
  driver.unref();
  if (!word)
    throw new Failure(`task ${handle} is recorded, but its background process did not start`, `wait ${handle}`, {
      task: handle,
      state: "resumable",
    });
}
