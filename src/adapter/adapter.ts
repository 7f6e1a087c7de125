import { z } from "zod";
import { check, checkKey } from "../checking.js";
import type { TurnResult } from "../conversations/events.js";
import type { HistoryPage, HistoryQuery } from "../conversations/history.js";
import type { Input } from "../conversations/input.js";
import { type Account, type Model, type ServerInfo, unsupported } from "../dialects/dialect.js";
import { withDiagnostics } from "../errors.js";
import { Diagnostics } from "../process/diagnostics.js";
import type { JournalEntry, Recovered } from "../store/records.js";
import type { Infer, Schema } from "../tools/schema.js";
import { checkCloseOptions, checkInput, checkOptions, checkTurnOptions } from "./arguments.js";
import { assemble, dismantle } from "./assemble.js";
import { compactNow } from "./compaction.js";
import type { Job } from "./conversation.js";
import { type Core, whileOpen } from "./core.js";
import { type Inbox, inboxOf } from "./inbox-handle.js";
import { journal } from "./journal.js";
import { attach, erase, fork } from "./lineage.js";
import type { AdapterOptions } from "./options.js";
import { takeOver, whileIdle } from "./ownership.js";
import {
  type ContextUsage,
  type ConversationInfo,
  conversations,
  history,
  type Stats,
  stats,
  usage,
} from "./reports.js";
import { exportConversation, importConversation, type Snapshot } from "./snapshot.js";
import { startTurn } from "./start.js";
import { cancelJob, interruptKey, jobsOf } from "./stopping.js";
import { closeThread } from "./threads.js";
import type { Turn, TurnOptions } from "./turn.js";

/** The type of `result.output` for a turn's `outputSchema`. */
type OutputOf<Given> = Given extends undefined ? undefined : Infer<Given>;

const importOptions = z.strictObject({ replace: z.boolean().default(false) });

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
    await interruptKey(this.#core, checkKey(key));
  }

  /** The background jobs that are running, for one key or for all. */
  jobs(key?: string): Job[] {
    return jobsOf(this.#core, key === undefined ? key : checkKey(key));
  }

  /** Aborts a job and waits for it, after which the model is told that it was cancelled. False if it was not running. */
  cancelJob(id: string): Promise<boolean> {
    return cancelJob(this.#core, id);
  }

  /** A key's latest tool calls and those still running, in the order they started. */
  journal(key: string): Promise<JournalEntry[]> {
    return this.#on(key, (core) => journal(core, key));
  }

  /** A key's inbox. */
  inbox(key: string): Inbox {
    return inboxOf(key, (work) => this.#on(key, work));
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
    const { drainMs } = checkCloseOptions(options);
    this.#closing ??= dismantle(this.#core, drainMs);
    return this.#closing;
  }

  [Symbol.asyncDispose](): Promise<void> {
    return this.close();
  }

  #lacks(what: string): never {
    throw unsupported(what, this.server.dialect);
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
