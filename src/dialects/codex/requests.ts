import { isDeepStrictEqual } from "node:util";
import * as z from "zod";
import type { Item } from "../../conversations/events.js";
import type { ToolAnswer } from "../../conversations/input.js";
import type { Decision, FileChange, UserInputAnswer } from "../../conversations/requests.js";
import type { Ask, Request } from "../../conversations/signals.js";
import { defined } from "../../defined.js";
import { messageOf } from "../../errors.js";
import type { RequestId } from "../../rpc/connection.js";
import { faultsOf, flawed, maybe, text } from "../wire.js";
import { itemKey } from "./items.js";

type Underway = ReadonlyMap<string, Item>;
type Handler = (id: RequestId, method: string, params: unknown, underway: Underway) => Request;

/** The id that the server makes up for a call from one of its cells. */
const CELL_CALL_ID = /^exec-[0-9a-f-]{36}$/;

const DECISIONS: Decision[] = ["accept", "acceptForSession", "decline", "cancel"];
const LEGACY = {
  accept: "approved",
  acceptForSession: "approved_for_session",
  decline: { denied: { rejection: "declined" } },
  cancel: "abort",
};

// Approvals are read leniently: one that says little is still declined in due form.
const at = { threadId: text, turnId: text, conversationId: text, reason: text };
const present = z.unknown().refine((value) => value !== undefined, "missing");
const question = z.object({
  id: z.string(),
  question: z.string(),
  header: text,
  isSecret: maybe(z.boolean()),
  options: maybe(z.array(z.object({ label: z.string() }))),
});

/** What marks an elicitation as the server's own request to call a tool. */
const mcpApproval = z.object({
  codex_approval_kind: z.literal("mcp_tool_call"),
  tool_name: z.string(),
  tool_params: z.unknown().optional(),
  persist: z.unknown().optional(),
});

function on<Shape extends z.ZodRawShape>(
  shape: Shape,
  toAsk: (id: RequestId, params: z.output<z.ZodObject<Shape>>, underway: Underway) => Ask,
): Handler {
  let schema: z.ZodObject<Shape> | undefined;
  return (id, method, params, underway) => {
    schema ??= z.object(shape);
    const parsed = schema.safeParse(params ?? {});
    if (!parsed.success) return flawed(id, params, "malformed", `malformed ${method}: ${faultsOf(parsed.error)}`);
    const { threadId, conversationId, turnId } = parsed.data as Record<string, string | undefined>;
    try {
      const ask = toAsk(id, parsed.data, underway);
      return { type: "request", id, threadId: threadId ?? conversationId, turnId, ask };
    } catch (error) {
      // JSON can be nested more deeply than it can be copied.
      return flawed(id, params, "malformed", `malformed ${method}: ${messageOf(error)}`);
    }
  };
}

