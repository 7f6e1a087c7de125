import type { Adapter, AdapterOptions, TurnEvent } from "../index.js";
import type { Row } from "./task-table.js";

/** What a task was spawned with. It holds no secret. */
export interface Flags {
  folder: string;
  dialect?: AdapterOptions["dialect"];
  model?: string;
  baseUrl?: string;
  config?: AdapterOptions["config"];
  sandbox?: AdapterOptions["sandbox"];
  isolate?: boolean;
  checkpoints?: boolean;
  budget?: AdapterOptions["budget"];
  plan?: boolean;
  /** What the task reviews, in place of sending its prompt. */
  review?: Parameters<Adapter["review"]>[1];
  approvalPolicy?: AdapterOptions["approvalPolicy"];
  /** Who answers requests for approval. */
  approver?: "terminal" | "decline" | "wait";
  failOnDecline?: boolean;
  /** A review fails on a finding with this priority or a lower number. */
  failOn?: number;
  /** A shell command that must pass before the agent may stop. */
  until?: string;
  maxRounds?: number;
  /** Whether the conversation began with this task, as a copy of another. */
  isFork?: boolean;
  deadlineMs?: number;
  /** How long a driver may wait for rate and usage limits to pass. */
  sitOutMs?: number;
  /** The path of a module. */
  tools?: string;
  outputSchema?: Record<string, unknown>;
}

/** How a task ended. */
export type Outcome =
  | { state: "succeeded"; answer: string; output?: unknown }
  | { state: "failed"; error: string; code?: string; answer?: string; output?: unknown }
  | { state: "cancelled" };

/** A whole task. */
export interface Task extends Row {
  flags: Flags;
  outcome: Outcome | undefined;
}

/** Something that happened in a task. */
export type TaskEvent =
  | Exclude<TurnEvent, { type: "done" }>
  | { type: "prompt" | "message"; text: string }
  | { type: "check"; command: string; passed: boolean }
  | { type: "gap" };

/** An event in a task's record. One of a turn says which entry of the conversation's feed it ends with. */
export interface Recorded {
  event: TaskEvent;
  feed?: { id: string; turnId: string };
}
