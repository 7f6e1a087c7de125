// The one path of every call, direct or nested: validate → rule → permit → journal → execute → journal → answer.

import type { Ruling } from "../conversations/actions.js";
import type { Artifact, Item, Progress, ToolCall } from "../conversations/events.js";
import type { ToolAnswer } from "../conversations/input.js";
import type { Proposal } from "../conversations/requests.js";
import { messageOf } from "../errors.js";
import { unlessAborted } from "../waiting.js";
import { ASYNC_TOOL_ACKNOWLEDGEMENT, CallFailure, type CallResult, failure, splitImages, toText } from "./results.js";
import type { Checked } from "./schema.js";
import type { Stop } from "./stop.js";
import type { ToolContext } from "./tool.js";
import type { ReadyTool } from "./toolbox.js";

/** A call on its way to a tool. */
export interface Invocation {
  call: ToolCall;
  stop: Stop;
  /** Whether one of the server's own cells made it, under an id that the model never saw. */
  inCell?: boolean;
  /** The `exec` call that made this one, which hears its live output. */
  parent?: { callId: string; onOutput(text: string): void };
}

/** A call that has been journalled as started. */
export interface JournalledCall {
  /** Resolves once that is durable. It rejects if the journal cannot be written, and then the turn has failed. */
  written: Promise<void>;
  /** Journals the call's end, and rejects likewise. */
  finish(result: CallResult, artifacts: Artifact[]): Promise<void>;
  /** Runs the call as a job that outlives the turn, and journals its end when it comes. */
  detach(run: (stop: Stop) => Promise<CallResult>, artifacts: Artifact[], wake: boolean): void;
}

/** What a call needs from its turn. */
export interface Scope {
  key: string;
  context: unknown;
  emit(event: Progress): void;
  /** Wraps the running of a call, when the host has a tracer. */
  trace: ((invocation: Invocation, work: () => Promise<CallResult>) => Promise<CallResult>) | undefined;
  permit(proposal: Proposal, signal: AbortSignal): Promise<{ decision: string; reason?: string }>;
  /** Counts the call against the turn's budget, which may stop the turn. */
  count(): void;
  /** The host's hooks, where it has them. */
  before: ((call: ToolCall, signal: AbortSignal) => Promise<Ruling | undefined>) | undefined;
  after: ((call: ToolCall, end: { output: string; success: boolean }) => Promise<void>) | undefined;
  journal(invocation: Invocation, background: boolean): JournalledCall;
  /** Shows the host a `toolCall`, in its place among the events but not before `written`, and awaits the answer. */
  handOver(invocation: Invocation, written: Promise<void>): Promise<ToolAnswer | undefined>;
}

const ABORTED = failure("aborted", "the call was stopped");

/** Takes a call to its result. It rejects only if the journal cannot be written. */
export async function dispatch(tool: ReadyTool, given: Invocation, scope: Scope): Promise<CallResult> {
  const { definition, validate } = tool;
  const { stop, parent } = given;
  let invocation = given;
  let args = given.call.arguments;
  scope.count();
  if (validate || definition.needsApproval || scope.before) {
    try {
      const checked = validate?.(args);
      if (checked) args = valid(checked instanceof Promise ? await checked : checked);
      const ruling = scope.before && !stop.aborted ? await scope.before(given.call, stop.signal) : undefined;
      if (ruling && "decline" in ruling)
        return stop.aborted ? ABORTED : failureOf(denial(given.call, ruling.decline), stop);
      if (ruling) {
        invocation = { ...given, call: { ...given.call, arguments: ruling.arguments } };
        args = validate ? valid(await validate(ruling.arguments)) : ruling.arguments;
      }
      if (definition.needsApproval) await permit(invocation.call, undefined, stop.signal, scope);
    } catch (error) {
      return failureOf(error, stop);
    }
  }
  if (stop.aborted) return ABORTED;

  const { call } = invocation;
  const entry = scope.journal(invocation, definition.background === true);
  if (!definition.execute) {
    const result = await traced(scope, invocation, async () => {
      const answer = await scope.handOver(invocation, entry.written);
      return !answer
        ? ABORTED
        : answer.success
          ? { ok: true, value: answer.output }
          : failure("tool_error", answer.output);
    });
    await entry.written;
    await entry.finish(result, []);
    if (scope.after) await scope.after(call, { output: endOf(result).output, success: result.ok });
    return result;
  }

  await entry.written;
  const artifacts: Artifact[] = [];
  const itemOf = (status: Item["status"]): Item & { type: "tool" } => {
    const item = { type: "tool" as const, id: call.callId, status, name: call.name, arguments: call.arguments };
    return parent ? { ...item, parentId: parent.callId } : item;
  };
  const run = async (own: Stop): Promise<CallResult> => {
    const result = await traced(scope, invocation, () =>
      execute(tool, args, { call, stop: own, parent }, artifacts, scope),
    );
    const { status, output } = endOf(result);
    const item = itemOf(status);
    item.output = output;
    if (artifacts.length > 0) item.artifacts = artifacts;
    scope.emit({ type: "item", item });
    if (scope.after) await scope.after(call, { output, success: result.ok });
    return result;
  };
  scope.emit({ type: "item", item: itemOf("running") });
  if (definition.background && !stop.aborted) {
    entry.detach(run, artifacts, definition.wake === true);
    return { ok: true, value: ASYNC_TOOL_ACKNOWLEDGEMENT };
  }
  const result = await run(stop);
  await entry.finish(result, artifacts);
  return result;
}

