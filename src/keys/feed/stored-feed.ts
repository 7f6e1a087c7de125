// A feed as processes share it. Each process that has a key's feed says so in a row. While there is a row of another
// process, the key's owner writes its turns' events as numbered pages, and the others copy them into their own feeds.
// So a process that is alone writes no events at all.

import { createHash } from "node:crypto";
import { setTimeout as sleep } from "node:timers/promises";
import { put, remove, trim } from "../../store/record-store.js";
import type { Page } from "../../store/records.js";
import type { Change } from "../../store/store.js";
import { fromStoredError, toStoredError } from "../../store/stored-error.js";
import { toJson } from "../../tools/results.js";
import { ignore } from "../../waiting.js";
import type { Key, Shared } from "../key.js";
import { ownerLost } from "../mailbox/mailbox.js";
import { EventLog } from "./event-log.js";
import type { Feed, Watchable } from "./feed.js";

/** The id of the row that says which pages there are. */
export const HEAD = "head";
/** The least time between two pages. Deltas that come meanwhile share one. */
const PAGE_MS = 10;
/** How often a process that follows another's running turn checks that the other lives. */
const CHECK_MS = 250;

/** The changes that delete a key's pages. */
export function dropPages(key: string): Change[] {
  return [trim("page", key, 0), remove("feed", key, HEAD)];
}

/** Keeps one key's feed and the store in step. */
export class StoredFeed {
  readonly #name: string;
  readonly #feed: Feed;
  readonly #shared: Shared;
  readonly #topic: string;
  readonly #stopListening: () => void;
  /** The number of the next page to read or to write. */
  #next = 0;
  /** The sizes of the pages before that, as far as the store keeps them. */
  #sizes: number[] = [];
  /** The key, while this process owns it and writes its pages. */
  #writingFor: Key | undefined;
  #isWriteDue = false;
  #line: Promise<unknown> = Promise.resolve();
  #check: NodeJS.Timeout | undefined;

