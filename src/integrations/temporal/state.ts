// What a key's workflow knows, and hands on when it continues as new.

import type { ApprovalRequest } from "../../index.js";
import type { Control, Message, Outcome, Placement, Queries } from "./messages.js";

/** A workflow's whole state. It is JSON. */
export interface State {
  /** The messages that have not settled. The first is being run. */
  queue: Message[];
  /** How often the first has been tried in vain. */
  attempts: number;
  /** Steers and decisions that no worker has yet. */
  controls: Control[];
  approvals: ApprovalRequest[];
  /** The latest outcomes, oldest first. */
  settled: { id: string; outcome: Outcome }[];
  placement?: Placement;
  /** Whether the fleet must be asked again which worker has the key. */
  doubted?: boolean;
}

// Temporal refuses a payload over 2 MB.
const MAX_STATE_BYTES = 1_500_000;
const MAX_SETTLED_BYTES = 500_000;
const MAX_SETTLED = 100;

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
export function settle(state: State, id: string, outcome: Outcome): void {
  if (state.queue[0]?.id === id) Object.assign(state, { attempts: 0, approvals: [] });
  state.queue = state.queue.filter((message) => message.id !== id);
  state.settled = [...state.settled, { id, outcome }].slice(-MAX_SETTLED);
  while (state.settled.length > 1 && bytesOf(state.settled) > MAX_SETTLED_BYTES) state.settled.shift();
}

/** The outcome of a message that was stopped with no turn to show for it. */
export function interrupted(): Outcome {
  const message = "the key was interrupted before this turn gave a result";
  return { failure: { kind: "Interrupted", message, retryable: false } };
}

/** Whether the state is small enough to be a new run's argument. */
export function fitsOnePayload(state: State): boolean {
  return bytesOf(state) <= MAX_STATE_BYTES;
}

function bytesOf(value: unknown): number {
  return new TextEncoder().encode(JSON.stringify(value)).length;
}
