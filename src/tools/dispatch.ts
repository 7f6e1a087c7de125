// The path of every call of a host tool, direct or nested: validate → pass the gate → execute → answer.

import type { Call } from "../conversations/actions.js";
import type { Artifact, Item, Progress, ToolCall, TurnResult } from "../conversations/events.js";
import type { Input, ToolAnswer } from "../conversations/input.js";
import type { Proposal, Verdict } from "../conversations/requests.js";
import { messageOf } from "../errors.js";
import { unlessAborted } from "../waiting.js";
import { ASYNC_TOOL_ACKNOWLEDGEMENT, CallFailure, type CallResult, failure, outputOf, toText } from "./results.js";
import type { Checked } from "./schema.js";
import type { Stop } from "./stop.js";
import type { RunOptions, ToolContext } from "./tool.js";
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

/** How to screen one action. */
export interface Screening {
  /** The call with the arguments that the host has given it instead. It throws if they do not fit. */
  revise(args: unknown): Call | Promise<Call>;
  /** What must be approved before the call runs, if anything. */
  proposal(call: Call): Proposal | undefined;
}

/** An action that has been journalled as started. */
export interface Begun {
  /** Resolves once that is durable. It rejects if the journal cannot be written, and then the turn has failed. */
  written: Promise<void>;
  /** Journals the action's end and tells the host. It rejects likewise. */
  finish(result: CallResult, artifacts: Artifact[]): Promise<void>;
  /** Runs the call as a job that outlives the turn, and finishes it when its end comes. */
  detach(
    run: (stop: Stop) => Promise<CallResult>,
    job: { artifacts: Artifact[]; wake: boolean; fromCell: boolean },
  ): void;
}

/** What every action passes before it runs: the host's hook, any approval, and the journal. */
export interface Gate {
  /** Whether a call that needs no approval must be screened all the same. */
  readonly seesEveryCall: boolean;
  screen(call: Call, signal: AbortSignal, how: Screening): Promise<{ call: Call } | { declined: string | undefined }>;
  approve(proposal: Proposal, signal: AbortSignal): Promise<Verdict>;
  begin(call: Call, more: { turnId?: string; parentId?: string; background?: boolean }): Begun;
}

/** What a call needs from its turn. */
export interface Scope {
  key: string;
  context: unknown;
  gate: Gate;
  emit(event: Progress): void;
  /** Wraps the running of a call. */
  around(invocation: Invocation, work: () => Promise<CallResult>): Promise<CallResult>;
  /** Runs a turn on another key, on behalf of this one. */
  run(key: string, input: Input, options: RunOptions & { signal: AbortSignal }): Promise<TurnResult<unknown>>;
  /** Counts the call against the turn's budget, which may stop the turn. */
  count(): void;
  /** Shows the host a `toolCall`, in its place among the events but not before `written`, and awaits the answer. */
  handOver(invocation: Invocation, written: Promise<void>): Promise<ToolAnswer | undefined>;
}

const ABORTED = failure("aborted", "the call was stopped");

/** Takes a call to its result. It rejects only if the journal cannot be written. */
export async function dispatch(tool: ReadyTool, given: Invocation, scope: Scope): Promise<CallResult> {
  const { definition, validate } = tool;
  const { stop, parent } = given;
  const { gate } = scope;
  let invocation = given;
  let args = given.call.arguments;
  scope.count();
  try {
    const checked = validate?.(args);
    if (checked) args = valid(checked instanceof Promise ? await checked : checked);
    if (definition.needsApproval || gate.seesEveryCall) {
      const screened = await gate.screen(toCall(given.call), stop.signal, {
        async revise(changed) {
          invocation = { ...given, call: { ...given.call, arguments: changed } };
          args = validate ? valid(await validate(changed)) : changed;
          return toCall(invocation.call);
        },
        proposal: () => (definition.needsApproval ? proposalOf(invocation.call) : undefined),
      });
      if ("declined" in screened && !stop.aborted) throw denial(given.call, screened.declined);
    }
  } catch (error) {
    return failureOf(error, stop);
  }
  if (stop.aborted) return ABORTED;

  const { call } = invocation;
  const entry = gate.begin(toCall(call), { parentId: parent?.callId, background: definition.background });
  if (!definition.execute) {
    const result = await scope.around(invocation, async () => {
      const answer = await scope.handOver(invocation, entry.written);
      if (!answer) return ABORTED;
      return answer.success ? { ok: true, value: answer.output } : failure("tool_error", answer.output);
    });
    await entry.written;
    await entry.finish(result, []);
    return result;
  }

  await entry.written;
  const artifacts: Artifact[] = [];
  const itemOf = (status: Item["status"]): Item & { type: "tool" } => {
    const item = { type: "tool" as const, id: call.callId, status, name: call.name, arguments: call.arguments };
    return parent ? { ...item, parentId: parent.callId } : item;
  };
  const run = async (own: Stop): Promise<CallResult> => {
    const result = await scope.around(invocation, () =>
      execute(tool, args, { call, stop: own, parent }, artifacts, scope),
    );
    const item = itemOf(result.ok ? "completed" : result.code === "denied" ? "declined" : "failed");
    item.output = outputOf(result);
    if (artifacts.length > 0) item.artifacts = artifacts;
    scope.emit({ type: "item", item });
    return result;
  };
  scope.emit({ type: "item", item: itemOf("running") });
  if (definition.background && !stop.aborted) {
    entry.detach(run, { artifacts, wake: definition.wake === true, fromCell: !!(parent || given.inCell) });
    return { ok: true, value: ASYNC_TOOL_ACKNOWLEDGEMENT };
  }
  const result = await run(stop);
  await entry.finish(result, artifacts);
  return result;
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
    run: (key, input, options) => scope.run(key, input, { ...options, signal: context.signal }) as never,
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

async function permit(call: ToolCall, reason: string | undefined, signal: AbortSignal, { gate }: Scope): Promise<true> {
  const answer = await gate.approve(proposalOf(call, reason), signal);
  signal.throwIfAborted();
  if (answer.decision !== "accept") throw denial(call, answer.reason);
  return true;
}

function proposalOf(call: ToolCall, reason?: string): Proposal {
  return { type: "tool", ...call, ...(reason && { reason }), decisions: ["accept", "decline", "cancel"] };
}

function toCall({ callId, name, arguments: args }: ToolCall): Call {
  return { id: callId, type: "tool", name, arguments: args };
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
