import * as z from "zod";
import type { Item, Warning } from "../../conversations/events.js";
import type { Ending, Notice } from "../../conversations/signals.js";
import { defined } from "../../defined.js";
import { AdapterError } from "../../errors.js";
import { withBareAddresses } from "../../secrets.js";
import { failureText, type Handler, malformed, maybe, on, progress, text } from "../wire.js";
import { faultShape, toError } from "./faults.js";
import { itemKey, itemShape, phaseOf, toWork, type WireItem } from "./items.js";
import { receiptIn } from "./outgoing.js";

/** What a notification is read with. */
export interface Reading {
  emit(notice: Notice): void;
  warn(message: string): void;
  /** File changes and MCP calls in progress, by `itemKey`: a request to approve one does not say it all. */
  underway: Map<string, Item>;
  /** By thread: that it has a turn, or else the warnings that wait for one. */
  warnings: Map<string, Warning[] | "running">;
  /** Whether the server is known to announce each turn's start, so that a warning can wait for that. */
  announcesTurns: boolean;
  /** By thread, why a hook has blocked a prompt of its running turn. */
  blocked: Map<string, string>;
}

/** A turn, as far as we read it. */
export const turnShape = z.object({ id: text, status: z.string(), error: maybe(faultShape) });

const at = { threadId: z.string(), turnId: text };
const count = z
  .object({
    inputTokens: z.number(),
    outputTokens: z.number(),
    cachedInputTokens: maybe(z.number()),
    cacheWriteInputTokens: maybe(z.number().positive()),
    reasoningOutputTokens: maybe(z.number().positive()),
    totalTokens: maybe(z.number()),
  })
  .transform(({ totalTokens, ...usage }) => ({
    usage: defined(usage),
    size: totalTokens ?? usage.inputTokens + usage.outputTokens,
  }));

const reasoning: Handler<Reading> = on({ ...at, delta: z.string() }, (params, { emit }) =>
  emit(progress(params, { type: "reasoning", delta: params.delta })),
);

