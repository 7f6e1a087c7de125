// A thread's turns as the server lists them, and as the host's `history` gives them.

import * as z from "zod";
import type { HistoryItem, HistoryPage, HistoryQuery, HistoryTurn } from "../../conversations/history.js";
import type { ImagePart } from "../../conversations/input.js";
import { defined } from "../../defined.js";
import { AdapterError } from "../../errors.js";
import { ignore } from "../../waiting.js";
import { maybe, reading, text } from "../wire.js";
import { itemShape, phaseOf, toWork, type WireItem } from "./items.js";
import { turnShape } from "./notifications.js";
import { noteIn } from "./outgoing.js";
import { pathOf } from "./queries.js";
import { explainThread } from "./refusals.js";
import type { Server } from "./server.js";
import { linesOf, Unlisted, type UnlistedItem } from "./thread-files/index.js";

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
