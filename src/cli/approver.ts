import { createInterface } from "node:readline/promises";
import PQueue from "p-queue";
import type { AdapterOptions, ApprovalRequest, Decision } from "../index.js";
import { printable } from "./output.js";
import type { Progress } from "./progress.js";
import { explainRequest } from "./requests.js";
import type { Task } from "./task.js";
import type { Tasks } from "./tasks.js";

/** Answers as the task's `--approval` says. By default it asks on a terminal, one at a time, and declines elsewhere. */
export function approverFor(
  tasks: Tasks,
  { handle, flags }: Task,
  progress: Progress,
): NonNullable<AdapterOptions["onApproval"]> {
  if (flags.approver === "wait") return () => "defer";
  const canAsk = flags.approver !== "decline" && process.stdin.isTTY && process.stderr.isTTY;
  const line = new PQueue({ concurrency: 1 });
  return async (request, { signal }) => {
    const decision = canAsk ? await line.add(() => progress.aside(() => ask(request, signal))) : "decline";
    if (decision === "decline") tasks.addDeclined(handle, request);
    return decision;
  };
}

async function ask(request: ApprovalRequest, signal: AbortSignal): Promise<Decision> {
  signal.throwIfAborted();
  process.stderr.write(`${printable(explainRequest(request))}\n`);
  // In terminal mode, readline would swallow Ctrl-C, which must reach us as a signal.
  const terminal = createInterface({ input: process.stdin, output: process.stderr, terminal: false });
  const always = request.decisions.includes("acceptForSession");
  try {
    const closed = new Promise<string>((resolve) => terminal.once("close", () => resolve("")));
    const answer = await Promise.race([
      terminal.question(always ? "Allow? [y]es, [a]lways, [N]o " : "Allow? [y/N] ", { signal }),
      closed,
    ]);
    if (/^\s*y(es)?\s*$/i.test(answer)) return "accept";
    return always && /^\s*a(lways)?\s*$/i.test(answer) ? "acceptForSession" : "decline";
  } finally {
    terminal.close();
  }
}