const HANDLERS = new Map<string, Handler>(
  Object.entries({
    "item/tool/call": on(
      {
        threadId: z.string(),
        turnId: z.string(),
        callId: z.string(),
        tool: z.string(),
        arguments: present,
        namespace: text,
        supportedResultFormat: text,
      },
      (id, params) => {
        const inCell = params.namespace === undefined && CELL_CALL_ID.test(params.callId);
        return {
          id,
          kind: "call",
          call: { callId: params.callId, name: params.tool, arguments: params.arguments },
          inCell,
          encode: inCell && params.supportedResultFormat === "structuredContent" ? encodeForCell : encodeAnswer,
        };
      },
    ),
    "item/commandExecution/requestApproval": on(
      {
        ...at,
        command: text,
        cwd: text,
        availableDecisions: maybe(z.array(z.unknown())),
        additionalPermissions: maybe(z.record(z.string(), z.unknown())),
        networkApprovalContext: maybe(z.object({ host: z.string(), protocol: text })),
      },
      (id, params) => {
        const { command = "", cwd, reason, availableDecisions = DECISIONS } = params;
        const { additionalPermissions: permissions, networkApprovalContext: network } = params;
        const decisions = DECISIONS.filter(
          (decision) => decision === "decline" || availableDecisions.includes(decision),
        );
        return {
          id,
          kind: "approval",
          proposal: defined({ type: "command", command, cwd, permissions, network, reason, decisions }),
          encode: (decision) => ({ decision }),
        };
      },
    ),
    "item/fileChange/requestApproval": on(
      { ...at, itemId: text, grantRoot: text },
      (id, { threadId = "", itemId = "", grantRoot, reason }, underway) => ({
        id,
        kind: "approval",
        proposal: defined({
          type: "fileChange",
          changes: structuredClone(changesOf(underway.get(itemKey(threadId, itemId)))),
          grantRoot,
          reason,
          decisions: [...DECISIONS],
        }),
        encode: (decision) => ({ decision }),
      }),
    ),
    "item/permissions/requestApproval": on(
      { ...at, permissions: z.record(z.string(), z.unknown()).catch({}) },
      (id, { permissions, reason }) => ({
        id,
        kind: "approval",
        proposal: defined({
          type: "permissions",
          permissions: structuredClone(permissions),
          reason,
          decisions: DECISIONS.slice(0, 3),
        }),
        encode: (decision) => ({
          permissions: decision.startsWith("accept") ? permissions : {},
          scope: decision === "acceptForSession" ? "session" : "turn",
        }),
      }),
    ),
    execCommandApproval: on(
      { ...at, command: z.array(z.string()).catch([]), cwd: text },
      (id, { command, cwd, reason }) => ({
        id,
        kind: "approval",
        proposal: defined({
          type: "command",
          command: command.map(quote).join(" "),
          cwd,
          reason,
          decisions: [...DECISIONS],
        }),
        encode: (decision) => ({ decision: LEGACY[decision] }),
      }),
    ),
    applyPatchApproval: on(
      {
        ...at,
        grantRoot: text,
        fileChanges: z
          .record(z.string(), z.object({ type: text, unified_diff: text, content: text, move_path: text }))
          .catch({}),
      },
      (id, { fileChanges, grantRoot, reason }) => {
        const changes = Object.entries(fileChanges).map(([path, file]) =>
          defined({
            path,
            kind: file.type ?? "update",
            diff: file.unified_diff ?? file.content ?? "",
            movedTo: file.move_path,
          }),
        );
        const proposal = defined({
          type: "fileChange" as const,
          changes,
          grantRoot,
          reason,
          decisions: [...DECISIONS],
        });
        return { id, kind: "approval", proposal, encode: (decision) => ({ decision: LEGACY[decision] }) };
      },
    ),
    "item/tool/requestUserInput": on({ ...at, questions: z.array(question).catch([]) }, (id, params) => {
      const questions = params.questions.map(({ isSecret = false, options = [], ...asked }) =>
        defined({ ...asked, secret: isSecret, options: options.map(({ label }) => label) }),
      );
      const asked = questions.map(({ id }) => id);
      return {
        id,
        kind: "inquiry",
        inquiry: { type: "questions", questions },
        encode: (answer) => encodeAnswers(answer, asked),
      };
    }),
    "mcpServer/elicitation/request": on(
      {
        ...at,
        serverName: text,
        message: text,
        requestedSchema: z.unknown().optional(),
        url: text,
        _meta: maybe(mcpApproval),
      },
      (id, { threadId = "", serverName: server = "", message = "", requestedSchema, url, _meta }, underway) => {
        const inquiry = defined({ type: "elicitation" as const, server, message, schema: requestedSchema, url });
        const encode = (answer: UserInputAnswer): object =>
          answer === "decline" ? { action: "decline", content: null } : { action: "accept", content: answer };
        if (!_meta) return { id, kind: "inquiry", inquiry, encode };
        const call = { name: `mcp__${server}__${_meta.tool_name}`, arguments: _meta.tool_params ?? {} };
        // The server would take `cancel` for a mere no, so ending the turn is left to us.
        const decisions: Decision[] = [_meta.persist].flat().includes("session")
          ? ["accept", "acceptForSession", "decline"]
          : ["accept", "decline"];
        return {
          id,
          kind: "approval",
          proposal: {
            type: "tool",
            server,
            ...call,
            callId: idOf(call, threadId, underway),
            reason: message,
            decisions,
          },
          encode: (decision) => ({
            ...encode(decision.startsWith("accept") ? {} : "decline"),
            ...(decision === "acceptForSession" && { _meta: { persist: "session" } }),
          }),
        };
      },
    ),
  }),
);

/** The requests that we know. */
export const ANSWERED = [...HANDLERS.keys()];

/** Reads one request. Its shape is checked before it is routed. */
export function readRequest(id: RequestId, method: string, params: unknown, underway: Underway): Request {
  if (method === "model/rerouted")
    return flawed(id, params, "misplaced", "model/rerouted is a notification, not a request");
  return (
    HANDLERS.get(method)?.(id, method, params, underway) ?? flawed(id, params, "unknown", `unknown method ${method}`)
  );
}

function changesOf(item: Item | undefined): FileChange[] {
  return item?.type === "fileChange" ? item.changes : [];
}

/** The id of the running call that a request is about, which the request does not name. */
function idOf(call: { name: string; arguments: unknown }, threadId: string, underway: Underway): string {
  const found = [...underway].findLast(
    ([key, item]) =>
      key === itemKey(threadId, item.id) &&
      item.type === "tool" &&
      item.name === call.name &&
      isDeepStrictEqual(item.arguments ?? {}, call.arguments),
  );
  return found?.[1].id ?? "";
}

function encodeAnswer({ success, output, images = [] }: ToolAnswer): unknown {
  return {
    success,
    contentItems: [
      { type: "inputText", text: output },
      ...images.map((imageUrl) => ({ type: "inputImage", imageUrl })),
    ],
  };
}

/** In this form a cell gets a value, and can tell a failure. */
function encodeForCell(answer: ToolAnswer, value?: unknown): unknown {
  if (!answer.success) return { success: false, errorMessage: answer.output };
  return answer.images ? encodeAnswer(answer) : { success: true, structuredContent: value ?? answer.output };
}

function encodeAnswers(answer: UserInputAnswer, asked: string[]): unknown {
  const given = Object.entries(answer === "decline" ? {} : answer).flatMap(([id, value]) => {
    const answers = [value]
      .flat()
      .filter((each) => typeof each !== "object")
      .map(String);
    return asked.includes(id) && answers.length > 0 ? [[id, { answers }]] : [];
  });
  return { answers: Object.fromEntries(given) };
}

function quote(word: string): string {
  return /^[\w./=:@%+-]+$/.test(word) ? word : `'${word.replaceAll("'", `'\\''`)}'`;
}
