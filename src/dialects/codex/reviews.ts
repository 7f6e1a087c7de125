// The server runs a review in a hidden thread. It announces that thread's turn as if it were the key's, and reports
// none of its usage. This makes a review look like any other turn.

import * as z from "zod";
import type { Notice } from "../../conversations/signals.js";
import { messageOf } from "../../errors.js";
import { type Deferred, deferred, ignore, within } from "../../waiting.js";
import { progress, reading } from "../wire.js";
import { pathOf } from "./queries.js";
import type { Server } from "./server.js";
import { metaOf, spendingOf, verdictOf } from "./thread-files/index.js";

const readThreads = reading(z.object({ data: z.array(z.object({ id: z.string(), path: z.string() })) }));

type Reviewer = ReturnType<typeof readThreads>["data"][number];

interface Review {
  turnId: string;
  /** The hidden thread, once it has been found. */
  reviewer?: Reviewer;
  /** How many of its model calls have been reported. */
  counted: number;
  /** Notices go on in order, and some wait for the usage before them. */
  line: Promise<void>;
  underway: Deferred<void>;
}

/** How long a stop waits for the reviewer to begin. */
const BEGIN_MS = 2000;

/** The reviews that are running on one server. */
export class Reviews {
  readonly #server: Server;
  readonly #warn: (message: string) => void;
  readonly #running = new Map<string, Review>();

  constructor(server: Server, warn: (message: string) => void) {
    this.#server = server;
    this.#warn = warn;
  }

  begin(threadId: string, turnId: string): void {
    if (this.#running.get(threadId)?.turnId !== turnId)
      this.#running.set(threadId, { turnId, counted: 0, line: Promise.resolve(), underway: deferred() });
  }

  /** The thread has gone on to another turn. */
  end(threadId: string): void {
    this.#running.get(threadId)?.underway.resolve();
    this.#running.delete(threadId);
  }

  /** The server records a review's start only once the reviewer begins, and cannot rewind to one stopped before. */
  async untilUnderway(threadId: string): Promise<void> {
    const review = this.#running.get(threadId);
    if (review) await within(review.underway.promise, BEGIN_MS);
  }

  get any(): boolean {
    return this.#running.size > 0;
  }

  has(threadId: string): boolean {
    return this.#running.has(threadId);
  }

  /** Passes on a notice of a thread that is under review. */
  pass(notice: Notice, emit: (notice: Notice) => void): void {
    const { threadId } = notice;
    const review = this.#running.get(threadId);
    if (notice.type === "started") review?.underway.resolve();
    if (!review || notice.type === "started") return;
    const isOver = notice.type === "ended" && notice.turnId === review.turnId;
    if (isOver) this.end(threadId);
    const isDone = notice.type === "progress" && notice.event.type === "item" && notice.event.item.status !== "running";
    // Work that starts is not held up, as a request for its approval may follow it.
    if (notice.type === "progress" || notice.type === "withdrawn") emit(notice);
    else
      review.line = review.line
        .then(() => (isOver ? this.#count(threadId, review, emit, true) : undefined))
        .then(() => (isOver && notice.ending.status === "completed" ? this.#judge(threadId, review, emit) : undefined))
        .then(() => emit(notice));
    if (isDone) review.line = review.line.then(() => this.#count(threadId, review, emit));
  }

  async #judge(threadId: string, { turnId }: Review, emit: (notice: Notice) => void): Promise<void> {
    const review = await pathOf(this.#server, threadId).then(verdictOf, ignore);
    if (review) return emit({ type: "verdict", threadId, turnId, review });
    const message = "the review's findings are in `text` only, as the thread's file could not be read on this machine";
    emit(progress({ threadId, turnId }, { type: "warning", code: "findingsUnread", message }));
  }

  async #count(threadId: string, review: Review, emit: (notice: Notice) => void, isOver = false): Promise<void> {
    try {
      const reviewer = review.reviewer ?? (await this.#latestReviewer(threadId));
      if (!reviewer) return;
      const calls = await spendingOf(reviewer.path, review.turnId);
      if (calls.length > 0) review.reviewer = reviewer;
      for (const last of calls.slice(review.counted)) emit({ type: "usage", threadId, turnId: review.turnId, last });
      review.counted = Math.max(review.counted, calls.length);
      // The key's own thread has all that it did, and deleting that would not reach it.
      if (isOver) await this.#server.request("thread/delete", { threadId: reviewer.id });
    } catch (error) {
      this.#warn(`a reviewer's thread could not be read for its usage, or deleted: ${messageOf(error)}`);
    }
  }

  async #latestReviewer(threadId: string): Promise<Reviewer | undefined> {
    const query = { sourceKinds: ["subAgentReview"], modelProviders: [], limit: 100 } as const;
    const { data } = await this.#server.request("thread/list", query, readThreads);
    // The list does not always say whose a thread is.
    for (const reviewer of data)
      if ((await metaOf(reviewer.path).catch(ignore))?.parent_thread_id === threadId) return reviewer;
  }
}