function traced({ trace }: Scope, invocation: Invocation, work: () => Promise<CallResult>): Promise<CallResult> {
  return trace ? trace(invocation, work) : work();
}

async function execute(
  tool: ReadyTool,
  args: unknown,
  invocation: Invocation,
  artifacts: Artifact[],
  scope: Scope,
): Promise<CallResult> {
  const { definition, queue } = tool;
  const { call, stop, parent } = invocation;
  const clock = definition.timeoutMs === undefined ? undefined : new AbortController();
  const timed = clock && AbortSignal.any([stop.signal, clock.signal]);
  let ended = false;
  const context: ToolContext = {
    get signal() {
      return timed ?? stop.signal;
    },
    key: scope.key,
    callId: call.callId,
    parentId: parent?.callId,
    context: scope.context,
    emitOutput(text) {
      if (ended) return;
      const delta = toText(text);
      parent?.onOutput(delta);
      if (!(timed ?? stop).aborted) scope.emit({ type: "output", itemId: call.callId, delta });
    },
    recordArtifact: (artifact) => void artifacts.push(artifact),
    requestPermission: (reason) => permit(call, reason, context.signal, scope),
  };
  let timer: NodeJS.Timeout | undefined;
  let started = false;
  const start = async (): Promise<unknown> => {
    if (stop.aborted) throw stop.signal.reason;
    started = true;
    if (clock)
      timer = setTimeout(
        () => clock.abort(new CallFailure("timeout", `the tool timed out after ${definition.timeoutMs} ms`)),
        definition.timeoutMs,
      );
    return definition.execute?.(args, context);
  };
  try {
    // A stop waits for a tool that is running, but not for its place in the queue; a timeout waits for neither.
    const queued = queue?.add(start);
    const running = queued
      ? unlessAborted(queued, context.signal).catch((error) => (started ? queued : Promise.reject(error)))
      : start();
    return { ok: true, value: await (clock ? unlessAborted(running, clock.signal) : running) };
  } catch (error) {
    return failureOf(error, stop);
  } finally {
    ended = true;
    clearTimeout(timer);
  }
}

async function permit(call: ToolCall, reason: string | undefined, signal: AbortSignal, scope: Scope): Promise<true> {
  const proposal: Proposal = {
    type: "tool",
    ...call,
    ...(reason && { reason }),
    decisions: ["accept", "decline", "cancel"],
  };
  const answer = await scope.permit(proposal, signal);
  signal.throwIfAborted();
  if (answer.decision !== "accept") throw denial(call, answer.reason);
  return true;
}

function denial({ name }: ToolCall, reason: string | undefined): CallFailure {
  return new CallFailure("denied", `permission to run ${name} was denied${reason ? `: ${reason}` : ""}`);
}

function valid(checked: Checked): unknown {
  if (checked.fault === undefined) return checked.value;
  throw new CallFailure("invalid_arguments", `invalid arguments: ${checked.fault}`);
}

function failureOf(error: unknown, stop: Stop): CallResult {
  if (error instanceof CallFailure) return failure(error.code, error.message);
  return stop.aborted ? ABORTED : failure("tool_error", messageOf(error));
}

function endOf(result: CallResult): { status: Item["status"]; output: string } {
  if (!result.ok) return { status: result.code === "denied" ? "declined" : "failed", output: result.message };
  try {
    return { status: "completed", output: splitImages(result.value).output };
  } catch {
    return { status: "completed", output: "" };
  }
}
