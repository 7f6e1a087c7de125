import { randomUUID } from "node:crypto";
import type { Progress } from "../../conversations/events.js";
import type { Notice, Unaddressed } from "../../conversations/signals.js";
import { AdapterError } from "../../errors.js";
import { toCallResult } from "../shared/host-tools.js";
import { BuiltIns } from "./built-ins.js";
import { Calls } from "./calls.js";
import type {
  ContentChunk,
  RequestPermissionRequest,
  RequestPermissionResponse,
  SessionUpdate,
  ToolCallUpdate,
} from "./generated/protocol.js";
import type { AcpParts, Session } from "./session.js";

/** The answer to a request for permission that no turn wants. */
export const CANCELLED: RequestPermissionResponse = { outcome: { outcome: "cancelled" } };

/** Reads what the agent says during one turn as notices, and answers what it asks. */
export class AcpTurn {
  readonly id = randomUUID();
  /** Whether the model has called a tool since this was last reset. */
  madeCalls = false;
  readonly #shared: AcpParts;
  readonly #address: { threadId: string; turnId: string };
  readonly #calls: Calls;
  readonly #builtIns: BuiltIns;
  readonly #stopping = new AbortController();
  /** The message that is being streamed, with the agent's own id for it. */
  #message: { itemId: string; given: ContentChunk["messageId"]; deltas: string[] } | undefined;

  /** `tools` are the names of the host's. */
  constructor(shared: AcpParts, session: Session, threadId: string, tools: string[]) {
    const address = { threadId, turnId: this.id };
    const calls = new Calls(tools);
    this.#shared = shared;
    this.#address = address;
    this.#calls = calls;
    const emit = (event: Progress): void => this.#emit(event);
    this.#builtIns = new BuiltIns({ shared, session, address, calls, signal: this.signal, emit });
  }

  /** Aborts when the turn is being stopped, or is over. */
  get signal(): AbortSignal {
    return this.#stopping.signal;
  }

  /** The latest chunk of the message that is being streamed. */
  get lastChunk(): string | undefined {
    return this.#message?.deltas.at(-1);
  }

  stop(): void {
    this.#stopping.abort();
  }

  /** Cuts off what is still open. */
  close(): Promise<void> {
    this.stop();
    return this.#builtIns.close();
  }

  tell(notice: Unaddressed): void {
    this.#shared.surroundings.receive({ ...notice, ...this.#address } as Notice);
  }

  /** The message under way is whole. The protocol never says so, but anything else that the model does shows it. */
  endMessage(): void {
    const message = this.#message;
    this.#message = undefined;
    if (message)
      this.tell({ type: "message", itemId: message.itemId, text: message.deltas.join(""), phase: "unknown" });
  }

  take(update: SessionUpdate): void {
    switch (update.sessionUpdate) {
      case "agent_message_chunk":
        return void (update.content.type === "text" && this.#say(update.content.text, update.messageId));
      case "agent_thought_chunk":
        if (update.content.type !== "text") return;
        // Gemini CLI gives each thought a title in bold, even an empty one. It marks a response that it drops with `retry`.
        if (!update._meta?.retry)
          return void this.#emit({ type: "reasoning", delta: update.content.text.replace(/^\*{4}\n/, "") });
        this.#message = undefined;
        return void this.#emit({ type: "retry", message: "the model's response broke off" });
      case "tool_call":
      case "tool_call_update": {
        const announces = update.sessionUpdate === "tool_call";
        if (announces) this.endMessage();
        this.madeCalls = true;
        const use = this.#calls.take(update, announces);
        return void (use.tool === undefined && this.#builtIns.follow(use));
      }
      case "plan": {
        const steps = update.entries.map(({ content: step, status }) => ({ step, status: status.replace("_p", "P") }));
        return void this.#emit({ type: "plan", steps });
      }
      case "usage_update":
        return void this.tell({ type: "usage", contextTokens: update.used, contextWindow: update.size });
    }
  }

  /** Answers a request for permission. A host tool always has it, as its call is ruled on when it comes. */
  async permission({ toolCall, options }: RequestPermissionRequest): Promise<RequestPermissionResponse> {
    if (this.signal.aborted) return CANCELLED;
    this.endMessage();
    const isAllowed = this.#builtIns.mayLeaveFolder(toolCall) ?? (await this.#allows(toolCall));
    // A standing permission would keep the agent from asking again, and some write it to the user's settings.
    const option = options.find(({ kind }) => kind === (isAllowed ? "allow_once" : "reject_once"));
    return option && !this.signal.aborted ? { outcome: { outcome: "selected", optionId: option.optionId } } : CANCELLED;
  }

  /** Runs a call of a host tool that has come over MCP. One that has no id of the model's does not run. */
  async call(name: string, given: unknown, signal: AbortSignal): Promise<object> {
    const { surroundings, requests } = this.#shared;
    const use = await this.#calls.claim(name, given, surroundings.bounds.graceMs);
    if (use && !signal.aborted)
      return new Promise((respond) =>
        requests.call(this.#address, { callId: use.id, name, arguments: given }, respond, signal),
      );
    const message = `the agent called ${JSON.stringify(name)} without telling of a new call, so it may be a repeat. It was not run`;
    if (!use && !this.signal.aborted)
      surroundings.lost(new AdapterError("Protocol", message), this.#address.threadId, "");
    return toCallResult({ success: false, output: message });
  }

  async #allows(toolCall: ToolCallUpdate): Promise<boolean> {
    const use = this.#calls.take(toolCall, false);
    return use.tool !== undefined || this.#builtIns.allows(use).catch(() => false);
  }

  #say(delta: string, given: ContentChunk["messageId"]): void {
    if (typeof delta !== "string") throw new Error("a message's chunk has no text");
    if (this.#message?.given !== given) this.endMessage();
    if (!this.#message) {
      this.#message = { itemId: randomUUID(), given, deltas: [] };
      this.tell({ type: "opening", itemId: this.#message.itemId, phase: undefined });
    }
    this.#message.deltas.push(delta);
    this.tell({ type: "text", itemId: this.#message.itemId, delta });
  }

  #emit(event: Progress): void {
    this.tell({ type: "progress", event });
  }
}
