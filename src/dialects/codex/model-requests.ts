// The server reports a model request only once its response is whole and its tools have run. This follows each turn's
// notices to learn when a request is open, so that one which is cut short is reported too. It also notices a
// response whose calls left no item, as a command does that the sandbox denies at once.

import type { Item } from "../../conversations/events.js";
import type { Notice } from "../../conversations/signals.js";
import { progress } from "../wire.js";
import { stalled } from "./faults.js";
import { lastTurnOf, spendingIn, Unlisted } from "./thread-files/index.js";

type Emit = (notice: Notice) => void;

/** What is known of a loaded thread. */
interface Known {
  path: string | undefined;
  /** Whether its commands run without our being asked. */
  hasShell: boolean;
}

interface Turn {
  where: { threadId: string; turnId: string | undefined };
  /** The request that the server has yet to report: `due` to be made or already sent, or with output so far. */
  request: "none" | "due" | "unfinished message" | "message" | "work";
  /** Whether we have sent a steer since that request was due. */
  isSteered: boolean;
  isStopped: boolean;
  /** Whether the server announced the turn's start. It does not for a review, whose last message is never finished. */
  hasStart: boolean;
  /** The compaction that is running, with what `request` was when it began. */
  compaction: { resumesWith: Turn["request"] } | undefined;
  /** How many requests the server has reported, and the thread's total input after them. */
  reported: number;
  total: number | undefined;
  /** How many attempts at the open request the notices have shown. */
  retries: number;
  /** How many retries of any request the notices have shown, and the server's log. The higher count has been reported. */
  seen: { notices: number; log: number };
  /** When the model or a tool last gave a sign of life. */
  heardAt: number;
  /** Whether a command is known to have run. */
  hasCommand: boolean;
}

/** The log has a pipe of its own, so a line may come after its turn's end. So many ended turns are kept for that. */
const KEPT_TURNS = 64;

/** The model requests of one server's threads. */
export class ModelRequests {
  readonly #threads = new Map<string, Known>();
  readonly #turns = new Map<string, Turn>();

  readonly #ended: Turn[] = [];
  readonly #stalledMs: number;

  constructor(stalledMs: number) {
    this.#stalledMs = stalledMs;
  }

  /** Where a loaded thread's file is. */
  pathOf(threadId: string): string | undefined {
    return this.#threads.get(threadId)?.path;
  }

