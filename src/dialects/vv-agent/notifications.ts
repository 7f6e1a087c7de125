import * as z from "zod";
import type { Notice } from "../../conversations/signals.js";
import { type Handler, malformed, maybe, on, progress, text } from "../wire.js";
import type { Caveats } from "./caveats.js";
import { INTERRUPT_REASON, resultShape, toEnding, usageShape } from "./ending.js";
import { eventShape, type Trails, type WireEvent } from "./trail.js";

interface Reading {
  emit(notice: Notice): void;
  warn(message: string): void;
  trails: Trails;
  caveats: Caveats;
}

const at = { threadId: z.string(), turnId: text };
const event = { ...at, ...eventShape.shape };

const HANDLERS = new Map(
  Object.entries<Handler<Reading>>({
    "turn/started": on({ ...at, turnId: z.string() }, (where, { emit, caveats }) => {
      emit({ type: "started", ...where });
      for (const warning of caveats.turnStarted(where.threadId)) emit(progress(where, warning));
    }),
    // Each delta has a new item id, which would make it a message of its own.
    "item/agentMessage/delta": on({ ...at, delta: z.string() }, (params, { emit, trails }) => {
      trails.of(params.threadId).lastMessage = undefined;
      emit({ type: "text", ...params });
    }),
    "item/started": on(event, (params, reading) => readEvent(params, false, reading)),
    "item/completed": on(event, (params, reading) => readEvent(params, true, reading)),
    "item/toolCall/delta": on({ ...event, threadId: text, delta: z.unknown() }, (params, { trails }) => {
      // While the model is still writing a call, the delta only says how far it has got.
      if (params.threadId && params.status !== "inProgress")
        trails.of(params.threadId).noteArguments(params, params.delta);
    }),
    "approval/requested": on({ ...at, toolName: text }, (approval, { emit, caveats }) => {
      for (const warning of caveats.approvalRequested(approval)) emit(progress(approval, warning));
    }),
    "approval/resolved": on({ ...at, requestId: z.string() }, ({ threadId, requestId }, { emit, trails }) => {
      const { approvals } = trails.of(threadId);
      const id = approvals.get(requestId);
      approvals.delete(requestId);
      if (id !== undefined) emit({ type: "withdrawn", threadId, id });
    }),
    "turn/completed": on(
      { ...at, ...resultShape.shape, status: z.string(), tokenUsage: maybe(usageShape) },
      ({ threadId, turnId, tokenUsage, ...turn }, { emit, trails }) => {
        // A steer is never echoed. One that this turn did not read is kept for the next, so it must not be sent again.
        for (const receipt of trails.of(threadId).steers) emit({ type: "recorded", threadId, turnId, receipt });
        trails.drop(threadId);
        // The count is the sum of the turn's model calls, so it says nothing of the context's size.
        if (tokenUsage) emit({ type: "usage", threadId, turnId, last: tokenUsage });
        emit({ type: "ended", threadId, turnId, ending: toEnding(turn) });
      },
    ),
    "error/warning": on({ message: z.string() }, ({ message }, { warn }) => {
      if (message !== INTERRUPT_REASON) warn(message);
    }),
    "thread/status/changed": on({ ...at, status: z.string() }, ({ threadId, status }, { emit }) => {
      if (status === "idle") emit({ type: "quiet", threadId });
    }),
    "thread/closed": on(at, ({ threadId }, { emit, trails }) => {
      trails.drop(threadId);
      emit({ type: "unloaded", threadId });
    }),
  }),
);

/** Reads one notification. Those we don't know are passed over. */
export function readNotification(method: string, params: unknown, reading: Reading): void {
  if (HANDLERS.get(method)?.(params, reading) === false) malformed(method, params, reading);
}

function readEvent(
  { threadId, turnId, ...event }: WireEvent & { threadId: string; turnId?: string },
  ended: boolean,
  { emit, trails }: Reading,
): void {
  const trail = trails.of(threadId);
  const { text } = event.payload;
  const item = trail.follow(event, ended);
  if (item) emit(progress({ threadId, turnId }, { type: "item", item }));
  if (!ended) return;
  if (event.type === "userMessage") emit({ type: "recorded", threadId, turnId, receipt: trail.recorded(text) });
  // The run's end repeats the model's last message.
  if (event.type === "agentMessage" && text !== undefined && text !== trail.lastMessage) {
    trail.lastMessage = text;
    emit({ type: "message", threadId, turnId, text, phase: "unknown" });
  }
}
