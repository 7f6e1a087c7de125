// What can be asked of the server without a loaded thread.

import * as z from "zod";
import type { HistoryItem, HistoryPage, HistoryQuery, HistoryTurn } from "../../conversations/history.js";
import type { ImagePart } from "../../conversations/input.js";
import { defined } from "../../defined.js";
import { AdapterError, detailsOf } from "../../errors.js";
import { ignore } from "../../waiting.js";
import type { Account } from "../contract/accounts.js";
import type { Model } from "../contract/client.js";
import { maybe, reading, refused, text } from "../wire.js";
import { itemShape, phaseOf, toWork, type WireItem } from "./items.js";
import { turnShape } from "./notifications.js";
import { noteIn } from "./outgoing.js";
import type { Server } from "./server.js";
import { linesOf, Unlisted, type UnlistedItem } from "./thread-files/index.js";

const NO_SUCH_THREAD =
  /no rollout found|is empty|thread not (found|loaded)|not materialized|invalid (session|thread) id/;

/** How the server refuses a thread whose provider config.toml no longer has. */
export const NO_SUCH_PROVIDER = /Model provider `.*` not found|model provider .* no longer configured/;

const seconds = maybe(z.number().transform((count) => 1000 * count));
/** A page of turns. */
export const turnsShape = z.object({
  data: z.array(
    turnShape.extend({
      items: z.array(maybe(itemShape)).catch([]),
      rootTurnId: text,
      startedAt: seconds,
      completedAt: seconds,
    }),
  ),
  nextCursor: text,
});
const readTurns = reading(turnsShape);
const readItems = reading(z.object({ data: z.array(z.object({ item: maybe(itemShape) })), nextCursor: text }));
const readPath = reading(z.object({ thread: z.object({ path: text }) }));
const model = z.object({
  id: z.string(),
  model: text,
  displayName: text,
  description: text,
  isDefault: maybe(z.boolean()),
  multiAgentVersion: text,
  inputModalities: maybe(z.array(z.string())),
  supportedReasoningEfforts: maybe(z.array(z.object({ reasoningEffort: z.string() }))),
});
const readModels = reading(z.object({ data: z.array(model), nextCursor: text }));
/** Reads the answer to `account/read`. */
export const readAccount = reading(
  z.object({
    account: maybe(z.object({ type: z.string(), email: text, planType: text })),
    requiresOpenaiAuth: maybe(z.boolean()),
  }),
);
const allowance = maybe(
  z.object({ usedPercent: z.number(), windowDurationMins: maybe(z.number()), resetsAt: maybe(z.number()) }),
);
const readLimits = reading(z.object({ rateLimits: z.object({ primary: allowance, secondary: allowance }) }));

/** A page of a thread's turns, as the wire has them. One that is too long for a line is read in pieces. */
export async function listTurns(
  server: Server,
  threadId: string,
  { cursor, limit, order }: HistoryQuery,
  itemsView: "summary" | "full",
): Promise<ReturnType<typeof readTurns>> {
  const query = { threadId, cursor, limit, sortDirection: order === "oldest" ? "asc" : "desc" } as const;
  const whole = await server
    .request("thread/turns/list", { ...query, itemsView }, readTurns)
    .catch(explainThread)
    .catch(unlessTooLong);
  if (whole) return whole;
  const page = await server.request("thread/turns/list", { ...query, itemsView: "notLoaded" }, readTurns);
  for (const turn of page.data) turn.items = await listItems(server, threadId, turn.id);
  return page;
}

async function listItems(
  server: Server,
  threadId: string,
  turnId: string | undefined,
): Promise<(WireItem | undefined)[]> {
  const items: (WireItem | undefined)[] = [];
  let cursor: string | undefined;
  for (let limit = 64; limit > 0; ) {
    const query = { threadId, turnId, cursor, limit, sortDirection: "asc" } as const;
    const page = await server.request("thread/items/list", query, readItems).catch(unlessTooLong);
    if (!page) limit >>= 2;
    else {
      items.push(...page.data.map(({ item }) => item));
      cursor = page.nextCursor;
      if (!cursor || page.data.length === 0) return items;
    }
  }
  // One item is too long by itself, and the server gives no way past it.
  return [...items, { type: "other", id: "", status: "failed", raw: { type: "tooLong" } }];
}

function unlessTooLong(error: unknown): undefined {
  if (!(error instanceof AdapterError && error.kind === "LimitExceeded")) throw error;
}

