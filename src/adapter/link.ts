import type { Effect, Metered, TurnEffect } from "../conversations/effects.js";
import { Machine } from "../conversations/machine.js";
import type { Ask, Signal } from "../conversations/signals.js";
import type { Client, Dialect, ServerOptions } from "../dialects/dialect.js";
import type { AdapterError } from "../errors.js";
import type { Child } from "../process/child.js";
import { Connection, RPC_CODES } from "../rpc/connection.js";
import type { Transcript } from "../rpc/transcript.js";

import type { Options } from "./arguments.js";
import type { Log } from "./log.js";

/** A turn, as the link sees it. */
export interface TurnHandle {
  apply(effect: TurnEffect<TurnHandle>): void;
}

/** What a link reports beyond a single turn. */
export interface LinkListener {
  adopt(key: string, turnId: string): void;
  halt(key: string, turnId: string): void;
  usage(key: string, metered: Metered): void;
  unloaded(key: string): void;
  notification(method: string, params: unknown): void;
}

/** What every link of an adapter is made with. */
export interface LinkSetup {
  dialect: Dialect;
  options: Options;
  server: ServerOptions;
  log: Log;
  listener: LinkListener;
  noise(line: string): void;
  transcript: Transcript | undefined;
}

const REFUSED_CALL = { success: false, output: "the call was not run to its end: its turn is not running" };

/**
 * One child and all state that dies with it. Messages go from its connection through the dialect to the state
 * machine, whose effects are carried out here.
 */
export class Link {
  readonly child: Child;
  readonly connection: Connection;
  readonly client: Client;
  readonly machine: Machine<string, TurnHandle>;
  readonly #setup: LinkSetup;
  readonly #watchers = new Set<(error: AdapterError) => void>();
  readonly #held = new Map<string | undefined, Signal[]>();
  #severed: AdapterError | undefined;

  constructor(child: Child, setup: LinkSetup, env: NodeJS.ProcessEnv) {
    const { dialect, options, listener } = setup;
    const { limits, timeouts } = options;
    const receive = (signal: Signal): void => {
      const held = this.#held.size > 0 ? this.#held.get(signal.threadId) : undefined;
      if (held && (held.length > 0 || signal.type === "started")) held.push(signal);
      else this.perform(this.machine.receive(signal));
    };
    this.child = child;
    this.#setup = setup;
    this.machine = new Machine(limits);
    this.connection = new Connection(
      child,
      { envelope: dialect.envelope, transcript: setup.transcript, maxLineBytes: limits.maxLineBytes, ...timeouts },
      {
        notification: (method, params) => {
          this.client.notice(method, params, receive);
          listener.notification(method, params);
        },
        request: (id, method, params) => receive(this.client.request(id, method, params)),
        noise: setup.noise,
        lost: (excerpt, error) => this.perform(this.machine.fail(error, dialect.threadNamedIn(excerpt))),
        broken: (error) => void this.close(error),
      },
    );
    this.client = dialect.connect(this.connection, setup.server, env);
    // With either pipe gone the child is of no use. Its exit then says why.
    child.stdin.on("error", () => void child.stop(timeouts.closeMs));
    child.stdout.on("end", () => void child.stop(timeouts.closeMs));
    void child.gone.then((error) => {
      if (this.alive) setup.transcript?.add({ dir: "exit" });
      this.#sever(error);
    });
  }

  get alive(): boolean {
    return !this.#severed;
  }

  /** Calls `watcher`, with the reason, once the link can no longer be used. It returns the way to stop watching. */
  whenSevered(watcher: (error: AdapterError) => void): () => void {
    if (this.#severed) watcher(this.#severed);
    else this.#watchers.add(watcher);
    return () => this.#watchers.delete(watcher);
  }

  /** Keeps back any turn that the server starts on a thread, until the function that this returns is called. */
  holdTurns(threadId: string): () => void {
    const held: Signal[] = [];
    this.#held.set(threadId, held);
    return () => {
      this.#held.delete(threadId);
      for (const signal of held) this.perform(this.machine.receive(signal));
    };
  }

  /** Carries out what the state machine asked for. */
  perform(effects: Effect<string, TurnHandle>[]): void {
    const { listener, log } = this.#setup;
    for (const effect of effects) {
      switch (effect.type) {
        case "refuse": {
          const { ask, routed } = effect;
          if (!routed)
            log("warn", { requestId: ask.id, kind: ask.kind }, "refused a request that belongs to no running turn");
          void this.connection.reply(ask.id, {
            result: ask.kind === "call" ? ask.encode(REFUSED_CALL) : ask.encode("decline"),
          });
          break;
        }
        case "reject":
          log("warn", { requestId: effect.id }, `rejected a request: ${effect.message}`);
          void this.connection.reply(effect.id, { error: { code: RPC_CODES[effect.flaw], message: effect.message } });
          break;
        case "adopt":
        case "halt":
          listener[effect.type](effect.owner, effect.turnId);
          break;
        case "usage":
          listener.usage(effect.owner, effect.metered);
          break;
        case "unloaded":
          listener.unloaded(effect.owner);
          break;
        default:
          effect.turn.apply(effect);
      }
    }
  }

  /** Answers a request if it is still open, and resolves on the write. A late answer is dropped. */
  answer(ask: Ask, result: unknown): Promise<void> {
    return this.machine.claim(ask) ? this.connection.reply(ask.id, { result }) : Promise.resolve();
  }

  /** Fails everything in progress with `error`, and stops the child. */
  close(error: AdapterError): Promise<void> {
    this.#sever(error);
    return this.child.stop(this.#setup.options.timeouts.closeMs);
  }

  #sever(error: AdapterError): void {
    if (this.#severed) return;
    this.#severed = error;
    for (const watcher of this.#watchers) watcher(error);
    this.connection.close(error);
    this.perform(this.machine.abandon(error));
  }
}
