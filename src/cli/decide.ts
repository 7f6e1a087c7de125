// The commands that answer for a task that waits for approval.

import type { ApprovalRequest, Decision } from "../index.js";
import { finished } from "./control.js";
import { Failure, type Output } from "./output.js";
import { readText } from "./reading.js";
import { describeRequest, describeWait, hintTo } from "./requests.js";
import { withAdapter } from "./task-store.js";
import { type Task, Tasks } from "./tasks.js";

/** `approve`. */
export function approve(handle: string, id: string | undefined, always: boolean, output: Output): Promise<void> {
  return decide(handle, id, { decision: always ? "acceptForSession" : "accept" }, output);
}

/** `decline`. */
export async function decline(
  handle: string,
  id: string | undefined,
  given: string | undefined,
  output: Output,
): Promise<void> {
  const reason = given === undefined ? undefined : await readText(given, "reason", "decline --help", output);
  return decide(handle, id, { decision: "decline", reason }, output);
}

function decide(
  handle: string,
  id: string | undefined,
  answer: { decision: Decision; reason?: string },
  output: Output,
): Promise<void> {
  if (handle === process.env.CODEX_HOST_TASK_ID)
    throw new Failure(`task ${handle} cannot decide its own requests`, "list");
  const { decision } = answer;
  return Tasks.use(handle, async (tasks) => {
    const task = tasks.get(handle);
    if (task.outcome) throw finished(task);
    const request = choose(task, tasks.requests(handle), id, output);
    if (decision === "acceptForSession" && !request.decisions.includes(decision))
      throw refusal(task, "this request can only be allowed once", hintTo("approve", handle, request));
    // Only a task's driver runs its turns, as it has the task's flags.
    const decided = await withAdapter((adapter) => adapter.decide(request.id, answer, { wake: false }));
    tasks.atomically(() => {
      tasks.removeRequest(handle, request.id);
      if (decided) tasks.addEvents(handle, [{ type: "decision", requestId: request.id, decision }]);
      if (decided && decision === "decline") tasks.addDeclined(handle, request);
    });
    if (!decided) throw refusal(task, "the request has been decided or withdrawn meanwhile");

    const { state } = tasks.get(handle);
    const [another] = tasks.requests(handle);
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

function refusal({ handle, state }: Task, message: string, next = `watch ${handle}`): Failure {
  return new Failure(message, next, { task: handle, state });
}