const HANDLERS = new Map(
  Object.entries<Handler<Reading>>({
    "turn/started": on({ ...at, turn: z.object({ id: z.string() }) }, ({ threadId, turn }, { emit, warnings }) => {
      const waiting = warnings.get(threadId);
      warnings.set(threadId, "running");
      emit({ type: "started", threadId, turnId: turn.id });
      for (const warning of Array.isArray(waiting) ? waiting : [])
        emit(progress({ threadId }, { type: "warning", ...warning }));
    }),
    "turn/completed": on(
      { ...at, turn: turnShape },
      ({ threadId, turnId, turn }, { emit, underway, warnings, blocked }) => {
        const reason = turn.status === "completed" ? blocked.get(threadId) : undefined;
        warnings.delete(threadId);
        blocked.delete(threadId);
        // An interrupted change never completes.
        for (const key of underway.keys()) if (key.startsWith(itemKey(threadId, ""))) underway.delete(key);
        emit({
          type: "ended",
          threadId,
          turnId: turn.id ?? turnId,
          ending: reason === undefined ? toEnding(turn) : promptBlocked(reason),
        });
      },
    ),
    "hook/completed": on(
      {
        ...at,
        run: maybe(z.object({ eventName: text, status: text, entries: z.array(z.object({ text })).catch([]) })),
      },
      ({ threadId, run }, { blocked }) => {
        if (run?.eventName === "userPromptSubmit" && (run.status === "blocked" || run.status === "stopped"))
          blocked.set(threadId, run.entries.flatMap((entry) => entry.text ?? []).join("\n"));
      },
    ),
    "item/started": on(
      { ...at, item: maybe(itemShape) },
      ({ item, ...where }, reading) => item && readItem(item, false, where, reading),
    ),
    "item/completed": on(
      { ...at, item: maybe(itemShape) },
      ({ item, ...where }, reading) => item && readItem(item, true, where, reading),
    ),
    "item/reasoning/summaryTextDelta": reasoning,
    "item/reasoning/textDelta": reasoning,
    "item/commandExecution/outputDelta": on({ ...at, itemId: text, delta: z.string() }, (params, { emit }) =>
      emit(progress(params, { type: "output", itemId: params.itemId ?? "", delta: params.delta })),
    ),
    "turn/diff/updated": on({ ...at, diff: z.string() }, (params, { emit }) =>
      emit(progress(params, { type: "diff", diff: params.diff })),
    ),
    "turn/plan/updated": on(
      { ...at, explanation: text, plan: z.array(z.object({ step: z.string(), status: z.string() })) },
      (params, { emit }) =>
        emit(progress(params, defined({ type: "plan", explanation: params.explanation, steps: params.plan }))),
    ),
    "thread/tokenUsage/updated": on(
      {
        ...at,
        tokenUsage: z.object({ total: maybe(count), last: maybe(count), modelContextWindow: maybe(z.number()) }),
      },
      ({ threadId, turnId, tokenUsage: { total, last, modelContextWindow } }, { emit }) =>
        emit({
          type: "usage",
          threadId,
          turnId,
          total: total?.usage,
          last: last?.usage,
          contextTokens: last?.size,
          contextWindow: modelContextWindow,
        }),
    ),
    error: on(
      { ...at, error: faultShape, willRetry: maybe(z.boolean()) },
      ({ error: fault, willRetry, ...where }, { emit }) => {
        const error = toError(fault);
        const event = defined({ type: "retry" as const, message: error.message, code: error.code });
        const afterSilence = fault.additionalDetails?.includes("idle timeout");
        if (willRetry) emit({ type: "progress", ...where, event, afterSilence });
        else emit({ type: "quiet", ...where, error });
      },
    ),
    warning: on({ threadId: text, message: z.string() }, ({ threadId, message: said }, reading) => {
      const message = withBareAddresses(said);
      const code = message.startsWith("Failed to save the conversation transcript") ? "historyUnsaved" : undefined;
      if (!threadId) reading.warn(message);
      else if (reading.announcesTurns && !code) warnTurn(threadId, { message }, reading);
      else reading.emit(progress({ threadId }, defined({ type: "warning", message, code })));
    }),
    "mcpServer/startupStatus/updated": on(
      { threadId: text, name: text, status: text, error: failureText },
      ({ threadId, name, status, error }, reading) => {
        if (status !== "failed") return;
        const message = `the MCP server ${name} could not start, so its tools are missing (${error}). Check its entry in \`config\` or config.toml`;
        reading.warn(message);
        if (threadId) warnTurn(threadId, { code: "mcpServerFailed", message }, reading);
      },
    ),
    configWarning: on({ summary: z.string() }, ({ summary }, { warn }) => warn(withBareAddresses(summary))),
    "model/rerouted": on(
      { ...at, fromModel: text, toModel: z.string(), reason: text },
      ({ fromModel, toModel, reason, ...where }, { emit }) => {
        const message = `the model was rerouted from ${fromModel ?? "the chosen one"} to ${toModel}${reason ? ` (${reason})` : ""}`;
        emit({ type: "rerouted", ...where, model: toModel });
        emit(progress(where, { type: "warning", code: "modelRerouted", message }));
      },
    ),
    "thread/started": on(
      { thread: z.object({ id: z.string(), parentThreadId: text, model: text }) },
      ({ thread }, { emit }) => {
        if (thread.parentThreadId)
          emit({ type: "spawned", threadId: thread.parentThreadId, childId: thread.id, model: thread.model });
      },
    ),
    "thread/status/changed": on({ ...at, status: z.object({ type: z.string() }) }, ({ threadId, status }, { emit }) => {
      if (status.type === "idle" || status.type === "systemError") emit({ type: "quiet", threadId });
    }),
    "thread/closed": on(at, ({ threadId }, { emit, warnings }) => {
      warnings.delete(threadId);
      emit({ type: "unloaded", threadId });
    }),
    "serverRequest/resolved": on(
      { ...at, requestId: z.union([z.number(), z.string()]) },
      ({ threadId, requestId }, { emit }) => emit({ type: "withdrawn", threadId, id: requestId }),
    ),
  }),
);