  constructor(name: string, feed: Feed, shared: Shared) {
    this.#name = name;
    this.#feed = feed;
    this.#shared = shared;
    this.#topic = `feed-${createHash("sha256").update(name).digest("hex").slice(0, 32)}`;
    this.#stopListening = shared.store.notices.on(this.#topic, () => {
      if (feed.origin !== undefined && !this.#writingFor) this.read().catch(() => this.#checkSoon());
    });
    feed.onChange = () => this.#writeSoon();
  }

  get isWriting(): boolean {
    return this.#writingFor !== undefined;
  }

  /** Tells the key's owner, present and future, that this process watches, and reads what there is so far. */
  async join(): Promise<void> {
    const { store, mailbox, keys } = this.#shared;
    const feed = this.#feed;
    // The row is written without waiting for the sign of life, so that a turn which starts just after this finds the
    // row.
    await Promise.all([mailbox.showLife(), store.write([put("feed", this.#name, mailbox.address, {})])]);
    const reply = await keys.use(this.#name, async ({ ownership }) => {
      const answer = await ownership.ask({ type: "watch" });
      // A free key stays claimed during the read, or a turn that starts elsewhere meanwhile would be taken for dead.
      await this.read(!answer);
      return answer;
    });
    const ended = reply
      ? feed.turns.find(({ name }) => name === reply.value)
      : feed.turns.findLast(({ isOwn }) => !isOwn);
    feed.origin ??= ended?.name ?? feed.before;
  }

  /** Copies the pages that are new. If `ownerIsGone`, a turn that they leave running has died with it. */
  read(ownerIsGone = false): Promise<void> {
    return this.#inLine(() => this.#read(ownerIsGone));
  }

  /** Writes the pages of a key that this process owns, from now on. It resolves once the store has all so far. */
  startWriting(key: Key): Promise<void> {
    return this.#inLine(async () => {
      if (!this.#writingFor) await this.#read(true);
      if (key.runner.state.ownership !== "none") this.#writingFor = key;
      await this.#write();
    });
  }

  /** This process no longer owns the key. */
  stopWriting(): void {
    this.#writingFor = undefined;
  }

  /** Stops writing and deletes the pages, unless another process still watches. Pages with a turn missing would mislead. */
  dropIfUnwatched(): Promise<void> {
    const { store, mailbox } = this.#shared;
    return this.#inLine(async () => {
      const others = (await store.rows("feed", this.#name)).filter(({ id }) => id !== HEAD && id !== mailbox.address);
      for (const { id } of others) if (await mailbox.isAlive(id)) return;
      await store.write([...dropPages(this.#name), ...others.map(({ id }) => remove("feed", this.#name, id))]);
      this.#writingFor = undefined;
      this.#next = 0;
      this.#sizes = [];
      for (const turn of this.#feed.turns) turn.stored = undefined;
    });
  }

  /** Deletes the pages, and skips a number, by which the other processes know to forget what they have. */
  async forget(): Promise<void> {
    await this.#inLine(async () => {
      const next = ++this.#next;
      this.#sizes = [];
      await this.#shared.store.write([
        trim("page", this.#name, 0),
        put("feed", this.#name, HEAD, { first: next, next }),
      ]);
      this.#shared.store.notices.send(this.#topic);
    });
    await this.dropIfUnwatched();
  }

  /** This process watches no longer. */
  leave(): Promise<void> {
    const { store, mailbox } = this.#shared;
    this.#stopListening();
    clearTimeout(this.#check);
    return store.write([remove("feed", this.#name, mailbox.address)]).catch(ignore);
  }

  #inLine(work: () => Promise<void>): Promise<void> {
    const done = this.#line.then(work);
    this.#line = done.catch(ignore);
    return done;
  }

  async #read(ownerIsGone: boolean): Promise<void> {
    const { store } = this.#shared;
    const { first = 0, next = 0 } = (await store.get("feed", this.#name, HEAD)) ?? {};
    if (first > this.#next || next < this.#next) this.#skipTo(first);
    const numbers = Array.from({ length: next - this.#next }, (_, index) => String(this.#next + index));
    for (const page of await Promise.all(numbers.map((id) => store.get("page", this.#name, id)))) {
      if (page) this.#copy(page);
      else this.#skipTo(this.#next + 1);
    }
    this.#sizes.splice(0, this.#sizes.length - (next - first));
    const running = this.#feed.turns.filter(({ isOwn, log }) => !isOwn && !log.conclusion);
    if (ownerIsGone) for (const { log } of running) log.conclude({ error: ownerLost() });
    else if (running.length > 0) this.#checkSoon();
    this.#feed.wake();
  }

  #skipTo(number: number): void {
    if (this.#feed.origin !== undefined) this.#feed.forget();
    this.#next = number;
    this.#sizes = [];
  }

  #copy(page: Page): void {
    const feed = this.#feed;
    const { log: name, turnId, first, runs, end } = page;
    const known = feed.turns.findLast((turn) => turn.name === name);
    const turn = known ?? feed.add(turnId, new EventLog(this.#shared.limits.maxWatchBytes), name);
    turn.log.addRuns(runs, known ? first : (runs[0]?.span ?? first));
    if (end?.error) turn.log.conclude({ error: fromStoredError(end.error) });
    if (end?.result) turn.log.conclude({ result: end.result });
    const last = runs.at(-1);
    turn.stored = end
      ? "whole"
      : last
        ? { span: last.span, offset: last.offset + last.more.length + 1 }
        : (turn.stored ?? { span: 0, offset: 0 });
    this.#next++;
    this.#sizes.push(JSON.stringify(page).length);
  }

  #checkSoon(): void {
    const check = async (key: Key): Promise<void> => {
      const isFree = await key.ownership.claim().catch(() => false);
      this.#check = undefined;
      await this.read(isFree).catch(() => this.#checkSoon());
    };
    if (this.#feed.state === "live")
      this.#check ??= setTimeout(() => this.#shared.keys.use(this.#name, check), CHECK_MS).unref();
  }

  #writeSoon(): void {
    const key = this.#writingFor;
    if (!key || this.#isWriteDue) return;
    this.#isWriteDue = true;
    const writing = this.#inLine(() => {
      this.#isWriteDue = false;
      return this.#write();
    });
    key.runner.hold(() => writing).catch(() => setTimeout(() => this.#writeSoon(), CHECK_MS).unref());
    if (key.runner.active?.running?.stream.log.last) this.#line = this.#line.then(() => sleep(PAGE_MS));
  }

  async #write(): Promise<void> {
    const { store, limits } = this.#shared;
    const name = this.#name;
    const due = this.#writingFor ? this.#feed.turns.flatMap((turn) => pageOf(turn) ?? []) : [];
    if (due.length === 0) return;
    const changes = due.map(({ page }, index) => put("page", name, String(this.#next + index), page));
    const next = this.#next + due.length;
    const sizes = [...this.#sizes, ...changes.map((change) => ("value" in change ? change.value.length : 0))];
    let bytes = sizes.reduce((sum, size) => sum + size, 0);
    while (bytes > 2 * limits.maxWatchBytes && sizes.length > due.length) bytes -= sizes.shift() ?? 0;
    const trimmed = sizes.length < this.#sizes.length + due.length ? [trim("page", name, sizes.length)] : [];
    await store.write([...changes, ...trimmed, put("feed", name, HEAD, { first: next - sizes.length, next })]);
    store.notices.send(this.#topic);
    this.#next = next;
    this.#sizes = sizes;
    for (const { turn, stored } of due) turn.stored = stored;
  }
}

/** What the store lacks of a turn, and how far it will have it afterwards. */
function pageOf(turn: Watchable): { turn: Watchable; page: Page; stored: Watchable["stored"] } | undefined {
  if (turn.stored === "whole") return undefined;
  const { name, id, log } = turn;
  const { conclusion } = log;
  const place = { span: 0, offset: 0, ...turn.stored };
  const runs = log.runsFrom(place);
  if (runs.length === 0 && !conclusion && turn.stored) return undefined;
  const end = conclusion && { ...conclusion, error: conclusion.error && toStoredError(conclusion.error) };
  // A tool's artifacts may hold what JSON cannot.
  const page = JSON.parse(toJson({ log: name, turnId: id, first: log.first, runs, end }) ?? "");
  return { turn, page, stored: conclusion ? "whole" : place };
}