/** A page of a thread's history. With `readsFile`, it has what the server does not list too. */
export async function history(
  server: Server,
  threadId: string,
  query: HistoryQuery,
  readsFile: boolean,
): Promise<HistoryPage> {
  const { data, nextCursor } = await listTurns(server, threadId, query, "full");
  const unlisted = readsFile && data.length > 0 ? await unlistedIn(server, threadId).catch(ignore) : undefined;
  const turns = data
    .filter((turn) => !isReviewer(turn))
    .map(
      ({ id = "", status, items, startedAt, completedAt }): HistoryTurn => ({
        id,
        ...defined({ startedAt, endedAt: completedAt }),
        status:
          status === "inProgress" ? "running" : status === "completed" || status === "interrupted" ? status : "failed",
        items: merged(
          [
            ...data.filter((turn) => isReviewer(turn) && turn.rootTurnId === id).flatMap((turn) => turn.items),
            ...items,
          ],
          unlisted?.of(id, status !== "inProgress") ?? [],
          status === "inProgress",
        ),
      }),
    );
  // A page must not be empty unless it is the last.
  if (turns.length === 0 && data.length > 0 && nextCursor)
    return history(server, threadId, { ...query, cursor: nextCursor }, readsFile);
  return defined({ turns, nextCursor });
}

async function unlistedIn(server: Server, threadId: string): Promise<Unlisted> {
  const unlisted = new Unlisted();
  for await (const line of linesOf(await pathOf(server, threadId))) unlisted.take(line);
  return unlisted;
}

function merged(listed: (WireItem | undefined)[], unlisted: UnlistedItem[], turnRuns: boolean): HistoryItem[] {
  const left = new Set(unlisted);
  const take = (id: unknown): HistoryItem[] =>
    [...left].flatMap((each) => (each.after === id && left.delete(each) ? each.item : []));
  const items = take(undefined);
  for (const item of listed)
    if (item) items.push(...[toHistoryItem(item, turnRuns) ?? []].flat(), ...take(Object(item).id));
  return [...items, ...Array.from(left, ({ item }) => item)];
}

type ListedTurn = z.output<typeof turnsShape>["data"][number];

/** The server lists a reviewer's work as a turn of its own, just before the review, and never ends that turn. */
function isReviewer({ id, rootTurnId = id, status, completedAt }: ListedTurn): boolean {
  return rootTurnId !== id && status === "interrupted" && completedAt === undefined;
}

/** The ids of a turn and of those after it, oldest first, and the id by which the server knows that turn's start. */
export async function turnsFrom(
  server: Server,
  threadId: string,
  turnId: string,
): Promise<{ ids: string[]; start: string }> {
  const newest: ListedTurn[] = [];
  let index = -1;
  for (let cursor: string | undefined, more = true; more && (index < 0 || index === newest.length - 1); ) {
    const query = { threadId, cursor, limit: 100, sortDirection: "desc", itemsView: "notLoaded" } as const;
    const page = await server.request("thread/turns/list", query, readTurns).catch(explainThread);
    newest.push(...page.data);
    index = newest.findIndex((turn) => turn.id === turnId && !isReviewer(turn));
    cursor = page.nextCursor;
    more = cursor !== undefined && page.data.length > 0;
  }
  const before = newest[index + 1];
  const ids = newest.slice(0, index + 1).flatMap((turn) => (isReviewer(turn) ? [] : (turn.id ?? [])));
  return {
    ids: ids.reverse(),
    start: (before && isReviewer(before) && before.rootTurnId === turnId && before.id) || turnId,
  };
}

/** Where a thread's rollout is. */
export async function pathOf(server: Server, threadId: string): Promise<string> {
  const { thread } = await server.request("thread/read", { threadId }, readPath).catch(explainThread);
  if (thread.path) return thread.path;
  throw new AdapterError("Unsupported", "the server does not say where it keeps the thread's history");
}

const readSkills = reading(
  z.object({ data: z.array(z.object({ skills: z.array(z.object({ path: z.string(), enabled: z.boolean() })) })) }),
);

/** The server passes over a skill that it has not found by itself, so this refuses one. */
export async function checkSkills(server: Server, cwd: string, paths: string[], disabled: string[]): Promise<void> {
  const { data } = await server.request("skills/list", { cwds: [cwd], forceReload: true }, readSkills);
  const known = data.flatMap(({ skills }) => skills.flatMap(({ path, enabled }) => (enabled ? path : [])));
  const unknown = paths.find((path) => !known.includes(path) || disabled.includes(path));
  if (unknown === undefined) return;
  const message = `the server has no skill at ${JSON.stringify(unknown)}. Give the absolute path of a SKILL.md under the key's .agents/skills or, with \`inheritConfig\`, CODEX_HOME/skills`;
  throw new AdapterError("InvalidArgument", message, { code: "inputRefused" });
}

/** The server's models, from all pages. */
export async function catalogueOf(
  server: Server,
  query: { includeHidden?: true; cursor?: string } = {},
): Promise<z.output<typeof model>[]> {
  const { data, nextCursor } = await server.request("model/list", query, readModels);
  return nextCursor && nextCursor !== query.cursor
    ? [...data, ...(await catalogueOf(server, { ...query, cursor: nextCursor }))]
    : data;
}