/** Reads one notification. Those we don't know are passed over. */
export function readNotification(method: string, params: unknown, reading: Reading): void {
  // Nearly every message is a delta, so these skip the general path.
  if (method === "item/agentMessage/delta") {
    const { threadId, turnId, itemId, delta } = (params ?? {}) as Record<string, unknown>;
    if (typeof threadId === "string" && typeof delta === "string") {
      return void reading.emit({ type: "text", threadId, turnId: asString(turnId), itemId: asString(itemId), delta });
    }
  } else if (HANDLERS.get(method)?.(params, reading) !== false) return;
  malformed(method, params, reading);
}

/** How a turn that is over ended. A status that we don't know is never taken for success. */
export function toEnding({ status, error }: z.output<typeof turnShape>): Ending {
  if (status === "completed" || status === "interrupted") return { status };
  const unknown =
    status === "failed" ? undefined : { message: `the turn ended with status "${status}"`, codexErrorInfo: status };
  return { status: "failed", error: toError(error ?? unknown) };
}

/** Passes on what an item's start or end means to us. */
export function readItem(
  item: WireItem,
  ended: boolean,
  where: { threadId: string; turnId?: string },
  { emit, underway }: Pick<Reading, "emit" | "underway">,
): void {
  switch (item.type) {
    case "agentMessage": {
      const phase = phaseOf(item);
      if (!ended)
        return void (
          item.id &&
          item.delivery !== "async" &&
          emit({ type: "opening", ...where, itemId: item.id, phase })
        );
      emit({ type: "message", ...where, itemId: item.id, text: item.text, phase: phase ?? "unknown" });
      const questions = item.questions?.map(({ title, options = [] }, index) => ({
        id: `q${index + 1}`,
        question: title,
        secret: false,
        options,
      }));
      return void (questions?.[0] && emit({ type: "asked", ...where, inquiry: { type: "questions", questions } }));
    }
    case "plan":
      return void (ended && emit({ type: "message", ...where, itemId: item.id, text: item.text, phase: "plan" }));
    case "userMessage":
    case "functionCallOutput": {
      const receipt =
        item.type === "userMessage"
          ? item.clientId
          : receiptIn(typeof item.output === "string" ? item.output : (item.output[0]?.text ?? ""));
      return void (ended && emit({ type: "recorded", ...where, receipt }));
    }
    case "hookPrompt":
      return void (ended && emit({ type: "recorded", ...where, receipt: undefined }));
    case "contextCompaction":
      return void emit(progress(where, { type: "compaction", status: ended ? "completed" : "running" }));
    case "dynamicToolCall":
      // The host's own calls are reported as they are dispatched.
      return;
    case "collabAgentToolCall":
    case "subAgentActivity": {
      const spawned = item.type === "subAgentActivity" ? [item.agentThreadId] : item.receiverThreadIds;
      for (const childId of spawned)
        emit({ type: "spawned", threadId: where.threadId, childId, model: item.model || undefined });
    }
  }
  const work = toWork(item, ended);
  if (!work) return;
  if (ended) underway.delete(itemKey(where.threadId, work.id));
  else if (work.type === "fileChange" || work.type === "tool") underway.set(itemKey(where.threadId, work.id), work);
  emit(progress(where, { type: "item", item: work }));
}

/** Gives a warning to a thread's running turn, or else to its next. Many come while the thread is being loaded. */
function warnTurn(threadId: string, warning: Warning, { emit, warnings }: Reading): void {
  const waiting = warnings.get(threadId) ?? [];
  if (waiting === "running") emit(progress({ threadId }, { type: "warning", ...warning }));
  else if (waiting.every(({ message }) => message !== warning.message)) warnings.set(threadId, [...waiting, warning]);
}

/** The server calls such a turn completed. */
function promptBlocked(reason: string): Ending {
  const message = `a UserPromptSubmit hook blocked the input: ${reason || "it gave no reason"}. Change the input, or remove the entry at fault from the key's inbox`;
  return { status: "failed", error: new AdapterError("Server", message, { code: "promptBlocked", retryable: false }) };
}

function asString(value: unknown): string | undefined {
  return typeof value === "string" ? value : undefined;
}
