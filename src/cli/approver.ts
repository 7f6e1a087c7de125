import { createInterface } from "node:readline/promises";
import PQueue from "p-queue";
import type { AdapterOptions, ApprovalRequest, Decision } from "../index.js";
import { printable } from "./output.js";
import { describeRequest, type Progress } from "./progress.js";

/** Asks for approvals on a terminal, one at a time. Anywhere else they are declined. */
export function approverFor(progress: Progress): NonNullable<AdapterOptions["onApproval"]> {
  if (!process.stdin.isTTY || !process.stderr.isTTY) return () => "decline";
  const line = new PQueue({ concurrency: 1 });
  return (request, { signal }) => line.add(() => progress.aside(() => ask(request, signal)));
}

async function ask(request: ApprovalRequest, signal: AbortSignal): Promise<Decision> {
  signal.throwIfAborted();
  const details = request.type === "fileChange" ? request.changes.map(({ diff }) => diff) : [];
  const reason = request.reason ? [`Reason: ${request.reason}`] : [];
  process.stderr.write(
    printable([`The agent wants to ${describeRequest(request)}`, ...details, ...reason, ""].join("\n")),
  );
  // Not as a terminal, so that Ctrl-C stays a signal.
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