/** The models on offer. */
export async function models(server: Server): Promise<Model[]> {
  return (await catalogueOf(server)).map((each) =>
    defined({
      id: each.model ?? each.id,
      name: each.displayName,
      description: each.description,
      isDefault: each.isDefault,
      reasoningEfforts: each.supportedReasoningEfforts?.map(({ reasoningEffort }) => reasoningEffort),
    }),
  );
}

/** The login and its rate limits. */
export async function account(server: Server): Promise<Account> {
  const { account, requiresOpenaiAuth = false } = await server.request("account/read", {}, readAccount);
  // Only a ChatGPT login has limits; for any other the request is an error.
  const { primary, secondary } =
    account?.type === "chatgpt"
      ? (await server.request("account/rateLimits/read", undefined, readLimits)).rateLimits
      : {};
  return defined({
    login: account && defined({ type: account.type, email: account.email, plan: account.planType }),
    requiresLogin: requiresOpenaiAuth,
    rateLimits: [primary, secondary]
      .filter((window) => window !== undefined)
      .map(({ usedPercent, windowDurationMins: windowMinutes, resetsAt }) =>
        defined({ usedPercent, windowMinutes, resetsAt: resetsAt ? new Date(resetsAt * 1000) : undefined }),
      ),
  });
}

/** Rethrows the refusal of a request about a thread, with a kind and code that say what stands in the way. */
export function explainThread(error: unknown): never {
  if (refused(error, /already has an active writer/)) {
    const message =
      "another process has this conversation's thread loaded (it already has an active writer). Close it there, or try again later";
    throw new AdapterError("Busy", message, { cause: error, rpcCode: error.rpcCode, code: "threadLocked" });
  }
  if (refused(error, /forked history still references/)) throw forked(error);
  if (refused(error, /required MCP servers failed/)) {
    const message = `${error.message}. Mend that server's entry in \`config\` or config.toml, or take away its \`required\``;
    throw new AdapterError("Server", message, { ...detailsOf(error), code: "mcpServerFailed" });
  }
  if (refused(error, /remote \w+ URLs are not supported|exceeds the maximum length/)) {
    throw new AdapterError("Server", error.message, { ...detailsOf(error), code: "inputRefused" });
  }
  if (refused(error, NO_SUCH_THREAD)) {
    throw new AdapterError("Server", error.message, { ...detailsOf(error), code: "threadMissing" });
  }
  throw error;
}

/** Rethrows any other refusal to load a thread with the ways out. */
export function explainLoad(error: unknown): never {
  if (!refused(error, /was refused/) || error.code || error.retryable) throw error;
  const message = `${error.message.replace(/\.$/, "")}. The conversation is kept: mend what that names and try again, or call closeConversation to start afresh`;
  throw new AdapterError("Server", message, {
    ...detailsOf(error),
    code: NO_SUCH_PROVIDER.test(message) ? "providerMissing" : "resumeRefused",
  });
}

/** The error for deleting a thread that a fork needs. */
export function forked(refusal?: AdapterError): AdapterError {
  const message = "a fork still uses this conversation's history. Delete its forks first";
  return new AdapterError("Server", message, { ...(refusal && detailsOf(refusal)), code: "hasForks" });
}

function toHistoryItem(item: WireItem, turnRuns: boolean): HistoryItem | undefined {
  if (turnRuns && "status" in item && item.status === "inProgress") return toWork(item, false);
  if (item.type === "hookPrompt") return { type: "note", text: item.fragments.map((each) => each.text).join("\n") };
  if (item.type === "functionCallOutput") {
    const note = typeof item.output === "string" ? noteIn(item.output) : undefined;
    return note === undefined ? undefined : { type: "note", text: note };
  }
  if (item.type !== "userMessage" && item.type !== "agentMessage" && item.type !== "plan") return toWork(item, true);
  const message = { type: "message", ...defined({ id: item.id, startedAt: item.startedAtMs }) } as const;
  if (item.type === "plan") return { ...message, role: "assistant", text: item.text, phase: "final" };
  if (item.type === "agentMessage")
    return defined({ ...message, role: "assistant", text: item.text, phase: phaseOf(item) });
  const parts = item.content ?? [];
  const images = parts.flatMap(({ type, url, path }): ImagePart[] => {
    if (type === "image" && url) return [{ type, url }];
    return type === "localImage" && path ? [{ type, path }] : [];
  });
  const said = parts.flatMap((part) => part.text ?? []).join("\n");
  return { ...message, role: "user", text: said, ...(images.length > 0 && { images }) };
}
