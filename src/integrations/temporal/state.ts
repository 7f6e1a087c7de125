// What a key's workflow knows, and hands on when it continues as new.

import type { ApprovalRequest } from "../../index.js";
import type {
  Control,
  Message,
  MessageOptions,
  Outcome,
  Placement,
  Queries,
  Report,
  Signals,
  Verdict,
} from "./messages.js";

/** A workflow's whole state. It is JSON. */
export interface State {
  /** The messages that have not settled. The first is being run. */
  queue: Message[];
  /** How often the first has been tried in vain. */
  attempts: number;
  /** Steers and decisions that no worker has yet. */
  controls: Control[];
  approvals: ApprovalRequest[];
  /** The approvals that are in the store, by id, each with the options of the message that led to it. */
  deferred?: Record<string, MessageOptions>;
  /** The latest outcomes, oldest first. */
  settled: { id: string; outcome: Outcome }[];
  placement?: Placement;
  /** Whether the fleet must be asked again which worker has the key. */
  doubted?: boolean;
}

// Temporal refuses a payload over 2 MB.
const MAX_STATE_BYTES = 1_500_000;
// Temporal ends a workflow whose history passes 50 MB.
const MAX_HISTORY_BYTES = 30_000_000;
const MAX_SETTLED_BYTES = 500_000;
/** How much input may wait behind the message that is running. */
export const MAX_WAITING_BYTES = MAX_STATE_BYTES - MAX_SETTLED_BYTES;
/** How many outcomes a workflow keeps. */
export const MAX_SETTLED = 100;

/** The state of a key that has had no message. */
export function newState(): State {
  return { queue: [], attempts: 0, controls: [], approvals: [], settled: [] };
}

/** What has come of a message so far. */
export function lookUp({ queue, settled }: State, id: string): ReturnType<Queries["outcome"]> {
  if (queue.some((message) => message.id === id)) return "pending";
  return settled.find((each) => each.id === id)?.outcome ?? "unknown";
}

/** Takes a message out of the queue, and keeps its outcome for a while. */
export function settle(state: State, id: string, { open, ...outcome }: Report): void {
  if (state.queue[0]?.id === id) {
    state.attempts = 0;
    keepApprovals(state, (requestId) => open?.includes(requestId) ?? isDeferred(state, requestId));
  }
  state.queue = state.queue.filter((message) => message.id !== id);
  state.settled = [...state.settled, { id, outcome }].slice(-MAX_SETTLED);
  while (state.settled.length > 1 && bytesOf(state.settled) > MAX_SETTLED_BYTES) state.settled.shift();
}

/** Lists a request, if its message is still the one being run. A retry asks again under the same id. */
export function addApproval(state: State, { id, request, deferred, options }: Signals["asked"]): void {
  const [running] = state.queue;
  const decided = state.controls.some((control) => "requestId" in control && control.requestId === request.id);
  if ((running?.id !== id && !options) || decided) return;
  state.approvals = [...state.approvals.filter((other) => other.id !== request.id), request];
  const { input, ...its } = running ?? {};
  if (deferred) state.deferred = { ...state.deferred, [request.id]: options ?? its };
}

/** Forgets all other requests. */
export function keepApprovals(state: State, wanted: (requestId: string) => boolean): void {
  state.approvals = state.approvals.filter(({ id }) => wanted(id));
  state.deferred &&= Object.fromEntries(Object.entries(state.deferred).filter(([id]) => wanted(id)));
}

/** Whether a request outlives its worker. The histories of the first release have some that did not. */
export function isDeferred({ deferred = {} }: State, requestId: string): boolean {
  return Object.hasOwn(deferred, requestId);
}

/**
 * Queues a decision for a worker. The turn that asked may be gone, so a message with the request's id and no input
 * is queued too, whose turn would tell the model.
 */
export function addVerdict(state: State, verdict: Verdict): void {
  const { requestId: id, decision } = verdict;
  const deferred = isDeferred(state, id);
  if (deferred && decision !== "cancel" && lookUp(state, id) === "unknown")
    state.queue.push({ ...state.deferred?.[id], id, input: [] });
  state.controls.push(deferred ? { ...verdict, alone: true } : verdict);
  keepApprovals(state, (other) => other !== id);
}

/** The outcome of a message that was stopped with no turn to show for it. */
export function interrupted(): Outcome {
  const message = "the key was interrupted before this turn gave a result";
  return { failure: { kind: "Interrupted", message, retryable: false } };
}

/** Why the workflow cannot take this much more input, if it cannot. What waits must fit in a new run's argument. */
export function refusalOf({ queue, controls }: State, more: unknown, historyBytes: number): string | undefined {
  if (historyBytes > MAX_HISTORY_BYTES) return "this turn has had all the input that Temporal can hold";
  // The first message has settled by the time that the workflow continues as new.
  const waiting = [...queue.slice(1), ...controls];
  if (waiting.length > 0 && bytesOf([...waiting, more]) > MAX_WAITING_BYTES)
    return `at most ${MAX_WAITING_BYTES} bytes of input may wait on one key`;
}

/** Whether the state is small enough to be a new run's argument. */
export function fitsOnePayload(state: State): boolean {
  return bytesOf(state) <= MAX_STATE_BYTES;
}

function bytesOf(value: unknown): number {
  return new TextEncoder().encode(JSON.stringify(value)).length;
}
