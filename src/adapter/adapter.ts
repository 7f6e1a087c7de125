import { randomUUID } from "node:crypto";
import { z } from "zod";
import type { TurnResult } from "../conversations/events.js";
import type { HistoryPage, HistoryQuery } from "../conversations/history.js";
import type { Input, Parts } from "../conversations/input.js";
import { type Account, type Model, type ServerInfo, unsupported } from "../dialects/dialect.js";
import { AdapterError, withDiagnostics } from "../errors.js";
import { Diagnostics } from "../process/diagnostics.js";
import type { Deliver, JournalEntry, Recovered } from "../store/records.js";
import type { Infer, Schema } from "../tools/schema.js";
import { check, checkInput, checkKey, checkOptions, checkTurnOptions } from "./arguments.js";
import { assemble, dismantle } from "./assemble.js";
import { compactNow } from "./compaction.js";
import type { Job } from "./conversation.js";
import { type Core, whileOpen } from "./core.js";
import { addEntries } from "./inbox.js";
import { attach, erase, fork } from "./lineage.js";
import type { AdapterOptions } from "./options.js";
import { takeOver, whileIdle } from "./ownership.js";
import {
  type ContextUsage,
  type ConversationInfo,
  conversations,
  history,
  journal,
  type Stats,
  stats,
  usage,
} from "./reports.js";
import { exportConversation, importConversation, type Snapshot } from "./snapshot.js";
import { startTurn } from "./start.js";
import { closeThread } from "./threads.js";
import type { Turn, TurnOptions } from "./turn.js";

/** A key's ordered queue of input, kept in the store and drained by any turn on that key. */
export interface Inbox {
  /** Resolves once the entry is stored. `deliver` is `"next"` by default. */
  add(input: Input, options?: { deliver?: Deliver }): Promise<void>;
  /** Adds several entries: all of them, or none. */
  addAll(inputs: readonly Input[], options?: { deliver?: Deliver }): Promise<void>;
  /** How many entries the server has not recorded yet. */
  size(): Promise<number>;
}

/** The type of `result.output` for a turn's `outputSchema`. */
type OutputOf<Given> = Given extends undefined ? undefined : Infer<Given>;

const inboxOptions = z.strictObject({ deliver: z.enum(["next", "now", "wake"]).default("next") });
const importOptions = z.strictObject({ replace: z.boolean().default(false) });
const closeOptions = z.strictObject({
  drainMs: z
    .number()
    .min(0)
    .max(2 ** 31 - 1)
    .default(0),
});

/** An adapter's insides, for raw access to its server. @internal */
export let coreOf: (adapter: Adapter) => Core;

/** Many conversations, by key, over one app-server child. */
export class Adapter implements AsyncDisposable {
  readonly #core: Core;
  readonly #diagnostics: Diagnostics;
  #closing: Promise<void> | undefined;

  static {
    coreOf = (adapter) => adapter.#core;
  }

  private constructor(core: Core, diagnostics: Diagnostics) {
    this.#core = core;
    this.#diagnostics = diagnostics;
  }

  /** Starts the server and shakes hands with it. */
  static async open(options: AdapterOptions = {}): Promise<Adapter> {
    const diagnostics = new Diagnostics();
    try {
      return new Adapter(await assemble(checkOptions(options), diagnostics), diagnostics);
    } catch (error) {
      throw withDiagnostics(error, diagnostics.read);
    }
  }

  /** The server's version and what it offers. */
  get server(): ServerInfo {
    return this.#core.supervisor.info;
  }

