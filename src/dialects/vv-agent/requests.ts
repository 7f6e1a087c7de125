import * as z from "zod";
import type { Decision, Proposal } from "../../conversations/requests.js";
import type { Request } from "../../conversations/signals.js";
import { defined } from "../../defined.js";
import type { RequestId } from "../../rpc/connection.js";
import { flawed, text } from "../wire.js";
import type { Caveats } from "./caveats.js";
import type { Trails } from "./trail.js";

const DECISIONS = { accept: "allow", acceptForSession: "allow_session", decline: "deny", cancel: "deny" };

// Read leniently: a request that says little is still declined in due form.
const approvalShape = z
  .object({
    threadId: text,
    turnId: text,
    requestId: text,
    toolCallId: text,
    toolName: text,
    preview: text,
    arguments: z.unknown().optional(),
  })
  .catch({});

/** Reads one request. The server only ever asks for approval. */
export function readRequest(id: RequestId, method: string, params: unknown, trails: Trails, caveats: Caveats): Request {
  if (method !== "approval/request") return flawed(id, params, "unknown", `unknown method ${method}`);
  const { threadId, turnId, requestId, ...call } = approvalShape.parse(params);
  if (threadId && requestId) trails.of(threadId).approvals.set(requestId, id);
  const proposal: Proposal = defined({
    type: "tool",
    name: call.toolName ?? "",
    callId: call.toolCallId ?? "",
    arguments: call.arguments ?? {},
    reason: call.preview,
    decisions: ["accept", "acceptForSession", "decline"],
  });
  const encode = (decision: Decision): unknown => {
    if (decision === "acceptForSession") caveats.acceptedForSession({ threadId, turnId, toolName: call.toolName });
    return { decision: DECISIONS[decision] };
  };
  return { type: "request", id, threadId, turnId, ask: { id, kind: "approval", proposal, encode } };
}