  /** The server has logged a retry. */
  retried(turnId: string, emit: Emit): void {
    const turn = [...this.#turns.values(), ...this.#ended].find(({ where }) => where.turnId === turnId);
    if (turn) this.#retried(turn, "log", emit);
  }

  /** A thread has been loaded. */
  follow(threadId: string, known: Known): void {
    this.#threads.set(threadId, known);
  }

  /** We are sending a steer, on which the server aborts the request that is open. */
  steered(threadId: string): void {
    Object.assign(this.#turns.get(threadId) ?? {}, { isSteered: true });
  }

  /** We are stopping a turn, so no request follows the one that is open. */
  stopped(threadId: string | undefined): void {
    Object.assign(this.#turns.get(threadId ?? "") ?? {}, { isStopped: true });
  }

  /** Passes a notice on, after those that it gives cause for. */
  pass(notice: Notice, emit: Emit): void {
    if (notice.type !== "text") this.#read(notice, emit);
    emit(notice);
  }

  /** The server is gone, and its turns with it. A response that was whole has its counts in the thread's file. */
  abandon(emit: Emit): void {
    for (const turn of this.#turns.values()) {
      const { path } = this.#threads.get(turn.where.threadId) ?? {};
      const lines = (path && lastTurnOf(path, turn.where.turnId)) || [];
      const unreported = spendingIn(lines, turn.where.turnId).slice(turn.reported);
      this.#findCommands(turn, true, emit);
      for (const last of unreported) emit({ type: "usage", ...turn.where, last });
      if (unreported.length === 0) this.#cutShort(turn, emit);
    }
    this.#turns.clear();
  }

  #read(notice: Notice, emit: Emit): void {
    const { threadId, turnId } = notice;
    if (notice.type === "unloaded") this.#threads.delete(threadId);
    if (notice.type === "started" || (notice.type === "recorded" && !this.#turns.has(threadId))) {
      this.#turns.set(threadId, {
        where: { threadId, turnId },
        // A sub-agent's task is not listed as input.
        request: this.#threads.has(threadId) || notice.type === "recorded" ? "none" : "due",
        seen: { notices: 0, log: 0 },
        heardAt: 0,
        hasStart: notice.type === "started",
        isSteered: false,
        isStopped: false,
        compaction: undefined,
        reported: 0,
        retries: 0,
        total: undefined,
        hasCommand: false,
      });
    }
    const turn = this.#turns.get(threadId);
    if (!turn) return;
    if (notice.type !== "progress" || notice.event.type !== "retry") turn.heardAt = Date.now();
    switch (notice.type) {
      case "recorded":
        // Several messages may go into one request.
        if (turn.isSteered || turn.request !== "due") this.#cutShort(turn, emit);
        return void Object.assign(turn, { request: "due", isSteered: false });
      case "opening":
        // The server does not announce its first retry on a WebSocket.
        if (turn.request === "unfinished message" && turn.hasStart) {
          turn.retries++;
          this.#retried(turn, "notices", emit);
        }
        turn.request = "unfinished message";
        return;
      case "message":
        turn.request = notice.phase === "commentary" ? "work" : "message";
        return;
      case "progress":
        return void this.#progress(turn, notice, emit);
      case "usage":
        return void this.#reported(turn, notice, emit);
      case "ended":
        this.#turns.delete(threadId);
        if (this.#ended.push(turn) > KEPT_TURNS) this.#ended.shift();
        if (notice.ending.status === "completed") return;
        // A call starts as soon as the model has written it, even if its response then fails.
        this.#findCommands(turn, true, emit);
        return void this.#cutShort(turn, emit);
    }
  }

  /** The model has called one of the host's tools. */
  called(threadId: string | undefined): void {
    Object.assign(this.#turns.get(threadId ?? "") ?? {}, { request: "work" });
  }

  #progress(turn: Turn, { event, afterSilence }: Notice & { type: "progress" }, emit: Emit): void {
    if (event.type === "retry") {
      turn.request = "due";
      // The message counts the attempts, and so shows one that was not announced.
      const attempts = Number(/(\d+)\/\d+/.exec(event.message)?.[1] ?? 0);
      do this.#retried(turn, "notices", emit);
      while (++turn.retries < Math.min(attempts, 2));
      // The server alone hears a model that is thinking, so silence counts only once the server has timed out on it.
      if (afterSilence && attempts > 1 && Date.now() - turn.heardAt >= this.#stalledMs)
        emit({ type: "quiet", ...turn.where, error: stalled(this.#stalledMs) });
    } else if (event.type === "compaction") {
      const isStarting = event.status === "running";
      // The server gives no counts for a compaction that the provider did.
      if (!isStarting) this.#cutShort(turn, emit);
      const next = isStarting ? "due" : (turn.compaction?.resumesWith ?? "none");
      turn.compaction = isStarting ? { resumesWith: turn.request } : undefined;
      turn.request = next;
    } else if (event.type === "item" && event.item.status === "running") {
      if (event.item.type === "command") turn.hasCommand = true;
      // Word of a sub-agent's end comes at any time.
      if (event.item.type !== "subAgent" || event.item.action !== "completed") turn.request = "work";
    }
  }

  #reported(turn: Turn, { last, total }: Notice & { type: "usage" }, emit: Emit): void {
    // The server also repeats its last counts, and gives the context's size after a compaction in this way.
    if (!last?.inputTokens || (total && total.inputTokens === turn.total)) return;
    turn.total = total?.inputTokens;
    turn.reported++;
    turn.retries = 0;
    const isAnswer = turn.request === "message" || turn.compaction !== undefined;
    // A turn that only answers is spared the reading.
    if (!isAnswer) this.#findCommands(turn, false, emit);
    turn.request = isAnswer || turn.isStopped ? "none" : "due";
    turn.isSteered = false;
  }

  #retried({ seen, where }: Turn, by: keyof Turn["seen"], emit: Emit): void {
    const reported = Math.max(seen.notices, seen.log);
    if (++seen[by] > reported) emit({ type: "usage", ...where, uncounted: true });
  }

  #cutShort({ request, where }: Turn, emit: Emit): void {
    if (request !== "none") emit({ type: "usage", ...where, uncounted: true });
  }

  #findCommands(turn: Turn, isOver: boolean, emit: Emit): void {
    const { path, hasShell } = this.#threads.get(turn.where.threadId) ?? {};
    if (!hasShell || !path || turn.hasCommand) return;
    const lines = lastTurnOf(path, turn.where.turnId);
    const unlisted = new Unlisted();
    for (const line of lines ?? []) unlisted.take(line);
    // On another machine the file cannot tell, so a call that left no item counts as one that acted.
    const unknown: Item[] = [{ type: "other", id: "", status: "completed", raw: { type: "unlistedCall" } }];
    const found = lines ? unlisted.commands(isOver) : turn.reported > 0 && turn.request === "due" ? unknown : [];
    for (const item of found) {
      emit(progress(turn.where, { type: "item", item: { ...item, status: "running" } }));
      emit(progress(turn.where, { type: "item", item }));
      turn.hasCommand = true;
    }
  }
}
