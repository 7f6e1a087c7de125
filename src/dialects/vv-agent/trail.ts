import * as z from "zod";
import type { Item } from "../../conversations/events.js";
import type { Parts } from "../../conversations/input.js";
import { defined } from "../../defined.js";
import type { RequestId } from "../../rpc/connection.js";
import { maybe, text } from "../wire.js";

/** One event of a turn. The server calls it an item, but each has an `itemId` of its own. */
export const eventShape = z.object({
  itemId: text,
  type: text,
  status: text,
  payload: z
    .object({
      text,
      delta: text,
      toolCallId: text,
      toolName: text,
      status: text,
      errorCode: text,
      approved: maybe(z.boolean()),
      arguments: z.unknown().optional(),
    })
    .catch({}),
});

/** An event, as far as we read it. */
export type WireEvent = z.output<typeof eventShape>;

type Call = { name?: string; arguments?: unknown; declined?: boolean; startedAs?: string };

/** What a turn's later messages rely on and do not repeat. */
export class Trail {
  /** The id of each open `approval/request`, by the `requestId` that its resolution quotes. */
  readonly approvals = new Map<string, RequestId>();
  /** The receipts of the steers that the server has queued. */
  readonly steers: string[] = [];
  lastMessage: string | undefined;
  readonly #calls = new Map<string, Call>();
  #unrecorded: { text: string; receipt: string | undefined }[] = [];

  /** Notes input that is about to be sent, and returns the way to take that back. */
  expect(input: Parts, receipt: string | undefined): () => void {
    const entry = { text: input.filter((part) => part !== "").join("\n"), receipt };
    this.#unrecorded.push(entry);
    return () => {
      this.#unrecorded = this.#unrecorded.filter((other) => other !== entry);
    };
  }

  /** The receipt of the oldest input with this text. The server also echoes follow-ups, which have none. */
  recorded(text: string | undefined): string | undefined {
    const index = this.#unrecorded.findIndex((entry) => text === undefined || entry.text === text);
    return index < 0 ? undefined : this.#unrecorded.splice(index, 1)[0]?.receipt;
  }

  /** Takes the arguments of a call, which is named by its own id or by the event that started it. */
  noteArguments({ itemId, payload }: WireEvent, given: unknown): void {
    const call = payload.toolCallId
      ? this.#call(payload.toolCallId)
      : [...this.#calls.values()].find(({ startedAs }) => startedAs === itemId);
    if (call) call.arguments = given;
  }

  /** Takes an event, and gives the state of the tool call that it starts or ends. */
  follow({ itemId, type, status, payload }: WireEvent, ended: boolean): Item | undefined {
    const id = payload.toolCallId ?? itemId;
    if (id === undefined || (type !== "toolCall" && type !== "approval")) return undefined;
    const call = this.#call(id);
    call.name ??= payload.toolName;
    call.arguments ??= payload.arguments;
    call.declined ||= payload.approved === false || payload.errorCode === "tool_approval_denied";
    if (type === "approval") return undefined;
    if (ended) this.#calls.delete(id);
    else call.startedAs = itemId;
    const outcome = call.declined
      ? "declined"
      : status === "failed" || payload.status === "error"
        ? "failed"
        : "completed";
    const name = call.name ?? "";
    return defined({ type: "tool", id, status: ended ? outcome : "running", name, arguments: call.arguments });
  }

  #call(id: string): Call {
    const call = this.#calls.get(id) ?? {};
    this.#calls.set(id, call);
    return call;
  }
}

/** The trail of the running turn on each of a child's threads. */
export class Trails {
  readonly #byThread = new Map<string, Trail>();
  /** The text of the steers, by thread and turn. The server's own history lacks them. */
  readonly #steered = new Map<string, string[]>();

  /** The server has queued a steer. */
  noteSteer(threadId: string, turnId: string, input: Parts, receipt: string): void {
    this.of(threadId).steers.push(receipt);
    this.#steered.set(`${threadId} ${turnId}`, [...this.steersIn(threadId, turnId), input.join("\n")]);
  }

  steersIn(threadId: string, turnId: string): string[] {
    return this.#steered.get(`${threadId} ${turnId}`) ?? [];
  }

  of(threadId: string): Trail {
    const trail = this.#byThread.get(threadId) ?? new Trail();
    this.#byThread.set(threadId, trail);
    return trail;
  }

  drop(threadId: string): void {
    this.#byThread.delete(threadId);
  }
}
