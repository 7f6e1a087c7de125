import type { Action, Admission } from "../conversations/actions.js";
import type { Effect, Metered, TurnEffect } from "../conversations/effects.js";
import { Machine } from "../conversations/machine.js";
import type { Ask, Reply, Signal } from "../conversations/signals.js";
import type { Client } from "../dialects/contract/client.js";
import type { ServerOptions } from "../dialects/contract/settings.js";
import type { Thread, TurnQuery } from "../dialects/contract/thread.js";
import type { Dialect } from "../dialects/dialect.js";
import type { DialectName } from "../dialects/index.js";
import { AdapterError, asAdapterError } from "../errors.js";
import type { Log } from "../log.js";
import { spawnChild } from "../process/child.js";
import { Children } from "../process/children.js";
import type { Diagnostics } from "../process/diagnostics.js";
import { watchLiveness } from "../process/liveness.js";
import type { Transcript } from "../rpc/transcript.js";
import type { Address, Transport } from "../rpc/transport.js";
import { Overruns } from "./overruns.js";
import { ReplayFilter } from "./replay-filter.js";
import type { ServerSetting } from "./setting.js";

/** A turn, as the session sees it. */
export interface TurnHandle {
  readonly thread: Thread;
  /** How to find it again on the server. */
  readonly query: TurnQuery;
  confirm(id: string): void;
  apply(effect: TurnEffect<TurnHandle>): void;
}

/** What a session reports beyond a single turn. */
export interface SessionListener {
  adopt(key: string, turnId: string): void;
  halt(key: string, turnId: string): void;
  usage(key: string, metered: Metered): void;
  leftovers(key: string, running: boolean): void;
  unloaded(key: string): void;
  threadOf(key: string): Thread | undefined;
  admit(key: string | undefined, action: Action): Promise<Admission>;
  beforeStop(key: string | undefined, signal: AbortSignal): Promise<string | undefined>;
  notification(method: string, params: unknown): void;
  /** The host's own answer to a request that we don't know, if it has a handler. */
  answer(method: string, params: unknown): Promise<unknown> | undefined;
}

/** What every session of an adapter is made with. */
export interface SessionSetup {
  /** How keys name the server. */
  setting: ServerSetting & { dialect: DialectName };
  dialect: Dialect;
  options: {
    connect?: Address;
    cwd?: string;
    env?: NodeJS.ProcessEnv;
    inheritEnv?: boolean;
    limits: Record<"maxLineBytes" | "maxHeldEvents" | "maxOpenCalls" | "maxRestarts", number>;
    timeouts: Record<
      | "handshakeMs"
      | "requestMs"
      | "graceMs"
      | "closeMs"
      | "crashLoopMs"
      | "livenessMs"
      | "reconnectMs"
      | "stalledMs"
      | "overrunMs",
      number
    >;
  };
  server: ServerOptions;
  log: Log;
  listener: SessionListener;
  diagnostics: Diagnostics;
  transcript: Transcript | undefined;
}

const REFUSED_CALL = { success: false, output: "the call was not run to its end: its turn is not running" };

/**
 * One child and all state that dies with it. Messages go from its connection through the dialect to the state
 * machine, whose effects are carried out here.
 */
export class ServerSession {
  readonly transport: Transport;
  /** Only a session whose turns can outlive its connection has one. */
  readonly replayFilter: ReplayFilter | undefined;
  readonly client: Client;
  readonly machine: Machine<string, TurnHandle>;
  readonly overruns: Overruns;
  readonly #setup: SessionSetup;
  readonly #watchers = new Set<(error: AdapterError) => void>();
  readonly #held = new Map<string | undefined, Signal[]>();
  /** The keys whose commands or sub-agents are running. */
  readonly #atWork = new Set<string>();
  #closed: AdapterError | undefined;

