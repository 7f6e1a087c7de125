// Every change to a thread's or a turn's state is in this file. It does no I/O and reads no clock: each method
// returns the effects that must follow.
//
//              begin              confirm               ended
//   (no turn) ───────▶ starting ───────────▶ running ───────────▶ (settled)
//                         │ stop                │ stop               ▲
//                         ▼                     ▼                    │ ended, or conclude
//                      starting ───────────▶ stopping ───────────────┘
//                      (doomed)   confirm
//
// While a turn is starting its id is unknown, so its thread's signals are held, and replayed by `confirm`.

import { AdapterError } from "../errors.js";
import { Answer } from "./answer.js";
import type { Effect, Outcome } from "./effects.js";
import { type MessageLabel, type Review, type Summary, startsWork } from "./events.js";
import type { Ask, Ending, Notice, Request, Signal } from "./signals.js";
import { addUsage, spentSince, type Usage } from "./usage.js";

const PHASES = { commentary: "commentary", final: "final", plan: "final", unknown: undefined } as const;

/** Why a turn is being stopped. Without an error it ends as interrupted. */
type Stop = { error: AdapterError | undefined };

type Phase =
  | { name: "starting"; held: Signal[]; doomed?: Stop }
  | { name: "running"; id: string }
  | { name: "stopping"; id: string; stop: Stop };

interface Run<Turn> {
  turn: Turn;
  phase: Phase;
  answer: Answer;
  callIds: Set<string>;
  /** The requests that this turn has yet to answer, held ones included. */
  open: Set<Opened<Turn>>;
  usage?: Usage;
  compacted?: true;
  review?: Review;
}

type Opened<Turn> = { ask: Ask; run: Run<Turn> };

interface Thread<Owner, Turn> {
  id: string;
  owner: Owner;
  run?: Run<Turn>;
  previous?: { id: string; confirmed: boolean };
  total?: Usage;
  subAgent?: { root: Thread<Owner, Turn>; model: string | undefined };
  children?: string[];
  /** The commands and sub-agents that are running under this thread, at any depth, each with the thread it runs in. */
  atWork?: Map<string, string>;
}

/** The threads of one child, the turn on each, and the server's open requests. */
export class Machine<Owner, Turn> {
  readonly #threads = new Map<string, Thread<Owner, Turn>>();
  readonly #running = new Map<Turn, Thread<Owner, Turn>>();
  readonly #open = new Map<number | string, Opened<Turn>>();
  readonly #limits: { maxHeldEvents: number; maxOpenCalls: number };
  #effects: Effect<Owner, Turn>[] = [];

  constructor(limits: { maxHeldEvents: number; maxOpenCalls: number }) {
    this.#limits = limits;
  }

  /** Starts listening to a thread. A fresh one has spent nothing yet. */
  attach(id: string, owner: Owner, origin: "fresh" | "resumed"): void {
    this.#threads.set(id, { id, owner, total: origin === "fresh" ? { inputTokens: 0, outputTokens: 0 } : undefined });
  }

  /** Whose a thread is, if we listen to it. */
  ownerOf(id: string): Owner | undefined {
    return this.#threads.get(id)?.owner;
  }

