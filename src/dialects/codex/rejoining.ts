// A turn runs on when its client goes. A resume sends its open requests again, and its answer has the rest.

import { setTimeout as sleep } from "node:timers/promises";
import * as z from "zod";
import type { Item } from "../../conversations/events.js";
import type { Notice } from "../../conversations/signals.js";
import type { Requester } from "../../rpc/connection.js";
import type { Rejoined, TurnQuery } from "../contract/thread.js";
import { maybe, reading } from "../wire.js";
import { turnsShape } from "./history.js";
import { readItem, toEnding } from "./notifications.js";
import { pathOf } from "./queries.js";
import { explainThread } from "./refusals.js";
import type { Reviews } from "./reviews.js";
import type { Params, Server } from "./server.js";
import type { Counted, TurnFile } from "./thread-files/index.js";

/** How to make up for the notifications that came while we were not connected. */
export interface Missed {
  /** Sees each notice that stands for one. */
  observe(notice: Notice): void;
  usageIn(file: TurnFile, through: Requester): Promise<Counted[]>;
}

const readStatus = reading(z.object({ thread: z.object({ status: maybe(z.object({ type: z.string() })) }) }));
const readPage = reading(z.object({ initialTurnsPage: turnsShape }));
const readIsActive = (result: unknown): boolean => readStatus(result).thread.status?.type === "active";

/** The pauses before a turn that seems lost is looked for again. */
const SECOND_LOOKS_MS = [100, 400];

/** Resumes a thread, and tells what the sought turn has done. */
export async function rejoin(...search: Parameters<typeof lookFor>): Promise<Rejoined> {
  // For a moment at its start and at its end, a living server lists a turn just as one that it has lost.
  for (const ms of SECOND_LOOKS_MS) {
    const found = await lookFor(...search);
    if (found !== "lost") return found;
    await sleep(ms);
  }
  return lookFor(...search);
}

async function lookFor(
  server: Requester,
  params: Params<"thread/resume">,
  { turnId: known, receipts }: TurnQuery,
  { underway, reviews, missed }: { underway: Map<string, Item>; reviews: Reviews; missed: Missed },
): Promise<Rejoined> {
  const { threadId } = params;
  // Unlike the list of turns, this page also has the items that are still under way.
  const initialTurnsPage = { limit: 3, sortDirection: "desc", itemsView: "full" } as const;
  const [isActive, { data }] = await server
    .request(
      "thread/resume",
      { ...params, initialTurnsPage },
      (result) => [readIsActive(result), readPage(result).initialTurnsPage] as const,
    )
    .catch(explainThread);
  const turn = data.find(({ id, status, items }) => {
    if (known !== undefined) return id === known;
    const said = items.find((item) => item?.type === "userMessage");
    return said ? receipts.includes(said.clientId ?? "") : status === "inProgress";
  });
  if (!turn?.id) return known === undefined ? "absent" : "lost";
  // The server lists a turn that it did not live to end as interrupted.
  if (turn.status === "interrupted" && turn.completedAt === undefined) return "lost";

  // The usage of a thread at rest comes just behind the answer, and should not come after the turn's end.
  if (!isActive) await server.request("thread/read", { threadId });
  const where = { threadId, turnId: turn.id };
  const notices: Notice[] = [];
  const sink = { emit: (notice: Notice) => void notices.push(notice), underway };
  for (const item of turn.items) {
    if (!item) continue;
    if (item.type === "enteredReviewMode" && turn.status === "inProgress") reviews.begin(threadId, turn.id);
    readItem(item, false, where, sink);
    if (!("status" in item && item.status === "inProgress")) readItem(item, true, where, sink);
  }
  const children = new Set(notices.flatMap((notice) => (notice.type === "spawned" ? notice.childId : [])));
  const [own = [], ...others] = await Promise.all(
    [threadId, ...children].map((id) => usageOf(server, missed, id, where.turnId)),
  );
  // A budget tells by the order whether a model call was the answer, or has another after it.
  const answer = turn.items.at(-1)?.type === "agentMessage" ? own.splice(-1) : [];
  notices.unshift(...own);
  notices.push(...answer, ...others.flat());
  // The list can lag behind the status.
  const quiet: Notice | undefined = isActive ? undefined : { type: "quiet", ...where };
  const last: Notice | undefined =
    turn.status === "inProgress" ? quiet : { type: "ended", ...where, ending: toEnding(turn) };
  for (const notice of last ? [...notices, last] : notices) missed.observe(notice);
  return { turnId: turn.id, notices, last };
}

/** A notice for each model call that a thread has made for a turn. There are none if its file cannot be read. */
async function usageOf(server: Requester, missed: Missed, threadId: string, turnId: string): Promise<Notice[]> {
  const calls = await pathOf(server, threadId)
    .then((path) => missed.usageIn({ path, threadId, turnId }, server))
    .catch((error) => (error.kind === "Unavailable" ? Promise.reject(error) : []));
  return calls.map(({ last, total }) => {
    return { type: "usage", threadId, turnId, last, total, contextTokens: last.inputTokens + last.outputTokens };
  });
}

/** Resumes a sub-agent's thread if it is at work. One that is not would be loaded without its parent's settings. */
export async function rejoinSubAgent(server: Server, threadId: string): Promise<boolean> {
  if (!(await server.request("thread/read", { threadId }, readIsActive))) return false;
  return server.request("thread/resume", { threadId, excludeTurns: true }, readIsActive);
}