  constructor(transport: Transport, setup: SessionSetup, env: NodeJS.ProcessEnv) {
    const { dialect, options, listener } = setup;
    const { limits, timeouts } = options;
    const pass = (signal: Signal): void => this.receive(signal);
    const replayFilter =
      transport.link && new ReplayFilter(pass, (id, reply) => void this.client.line.reply(id, reply));
    this.transport = transport;
    this.replayFilter = replayFilter;
    this.#setup = setup;
    this.machine = new Machine(limits);
    this.overruns = new Overruns(timeouts);
    this.client = dialect.connect(setup.server, {
      transport,
      pid: transport.pid,
      env,
      transcript: setup.transcript,
      log: setup.log,
      bounds: { maxLineBytes: limits.maxLineBytes, ...timeouts },
      admit: async (action) => listener.admit(await this.#ownerOf(action.threadId), action),
      beforeStop: async (threadId, signal) => listener.beforeStop(await this.#ownerOf(threadId), signal),
      spawn: (command) => {
        if (this.#closed) throw this.#closed;
        if (!(transport instanceof Children))
          throw new TypeError("a dialect with a `command` has no children of its own");
        return transport.add(spawnChild(command, (chunk) => setup.diagnostics.append(chunk)));
      },
      receive: replayFilter ? (signal, again) => replayFilter.take(signal, again) : pass,
      tap: listener.notification,
      answer: listener.answer,
      noise: (line) => setup.diagnostics.append(`[stdout] ${line}\n`),
      lost: (error, threadId, excerpt) =>
        this.perform(this.machine.fail(error, threadId, (id) => excerpt.includes(`"${id}"`))),
      broken: (error) => void (replayFilter ? transport.kill() : this.close(error)),
    });
    // With either pipe gone the child is of no use. Its exit then says why.
    transport.stdin.on("error", () => void this.stop());
    transport.stdout.on("end", () => void this.stop());
    void transport.gone.then((error) => {
      if (this.alive) setup.transcript?.add({ dir: "exit" });
      this.#fail(error);
    });
  }

  /** Whether someone else started the server, so that its turns go on when this process ends. */
  get outlivesHosts(): boolean {
    return this.replayFilter !== undefined;
  }

  get alive(): boolean {
    return !this.#closed;
  }

  /** While a dropped connection is being made again, a promise that resolves once it is back. */
  get outage(): Promise<void> | undefined {
    return this.client.line.rpc?.outage;
  }

  /** The threads that have a turn, or commands or sub-agents at work. */
  busyThreads(): Thread[] {
    const turns = [...this.machine.roots().values()].map((turn) => turn?.thread);
    const others = Array.from(this.#atWork, (key) => this.#setup.listener.threadOf(key));
    return [...new Set([...turns, ...others])].filter((thread) => thread !== undefined);
  }

  /** Calls `watcher`, with the reason, once the session can no longer be used. It returns the way to stop watching. */
  whenClosed(watcher: (error: AdapterError) => void): () => void {
    if (this.#closed) watcher(this.#closed);
    else this.#watchers.add(watcher);
    return () => this.#watchers.delete(watcher);
  }

  /** From now on, kills the child if it has work and stops answering. */
  watch(): void {
    const { livenessMs } = this.#setup.options.timeouts;
    const { line } = this.client;
    const dead = (): void => {
      const message = `the app-server stopped answering (timeouts.livenessMs is ${livenessMs}), and was killed. The next use starts another`;
      // A connection that is cut is made again.
      if (!this.replayFilter) this.#fail(new AdapterError("Unavailable", message, { code: "unresponsive" }));
      this.transport.kill();
    };
    const hasWork = (): boolean => this.machine.hasTurns || line.isWaiting;
    const ping = (): void => line.ping();
    // A dialect with a child for each thread watches those itself.
    if (livenessMs > 0 && !(this.transport instanceof Children))
      this.whenClosed(watchLiveness({ output: this.transport.stdout, hasWork, ping, dead }, livenessMs));
  }

  /** Ends a thread's sub-agents and, with `commands`, its own commands. The server lets both outlive their turn. */
  async endWork(thread: Thread, commands: boolean): Promise<void> {
    const keepsCommands = !commands && this.machine.hasCommands(thread.id);
    await Promise.allSettled([
      commands && thread.leftovers?.endCommands(),
      ...this.machine.subAgentsOf(thread.id).map((id) => thread.leftovers?.halt(id)),
    ]);
    if (!keepsCommands) this.perform(this.machine.forgetWork(thread.id));
  }

  /** Takes what the server said, or what stands for it. */
  receive(signal: Signal): void {
    if (signal.type === "ended") this.overruns.end(signal.threadId, signal.turnId, signal.ending);
    const held = this.#held.size > 0 ? this.#held.get(signal.threadId) : undefined;
    if (held && (held.length > 0 || signal.type === "started")) held.push(signal);
    else this.perform(this.machine.receive(signal));
  }

  /** Keeps back any turn that the server starts on a thread, until the function that this returns is called. */
  holdTurns(threadId: string): () => void {
    const held: Signal[] = [];
    this.#held.set(threadId, held);
    return () => {
      if (this.#held.get(threadId) === held) this.#held.delete(threadId);
      for (const signal of held) this.receive(signal);
    };
  }

  /** Carries out what the state machine asked for. A fault in one effect fails its own turn, and no other. */
  perform(effects: Effect<string, TurnHandle>[]): void {
    for (const effect of effects) {
      try {
        if ("turn" in effect) effect.turn.apply(effect);
        else this.#perform(effect);
      } catch (err) {
        this.#setup.log("error", { err }, "a message of the server's could not be handled");
        const error = asAdapterError(err, "Protocol", "a message of the server's could not be handled");
        if ("turn" in effect) this.perform(this.machine.stop(effect.turn, error));
      }
    }
  }

  #perform(effect: Exclude<Effect<string, TurnHandle>, { turn: TurnHandle }>): void {
    const { listener, log } = this.#setup;
    switch (effect.type) {
      case "refuse": {
        const { ask, routed } = effect;
        if (!routed)
          log("warn", { requestId: ask.id, kind: ask.kind }, "refused a request that belongs to no running turn");
        const result = ask.kind === "call" ? ask.encode(REFUSED_CALL) : ask.encode("decline");
        return void this.#reply(ask.id, { result });
      }
      case "reject":
        log("warn", { requestId: effect.id }, `rejected a request: ${effect.message}`);
        return void this.#reply(effect.id, { flaw: effect.flaw, message: effect.message });
      case "adopt": {
        const { owner, threadId, turnId } = effect;
        const held = this.#held.get(threadId);
        return void (held ? held.push({ type: "started", threadId, turnId }) : listener.adopt(owner, turnId));
      }
      case "halt":
        return void listener.halt(effect.owner, effect.turnId);
      case "usage":
        return void listener.usage(effect.owner, effect.metered);
      case "leftovers":
        this.#atWork[effect.running ? "add" : "delete"](effect.owner);
        return void listener.leftovers(effect.owner, effect.running);
      case "unloaded":
        return void listener.unloaded(effect.owner);
    }
  }

  /** Answers a request if it is still open, and resolves on the write. A late answer is dropped. */
  answer(ask: Ask, result: unknown): Promise<void> {
    return this.machine.claim(ask) ? this.#reply(ask.id, { result }) : Promise.resolve();
  }

  /** Fails everything in progress with `error`, and stops the child or leaves the server. */
  close(error: AdapterError): Promise<void> {
    this.#fail(error);
    return this.stop();
  }

  /** Ends the transport. Once that is done, a child's commands have ended too. */
  stop(): Promise<void> {
    return this.transport.stop(this.#setup.options.timeouts.closeMs);
  }

  /** Whose a thread is. If its turn is being picked up, that is waited for, so that a hook finds the turn. */
  async #ownerOf(threadId: string): Promise<string | undefined> {
    await this.replayFilter?.whenReleased(threadId);
    return this.machine.ownerOf(threadId);
  }

  #reply(id: number | string, reply: Reply): Promise<void> {
    this.replayFilter?.noteAnswer(id, reply);
    return this.client.line.reply(id, reply);
  }

  #fail(error: AdapterError): void {
    if (this.#closed) return;
    this.#closed = error;
    for (const watcher of this.#watchers) watcher(error);
    this.client.line.close(error);
    this.client.close?.();
    this.overruns.clear();
    this.perform(this.machine.abandon(error));
    for (const key of this.#atWork) this.#setup.listener.leftovers(key, false);
  }
}