  /** Forgets a thread that has no turn, and its sub-agents. */
  detach(id: string): void {
    for (const child of this.#threads.get(id)?.children ?? []) this.#threads.delete(child);
    this.#threads.delete(id);
  }

  /** The threads of a thread's sub-agents, and of theirs. */
  subAgentsOf(id: string): readonly string[] {
    return this.#threads.get(id)?.children ?? [];
  }

  /** The keys' own threads, each with its turn if it has one. */
  roots(): Map<string, Turn | undefined> {
    const own = [...this.#threads.values()].filter(({ subAgent }) => !subAgent);
    return new Map(own.map(({ id, run }) => [id, run?.turn]));
  }

  /** Whether any thread has a turn. */
  get hasTurns(): boolean {
    return this.#running.size > 0;
  }

  /** Whether a thread has a command of its own running. */
  hasCommands(id: string): boolean {
    return [...(this.#threads.get(id)?.atWork?.values() ?? [])].includes(id);
  }

  /** A thread's commands and sub-agents have been ended, whether or not the server says so. */
  forgetWork(id: string): Effect<Owner, Turn>[] {
    const thread = this.#threads.get(id);
    if (thread) this.#track(thread, (atWork) => atWork.clear());
    return this.#drain();
  }

  /** A turn is about to be asked for. False if the thread is unknown or has one. */
  begin(threadId: string, turn: Turn): boolean {
    const thread = this.#threads.get(threadId);
    if (!thread || thread.run) return false;
    thread.run = {
      turn,
      phase: { name: "starting", held: [] },
      answer: new Answer(),
      callIds: new Set(),
      open: new Set(),
    };
    this.#running.set(turn, thread);
    return true;
  }

  /** The server has named the turn. */
  confirm(turn: Turn, id: string): Effect<Owner, Turn>[] {
    const thread = this.#running.get(turn);
    const run = thread?.run;
    if (thread && run?.phase.name === "starting") {
      const { held, doomed } = run.phase;
      run.phase = doomed ? { name: "stopping", id, stop: doomed } : { name: "running", id };
      const start = held.findIndex((signal) => signal.type === "started" && signal.turnId === id);
      for (const [index, signal] of held.entries()) {
        // A `quiet` signal from before this turn's start is about the turn before.
        if (signal.type !== "quiet" || index > start) this.#route(thread, signal);
      }
      if (doomed && thread.run) this.#effects.push({ type: "interrupt", turn });
      // A turn that ended among its own held signals needs no interrupt.
      if (!thread.run) this.#effects = this.#effects.filter((effect) => effect.type !== "interrupt");
    }
    return this.#drain();
  }

  /** Takes what the server said. */
  receive(signal: Signal): Effect<Owner, Turn>[] {
    const thread = signal.threadId === undefined ? undefined : this.#threads.get(signal.threadId);
    const run = thread?.run;
    // Nearly every signal is a delta of a running turn, which goes straight to it.
    if (signal.type === "text" && run?.phase.name === "running" && run.phase.id === signal.turnId && signal.delta) {
      run.answer.stream(signal.itemId, signal.delta);
      return [{ type: "emit", turn: run.turn, event: run.answer.eventFor(signal.delta, signal.itemId) }];
    }
    if (signal.type === "request") this.#admit(thread, signal);
    else if (thread) this.#notice(thread, signal);
    return this.#drain();
  }

  /** Closes a request so that it can be answered. False if it is no longer open, and the answer must be dropped. */
  claim(ask: Ask): boolean {
    const opened = this.#open.get(ask.id);
    if (opened?.ask !== ask) return false;
    this.#close(opened);
    return true;
  }

  /** What a running turn would come to if it ended now. */
  soFar(turn: Turn): (Pick<Summary, "text" | "usage"> & { lastAnswer: string }) | undefined {
    const run = this.#running.get(turn)?.run;
    return run && { text: run.answer.text, lastAnswer: run.answer.lastAnswer, ...(run.usage && { usage: run.usage }) };
  }

  /** The host has sent a turn back to work. */
  sendBack(turn: Turn): void {
    this.#running.get(turn)?.run?.answer.sendBack();
  }

  /** Stops a turn. With an error it fails; without, it ends as interrupted. */
  stop(turn: Turn, error?: AdapterError): Effect<Owner, Turn>[] {
    this.#stop(this.#running.get(turn)?.run, error);
    return this.#drain();
  }

  /** A message was lost. It fails the turn on its thread or, with none known, on all, unless it `names` the turn before. */
  fail(error: AdapterError, threadId?: string, names?: (turnId: string) => boolean): Effect<Owner, Turn>[] {
    const threads = threadId === undefined ? this.#running.values() : [this.#threads.get(threadId)];
    for (const thread of threads)
      if (thread && !(thread.previous && names?.(thread.previous.id))) this.#stop(rootOf(thread).run, error);
    return this.#drain();
  }

  /** Settles a turn without the server's word on it: its start was refused, or we waited long enough. */
  conclude(turn: Turn, ending: Ending): Effect<Owner, Turn>[] {
    const thread = this.#running.get(turn);
    const phase = thread?.run?.phase;
    if (thread) this.#settle(thread, ending, false);
    // The start may have been refused because the server had begun a turn of its own.
    const own =
      phase?.name === "starting"
        ? phase.held.findLast((signal) => signal.type === "started" || signal.type === "ended")
        : undefined;
    if (thread && own?.type === "started") this.#route(thread, own);
    return this.#drain();
  }

  /** The child is gone: every turn fails, and nothing more is heard. */
  abandon(error: AdapterError): Effect<Owner, Turn>[] {
    for (const thread of this.#running.values()) this.#settle(thread, { status: "failed", error }, false);
    this.#threads.clear();
    return this.#drain();
  }

  #drain(): Effect<Owner, Turn>[] {
    const effects = this.#effects;
    this.#effects = [];
    return effects;
  }

  #admit(thread: Thread<Owner, Turn> | undefined, request: Request): void {
    const run = thread && rootOf(thread).run;
    const own = run && (thread?.subAgent || isAbout(run, request)) ? run : undefined;
    const twin = this.#open.get(request.id);
    if (twin) {
      const message = `duplicate app-server request id ${JSON.stringify(request.id)}`;
      this.#close(twin);
      this.#effects.push({ type: "reject", id: request.id, flaw: "duplicate", message });
      for (const involved of [twin.run, own]) this.#stop(involved, new AdapterError("Protocol", message));
      this.#effects.push({ type: "withdraw", turn: twin.run.turn, ask: twin.ask });
    } else if (!request.ask) {
      this.#effects.push({ type: "reject", id: request.id, flaw: request.flaw, message: request.message });
      if (request.flaw === "malformed" && thread && own) this.#holdOrRoute(thread, request);
    } else if (thread && own && !stopOf(own)) {
      const opened = { ask: request.ask, run: own };
      this.#open.set(request.id, opened);
      own.open.add(opened);
      this.#holdOrRoute(thread, request);
    } else {
      this.#effects.push({ type: "refuse", ask: request.ask, routed: own !== undefined });
    }
  }

  #notice(thread: Thread<Owner, Turn>, notice: Notice): void {
    const root = rootOf(thread);
    this.#noteWork(thread, notice);
    if (notice.type === "withdrawn") {
      const opened = this.#open.get(notice.id);
      if (!opened || opened.run !== root.run) return;
      this.#close(opened);
      this.#effects.push({ type: "withdraw", turn: opened.run.turn, ask: opened.ask });
    } else if (notice.type === "spawned") {
      const { childId: id, model } = notice;
      const known = this.#threads.get(id);
      if (known?.subAgent) known.subAgent.model ??= model;
      if (known) return;
      this.#threads.set(id, { id, owner: root.owner, subAgent: { root, model } });
      root.children = [...(root.children ?? []), id];
    } else if (thread.subAgent) {
      if (notice.type === "usage") this.#meter(thread, notice);
      else if (root.run && notice.type === "progress" && startsWork(notice.event))
        this.#effects.push({ type: "delegated", turn: root.run.turn });
    } else {
      this.#holdOrRoute(thread, notice);
    }
  }

  #noteWork(thread: Thread<Owner, Turn>, notice: Notice): void {
    const { id, subAgent } = thread;
    const note = (name: string, running: boolean): void =>
      this.#track(rootOf(thread), (atWork) => (running ? atWork.set(name, id) : atWork.delete(name)));
    if (notice.type === "progress" && notice.event.type === "item" && notice.event.item.type === "command")
      note(`${id} ${notice.event.item.id}`, notice.event.item.status === "running");
    else if (subAgent && (notice.type === "started" || notice.type === "ended")) note(id, notice.type === "started");
    else if (notice.type === "unloaded")
      for (const [name, where] of rootOf(thread).atWork ?? []) if (where === id) note(name, false);
  }

  #track(root: Thread<Owner, Turn>, change: (atWork: Map<string, string>) => unknown): void {
    const before = root.atWork;
    const atWork = before ?? new Map();
    change(atWork);
    const running = atWork.size > 0;
    root.atWork = running ? atWork : undefined;
    if (running !== (before !== undefined)) this.#effects.push({ type: "leftovers", owner: root.owner, running });
  }

