import { randomUUID } from "node:crypto";
import type { FakePeer } from "./fake-peer.js";

/** What a turn reports as spent. Null is a count that the provider did not give. */
export interface FakeVvUsage {
  inputTokens: number | null;
  outputTokens: number | null;
  cachedInputTokens?: number | null;
}

/** The server's side of one vv-agent turn. Once the turn has ended, its methods send nothing. */
export interface FakeVvTurn {
  readonly threadId: string;
  readonly turnId: string;
  /** The text parts of the turn's input. */
  readonly input: string[];
  /** Sends one text delta per argument. */
  text(...deltas: string[]): void;
  /** Waits for a slow model. As on the real server, an interrupt ends the turn only once `response` has come. */
  awaitModel(response: Promise<unknown>): Promise<void>;
  /** Runs one of the agent's own tools, after asking for approval if told to. False if it was not allowed. */
  runTool(name: string, input?: object, options?: { approval?: boolean }): Promise<boolean>;
  /** Completes the turn. By default its answer is the streamed text, for 10 tokens in and 5 out. */
  complete(finalOutput?: string, usage?: FakeVvUsage): void;
  /** Ends the turn with a question for the user. */
  ask(question: string): void;
  fail(error: string): void;
  /** Ends the turn as an interrupt does. */
  cancel(reason?: string): void;
}

/** How a turn ended, as the server spells it. */
export type VvResult = { status: string; runId?: string; [member: string]: unknown };

/** A turn as the fake holds it. `interrupt` calls `reply` with whether this is the turn's first. */
export type StagedVvTurn = FakeVvTurn & { interrupt(reason: string, reply: (cancelled: boolean) => void): void };

/** What a turn is played on, and whom it reports to. */
interface Stage {
  peer: FakePeer;
  spelling: "camelCase" | "snake_case";
  record(item: object): void;
  ended(result: VvResult): void;
}

const USUAL = { inputTokens: 10, outputTokens: 5, cachedInputTokens: 0 };

/** Announces a turn, and returns the means to play it. */
export function beginVvTurn(stage: Stage, threadId: string, turnId: string, input: string[]): StagedVvTurn {
  const { peer } = stage;
  const at = { threadId, turnId };
  let over = false;
  let streamed = "";
  let calls = 0;
  let awaitsModel = false;
  let interruptedFor: string | undefined;
  let openApproval: string | undefined;

  const notify = (method: string, params: object): void => void (over || peer.notify(method, params));
  function event(method: string, type: string, status: string, payload: object, more?: object): object {
    const now = Date.now() / 1000;
    const item = { itemId: `item_evt_${randomUUID()}`, ...at, type, status, payload, createdAt: now, updatedAt: now };
    if (!over) stage.record(item);
    notify(method, { ...item, ...more });
    return item;
  }
  function end(status: string, completionReason: string, members: object, usage: FakeVvUsage = USUAL): void {
    const tokenUsage = spell(usage, stage.spelling);
    announce({ runId: `run_${randomUUID()}`, status, tokenUsage, completionReason, ...members });
  }
  function cancel(reason = "cancelled"): void {
    end("failed", "cancelled", { ...(streamed && { partialOutput: streamed }), finalOutput: reason, error: reason });
  }
  function announce(result: VvResult): void {
    if (over) return;
    notify("thread/status/changed", { threadId, status: "idle" });
    notify("turn/completed", { ...at, ...result });
    over = true;
    stage.ended(result);
  }
  async function approve(call: object, name: string, given: object): Promise<boolean> {
    const requestId = `approval_${randomUUID()}`;
    const message = `Approval required for tool ${name}.`;
    const params = { requestId, ...at, ...call, preview: message, arguments: given };
    const answer = peer.request("approval/request", params, requestId);
    event("item/started", "approval", "started", { requestId, ...call, message, arguments: given });
    notify("approval/requested", params);
    openApproval = requestId;
    const said = ((await answer).result as { decision?: string } | undefined)?.decision;
    openApproval = undefined;
    if (over) return false;
    const approved = said === "allow" || said === "allow_session";
    const decision = approved ? said : "deny";
    const metadata = { server_request_id: requestId };
    const payload = { requestId, ...call, action: decision, approved, reason: "", decisionMetadata: metadata };
    event("item/completed", "approval", "completed", payload);
    notify("approval/resolved", { requestId, ...at, decision, metadata });
    return approved;
  }

  notify("thread/status/changed", { threadId, status: "running" });
  notify("turn/started", at);
  event("item/completed", "userMessage", "completed", { text: input.filter(Boolean).join("\n") });
  return {
    ...at,
    input,
    text(...deltas) {
      for (const delta of deltas) event("item/agentMessage/delta", "agentMessage", "inProgress", { delta }, { delta });
      streamed += deltas.join("");
    },
    async awaitModel(response) {
      awaitsModel = true;
      await response;
      awaitsModel = false;
      if (interruptedFor !== undefined) cancel(interruptedFor);
    },
    async runTool(toolName, given = {}, { approval = false } = {}) {
      const call = { toolName, toolCallId: `call_${++calls}` };
      if (over) return false;
      if (approval && !(await approve(call, toolName, given))) {
        event("item/completed", "toolCall", "failed", { ...call, status: "error" });
        return false;
      }
      notify("item/toolCall/delta", { ...event("item/started", "toolCall", "started", call), delta: given });
      event("item/completed", "toolCall", "completed", { ...call, status: "success" });
      return !over;
    },
    complete(finalOutput = streamed, usage) {
      event("item/completed", "agentMessage", "completed", { text: finalOutput });
      end("completed", "tool_finish", { finalOutput }, usage);
    },
    ask(question) {
      event("item/completed", "agentMessage", "completed", { text: question });
      end("interrupted", "wait_user", { finalOutput: question });
    },
    fail(error) {
      event("item/completed", "error", "completed", { message: error });
      notify("error/warning", { message: error, code: "run_failed" });
      const unknown = stage.spelling === "camelCase" ? null : 0;
      end("failed", "failed", { finalOutput: error, error }, { inputTokens: unknown, outputTokens: unknown });
    },
    cancel,
    interrupt(reason, reply) {
      if (interruptedFor !== undefined) return reply(false);
      interruptedFor = reason;
      if (openApproval) notify("approval/resolved", { requestId: openApproval, ...at, decision: "timeout" });
      reply(true);
      if (!openApproval) return void (awaitsModel || cancel(reason));
      // The real server's run throws here, and so has no result: only the reason tells this from a failure.
      notify("error/warning", { message: reason, code: "event_stream" });
      announce({ status: "failed", completionReason: "failed", error: reason });
    },
  };
}

function spell({ inputTokens, outputTokens, cachedInputTokens = null }: FakeVvUsage, spelling: Stage["spelling"]) {
  const status = cachedInputTokens === null ? "accounting_missing" : "provider_reported";
  return spelling === "camelCase"
    ? { inputTokens, outputTokens, cacheUsage: { status, readInputTokens: cachedInputTokens } }
    : {
        input_tokens: inputTokens,
        output_tokens: outputTokens,
        cache_usage: { status, read_tokens: cachedInputTokens },
      };
}