  /** Starts a turn on a key, and resolves once the server has accepted it. The key's first turn starts its thread. */
  startTurn<Given extends Schema | undefined = undefined>(
    key: string,
    input: Input,
    options?: Omit<TurnOptions, "outputSchema"> & { outputSchema?: Given },
  ): Promise<Turn<OutputOf<Given>>> {
    return this.#on(key, (core) => {
      if (options !== undefined) checkTurnOptions(options);
      const parts = checkInput(input, core.options.limits);
      core.dialect.check(options ?? {}, parts);
      return startTurn(core, key, parts, { ...options }) as Promise<Turn<OutputOf<Given>>>;
    });
  }

  /** `startTurn`, then `result()`. */
  async run<Given extends Schema | undefined = undefined>(
    key: string,
    input: Input,
    options?: Omit<TurnOptions, "outputSchema"> & { outputSchema?: Given },
  ): Promise<TurnResult<OutputOf<Given>>> {
    return (await this.startTurn(key, input, options)).result();
  }

  /** The turn that is running on a key, if any. */
  activeTurn(key: string): Turn<unknown> | undefined {
    const active = this.#core.keys.peek(key)?.active;
    return active?.live.id ? active.turn : undefined;
  }

  /** A stop button: interrupts the key's turn, and drops its queued turns and background jobs. */
  async interrupt(key: string): Promise<void> {
    checkKey(key);
    const conversation = this.#core.keys.peek(key);
    if (!conversation) return;
    const { tickets, active, jobs } = conversation;
    conversation.waking = [];
    for (const ticket of tickets)
      if (ticket !== active?.ticket)
        ticket.abort(new AdapterError("Interrupted", "the key was interrupted before this turn started"));
    await Promise.all([active?.turn.interrupt(), ...jobs.map((job) => job.cancel("dropped"))]);
  }

  /** The background jobs that are running, for one key or for all. */
  jobs(key?: string): Job[] {
    const { keys } = this.#core;
    const chosen = key === undefined ? keys.all() : [keys.peek(checkKey(key))];
    return chosen.flatMap((conversation) => conversation?.jobs ?? []).map(({ cancel, ...job }) => job);
  }

  /** Aborts a job and waits for it, after which the model is told that it was cancelled. False if it was not running. */
  async cancelJob(id: string): Promise<boolean> {
    const job = this.#core.keys
      .all()
      .flatMap(({ jobs }) => jobs)
      .find((each) => each.id === id);
    await job?.cancel("cancelled");
    return job !== undefined;
  }

  /** A key's latest tool calls and those still running, in the order they started. */
  journal(key: string): Promise<JournalEntry[]> {
    return this.#on(key, (core) => journal(core, key));
  }

  /** A key's inbox. */
  inbox(key: string): Inbox {
    const addAll: Inbox["addAll"] = (inputs, options = {}) =>
      this.#on(key, (core) => {
        const { deliver } = check(inboxOptions, options, "inbox option");
        const entries = inputs.map((input) => ({ id: randomUUID(), deliver, input: this.#entry(input) }));
        return core.keys.use(key, (conversation) => addEntries(core, conversation, entries));
      });
    return {
      add: (input, options) => addAll([input], options),
      addAll,
      size: () =>
        this.#on(key, ({ keys, ledger }) =>
          keys.use(key, (conversation) => conversation.inOrder("inbox", () => ledger.count("inbox", key))),
        ),
    };
  }

  /** Ends a key's conversation, so that its next turn starts a fresh thread. `Busy` during a turn; harmless twice. */
  closeConversation(key: string): Promise<void> {
    return this.#on(key, (core) => whileIdle(core, key, (conversation) => closeThread(core, conversation)));
  }

  /** Erases a key's history and all that the store has on it, its inbox too. `Busy` during a turn; harmless twice. */
  deleteConversation(key: string): Promise<void> {
    return this.#on(key, (core) => erase(core, key));
  }

  /** Gives `newKey` a conversation of its own that starts with the history of `key`. `Busy` during a turn. */
  fork(key: string, newKey: string): Promise<void> {
    return this.#on(key, (core) => fork(core, key, checkKey(newKey)));
  }

  /** Makes a thread that was made elsewhere, on the same server home, the conversation of `key`. */
  attach(key: string, threadId: string): Promise<void> {
    return this.#on(key, (core) => attach(core, key, check(z.string().min(1), threadId, "thread id")));
  }

  /** A key's conversation as plain JSON, to back up or to move to another home. `Busy` during a turn. */
  exportConversation(key: string): Promise<Snapshot> {
    return this.#on(key, (core) => exportConversation(core, key));
  }

  /**
   * Checks a snapshot, and gives its conversation to a key that has none. With `replace` it takes only the history, in
   * place of the key's own, and leaves the key's inbox, journal and idempotency keys as they are.
   */
  importConversation(key: string, snapshot: Snapshot, options: { replace?: boolean } = {}): Promise<void> {
    return this.#on(key, (core) =>
      importConversation(core, key, snapshot, check(importOptions, options, "import option").replace),
    );
  }

  /** The adapter's gauges, as they are now. */
  stats(): Stats {
    return stats(this.#core);
  }

  /** Every conversation in the store, the most recently active first. */
  conversations(): Promise<ConversationInfo[]> {
    return this.#guard(conversations);
  }

  /** A page of a key's turns, as the server has recorded them. */
  history(key: string, query: Partial<HistoryQuery> = {}): Promise<HistoryPage> {
    return this.#on(key, (core) => history(core, key, query));
  }

  /** The size of a key's context, its window, and what the conversation has spent. */
  usage(key: string): Promise<ContextUsage> {
    return this.#on(key, (core) => usage(core, key));
  }

  /** Has the model summarise a key's history, and resolves when that has finished. `Busy` during a turn. */
  compact(key: string, options: Pick<TurnOptions, "signal" | "context"> = {}): Promise<void> {
    return this.#on(key, (core) => {
      checkTurnOptions(options);
      return compactNow(core, key, options);
    });
  }

  /** The models that the server offers. */
  models(): Promise<Model[]> {
    return this.#guard(async ({ supervisor }) => (await supervisor.link()).client.models?.() ?? this.#lacks("models"));
  }

  /** The server's login, and its rate limits. */
  account(): Promise<Account> {
    return this.#guard(
      async ({ supervisor }) => (await supervisor.link()).client.account?.() ?? this.#lacks("accounts"),
    );
  }

  /**
   * The turns and launches that were cut off when their host died or closed. Once they have been listed here, or
   * their key has been used, later adapters do not list them again.
   */
  recovered(): Recovered {
    const core = this.#core;
    const found = { turns: [...core.cutOff.turns.values()], launches: [...core.cutOff.launches.values()] };
    const keys = new Set([...found.turns, ...found.launches].map(({ key }) => key));
    for (const key of keys) if (core.state === "open" && !core.keys.peek(key)) void takeOver(core, key);
    return structuredClone(found);
  }

  /** The child's stderr: whole up to 1 MiB, beyond that its head and tail. */
  diagnostics(): string {
    return this.#diagnostics.read();
  }

  /** Stops the child, after letting running turns finish for up to `drainMs`. Stored conversations stay. */
  async close(options: { drainMs?: number } = {}): Promise<void> {
    const { drainMs } = check(closeOptions, options, "close option");
    this.#closing ??= dismantle(this.#core, drainMs);
    return this.#closing;
  }

  [Symbol.asyncDispose](): Promise<void> {
    return this.close();
  }

  #lacks(what: string): never {
    throw unsupported(what, this.server.dialect);
  }

  #entry(input: Input): Parts {
    const parts = checkInput(input, this.#core.options.limits);
    if (parts.length === 0) throw new AdapterError("InvalidArgument", "an inbox entry cannot be empty");
    this.#core.dialect.check({}, parts);
    return parts;
  }

  #on<Result>(key: string, work: (core: Core) => Promise<Result>): Promise<Result> {
    return this.#guard((core) => {
      checkKey(key);
      return work(core);
    });
  }

  #guard<Result>(work: (core: Core) => Promise<Result>): Promise<Result> {
    return whileOpen(this.#core, work);
  }
}