  #holdOrRoute(thread: Thread<Owner, Turn>, signal: Signal): void {
    const root = rootOf(thread);
    const phase = root.run?.phase;
    const routed = thread === root ? signal : ({ ...signal, turnId: undefined } as Signal);
    if (phase?.name !== "starting") return void this.#route(root, routed);
    const { maxHeldEvents } = this.#limits;
    if (phase.held.length < maxHeldEvents) return void phase.held.push(routed);
    const message = `over ${maxHeldEvents} events came before the turn was acknowledged (limits.maxHeldEvents)`;
    this.#stop(root.run, new AdapterError("LimitExceeded", message));
    if (signal.type === "ended") phase.held[maxHeldEvents] = signal;
  }

  #route(thread: Thread<Owner, Turn>, signal: Signal): void {
    const run = thread.run && isAbout(thread.run, signal) ? thread.run : undefined;
    if (signal.type === "request") this.#dispatch(run, signal);
    else if (signal.type === "usage") this.#meter(thread, signal);
    else if (run) this.#advance(thread, run, signal);
    else if (thread.run) return;
    else if (signal.type === "unloaded") this.#effects.push({ type: "unloaded", owner: thread.owner });
    else if (signal.type !== "started") return;
    else if (signal.turnId !== thread.previous?.id)
      this.#effects.push({ type: "adopt", owner: thread.owner, threadId: thread.id, turnId: signal.turnId });
    else if (!thread.previous.confirmed)
      this.#effects.push({ type: "halt", owner: thread.owner, turnId: signal.turnId });
  }

  #advance(thread: Thread<Owner, Turn>, run: Run<Turn>, notice: Notice): void {
    const { turn } = run;
    switch (notice.type) {
      case "opening":
        this.#retract(run);
        return void run.answer.open(notice.itemId, notice.phase);
      case "text":
        run.answer.stream(notice.itemId, notice.delta);
        return void this.#say(run, notice.delta, notice.itemId);
      case "message":
        return void this.#say(run, run.answer.complete(notice), notice.itemId, PHASES[notice.phase]);
      case "verdict":
        run.review = notice.review;
        return;
      case "progress":
        if (notice.event.type === "retry") this.#retract(run);
        if (startsWork(notice.event)) run.answer.worked();
        if (notice.event.type === "compaction") run.compacted = true;
        return void this.#effects.push({ type: "emit", turn, event: notice.event });
      case "recorded":
        // The model takes new input only between two responses, so a message that is unfinished now was cut off.
        this.#retract(run);
        run.answer.asked();
        return void this.#effects.push({ type: "recorded", turn, receipt: notice.receipt });
      case "asked":
        run.answer.worked();
        return void this.#effects.push({ type: "asked", turn, inquiry: notice.inquiry });
      case "rerouted":
        return void this.#effects.push({ type: "rerouted", turn, model: notice.model });
      case "quiet":
        return void this.#effects.push({ type: "verify", turn, error: notice.error });
      case "unloaded":
        return void this.#effects.push(
          { type: "verify", turn, error: undefined },
          { type: "unloaded", owner: thread.owner },
        );
      case "ended":
        return void this.#settle(thread, notice.ending, true);
    }
  }

  #say({ turn, answer }: Run<Turn>, delta: string, itemId?: string, phase?: MessageLabel["phase"]): void {
    if (delta !== "") this.#effects.push({ type: "emit", turn, event: answer.eventFor(delta, itemId, phase) });
  }

  #retract({ turn, answer }: Run<Turn>): void {
    const messageId = answer.retract();
    if (messageId !== undefined) this.#effects.push({ type: "emit", turn, event: { type: "withdrawn", messageId } });
  }

  #dispatch(run: Run<Turn> | undefined, request: Request): void {
    if (!request.ask) return void this.#stop(run, new AdapterError("Protocol", request.message));
    const { ask } = request;
    const opened = this.#open.get(ask.id);
    if (opened?.ask !== ask) return;
    const { maxOpenCalls } = this.#limits;
    if (!run) {
      this.#close(opened);
      this.#effects.push({ type: "refuse", ask, routed: false });
    } else if (ask.kind === "call" && run.callIds.has(ask.call.callId)) {
      this.#stop(
        run,
        new AdapterError("Protocol", `duplicate dynamic tool call id ${JSON.stringify(ask.call.callId)}`),
      );
    } else if (run.open.size > maxOpenCalls) {
      this.#stop(
        run,
        new AdapterError("LimitExceeded", `the turn has over ${maxOpenCalls} open calls (limits.maxOpenCalls)`),
      );
    } else {
      if (ask.kind === "call") run.callIds.add(ask.call.callId);
      run.answer.worked();
      this.#effects.push({ type: "ask", turn: run.turn, ask });
    }
  }

  #meter(thread: Thread<Owner, Turn>, report: Notice & { type: "usage" }): void {
    const { subAgent } = thread;
    const run = subAgent ? subAgent.root.run : thread.run && isAbout(thread.run, report) ? thread.run : undefined;
    // A resumed thread replays its total under an old turn's id: that sets the baseline and spends nothing.
    const live = run || subAgent || (report.turnId !== undefined && report.turnId === thread.previous?.id);
    const counted = report.total && thread.total ? spentSince(thread.total, report.total) : report.last;
    // A compaction also begins by repeating the total, so with no baseline yet its first report spends nothing.
    const spent = live && (thread.total || !run?.compacted || subAgent) ? counted : undefined;
    thread.total = report.total ?? thread.total;
    if (run && spent && !subAgent) {
      run.usage = addUsage(run.usage, spent);
      this.#effects.push({ type: "emit", turn: run.turn, event: { type: "usage", usage: spent } });
    }
    const { turnId, contextTokens, contextWindow } = report;
    const metered = {
      threadId: thread.id,
      turnId,
      spent,
      ...(spent && report.total && { position: report.total.inputTokens }),
      ...(report.uncounted && { uncounted: report.uncounted }),
      subAgent: subAgent && { model: subAgent.model },
      contextTokens,
      contextWindow,
    };
    this.#effects.push({ type: "usage", owner: thread.owner, metered });
  }

  #stop(run: Run<Turn> | undefined, error: AdapterError | undefined): void {
    if (!run) return;
    const earlier = stopOf(run);
    if (earlier) {
      earlier.error ??= error;
      return;
    }
    const { turn, phase } = run;
    this.#effects.push({ type: "abort", turn, error });
    if (phase.name === "starting") phase.doomed = { error };
    else {
      run.phase = { name: "stopping", id: phase.id, stop: { error } };
      // The interrupt goes first, or the refusals would send the model on to its next step.
      this.#effects.push({ type: "interrupt", turn });
    }
    this.#refuseAll(run);
  }

  #settle(thread: Thread<Owner, Turn>, ending: Ending, confirmed: boolean): void {
    const { run } = thread;
    if (!run) return;
    const turnId = run.phase.name === "starting" ? undefined : run.phase.id;
    const error = stopOf(run)?.error;
    this.#refuseAll(run);
    let outcome: Outcome;
    if (error || ending.status === "failed") {
      outcome = { status: "failed", error: error ?? (ending as { error: AdapterError }).error };
    } else {
      const { status, text, ...extras } = ending;
      if (status === "completed") this.#retract(run);
      if (text !== undefined) this.#say(run, run.answer.conclude(text));
      const summary = {
        text: run.answer.text,
        ...(run.usage && { usage: run.usage }),
        threadId: thread.id,
        turnId: turnId ?? "",
        ...(run.review && { output: run.review }),
        ...extras,
      };
      const { lastAnswer } = run.answer;
      outcome = lastAnswer === summary.text ? { status, summary } : { status, summary, lastAnswer };
    }
    thread.run = undefined;
    if (turnId !== undefined) thread.previous = { id: turnId, confirmed };
    this.#running.delete(run.turn);
    this.#effects.push({ type: "settle", turn: run.turn, outcome });
  }

  #refuseAll(run: Run<Turn>): void {
    for (const opened of run.open) {
      this.#close(opened);
      this.#effects.push({ type: "refuse", ask: opened.ask, routed: true });
    }
  }

  #close(opened: Opened<Turn>): void {
    this.#open.delete(opened.ask.id);
    opened.run.open.delete(opened);
  }
}

/** Whether a signal may be about this turn. While the turn is starting, any may. */
function isAbout({ phase }: Run<unknown>, { turnId }: Signal): boolean {
  return phase.name === "starting" || turnId === undefined || turnId === phase.id;
}

/** The thread itself or, for a sub-agent's, the key's own. */
function rootOf<Owner, Turn>(thread: Thread<Owner, Turn>): Thread<Owner, Turn> {
  return thread.subAgent?.root ?? thread;
}

function stopOf({ phase }: Run<unknown>): Stop | undefined {
  return phase.name === "starting" ? phase.doomed : phase.name === "stopping" ? phase.stop : undefined;
}
