// The commands that answer for a task that waits for approval.

import type { ApprovalRequest, Decision } from "../index.js";
import { withoutServer } from "./adapters.js";
import { finished } from "./control.js";
import { Failure, type Output, refusal } from "./output.js";
import { readText } from "./reading.js";
import { describeRequest, describeWait, hintTo } from "./requests.js";
import type { Task } from "./task.js";
import { Tasks } from "./tasks.js";

/** `approve` and `decline`. */
export async function decide(
  handle: string,
  id: string | undefined,
  decision: Decision,
  given: string | undefined,
  output: Output,
): Promise<void> {
  const reason = given === undefined ? undefined : await readText(given, "reason", "decline --help", output);
  if (handle === process.env.CODEX_HOST_TASK_ID)
    throw new Failure(`task ${handle} cannot decide its own requests`, "list");
  return Tasks.use(handle, async (tasks) => {
    const task = tasks.get(handle);
    if (task.outcome) throw finished(task);
    const [request, another] = await withoutServer(async (adapter) => {
      const request = choose(task, await tasks.requests(adapter, task), id, output);
      if (decision === "acceptForSession" && !request.decisions.includes(decision))
        throw refusal(task, "this request can only be allowed once", hintTo("approve", handle, request));
      // Only a task's driver runs its turns, as it has the task's flags.
      if (!(await adapter.decide(request.id, { decision, reason }, { wake: false })))
        throw refusal(task, "the request has been decided or withdrawn meanwhile");
      tasks.addEvent(handle, { type: "decision", requestId: request.id, decision });
      if (decision === "decline") tasks.addDeclined(handle, request);
      return [request, ...(await tasks.requests(adapter, task))];
    });
    const { state } = tasks.get(handle);
    if (another) output.note(describeWait(handle, another));
    else if (state === "resumable") output.note(`task ${handle}: resumable; nothing is running it`);
    output.succeed(
      { task: handle, state, requestId: request.id, decision },
      `task ${handle}: ${decision === "decline" ? "declined" : "allowed"}: ${describeRequest(request)}`,
      another ? hintTo("approve", handle, another) : `${state === "resumable" ? "wait" : "watch"} ${handle}`,
    );
  });
}

/** The one request whose id starts with `id`. */
function choose(task: Task, waiting: ApprovalRequest[], id: string | undefined, output: Output): ApprovalRequest {
  const [request, ...others] = waiting.filter((each) => id === undefined || (id !== "" && each.id.startsWith(id)));
  if (request && others.length === 0) return request;
  for (const each of waiting) output.note(describeWait(task.handle, each));
  if (request) throw refusal(task, `${others.length + 1} requests are waiting. Name one after the handle`);
  if (waiting.length > 0) throw refusal(task, `task ${task.handle} does not wait for a request ${JSON.stringify(id)}`);
  const remedy = task.flags.approver === "wait" ? "" : ". Only a task spawned with --approval wait does";
  throw refusal(task, `task ${task.handle} is not waiting for approval${remedy}`);
}
