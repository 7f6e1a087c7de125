import { setImmediate } from "node:timers/promises";
import { checkKey } from "../checking.js";
import type { Review, TurnResult } from "../conversations/events.js";
import type { HistoryPage, HistoryQuery } from "../conversations/history.js";
import type { Input, ReviewTarget } from "../conversations/input.js";
import type { ApprovalAnswer, ApprovalRequest, FileChange } from "../conversations/requests.js";
import { isJson } from "../defined.js";
import type { Account, Login } from "../dialects/contract/accounts.js";
import type { Model, ServerInfo } from "../dialects/contract/client.js";
import { offered } from "../dialects/dialect.js";
import { AdapterError, withDiagnostics } from "../errors.js";
import type { Rewound } from "../features/checkpoints/checkpoints.js";
import type { ForkedFiles } from "../features/checkpoints/fork-files.js";
import type { Files } from "../features/files/handle.js";
import type { Snapshot } from "../features/snapshots/snapshot.js";
import type { WatchEntry } from "../keys/feed/feed.js";
import type { WatchOptions } from "../keys/feed/watcher.js";
import type { Job } from "../keys/inbox/jobs.js";
import type { Key } from "../keys/key.js";
import type { ReviewOptions, Turn, TurnOptions } from "../keys/turn/turn.js";
import { Diagnostics } from "../process/diagnostics.js";
import type { ServerSetting } from "../servers/setting.js";
import type { Supervisor } from "../servers/supervisor.js";
import type { JournalEntry, Recovered } from "../store/records.js";
import type { Infer, Schema } from "../tools/schema.js";
import { deferred, within } from "../waiting.js";
import {
  checkCloseOptions,
  checkOptions,
  checkReviewOptions,
  checkServerOption,
  checkTurnOptions,
} from "./arguments.js";
import type { Assembly } from "./assemble.js";
import type { OwnerCall } from "./at-owner.js";
import { type HeadStart, headStart } from "./head-start.js";
import type { Inbox } from "./inbox-handle.js";
import type { AdapterOptions } from "./options.js";
import type { ContextUsage, ConversationInfo, ConversationQuery, Stats } from "./reports.js";

/** The type of `result.output` for a turn's `outputSchema`. */
type OutputOf<Given> = Given extends undefined ? undefined : Infer<Given>;

/** Names one of the adapter's servers: by its id once a key has used it, and before that by its whole setting. */
export interface ServerOption {
  server?: string | ServerSetting;
}

/** The module that the methods call. The first `open` loads it, before any adapter exists. */
let operations: typeof import("./operations.js");

/** What the package's own entry points may do with an adapter beyond its public methods. @internal */
export let internals: {
  partsOf(adapter: Adapter): Assembly;
  /** Runs `work` as one of the adapter's own methods would. */
  guard<Result>(adapter: Adapter, work: (parts: Assembly) => Promise<Result>): Promise<Result>;
};

/** Many conversations, by key, over one app-server child. `Context` is the type of the turns' `context`. */
export class Adapter<Context = unknown> implements AsyncDisposable {
  readonly #parts: Assembly;
  readonly #diagnostics: Diagnostics;
  /** An open adapter keeps Node running, also while it has no child and only waits for another process. */
  readonly #awake = setInterval(() => {}, 2 ** 30);
  #closing: Promise<unknown> | undefined;

  static {
    internals = {
      partsOf: (adapter) => adapter.#parts,
      guard: (adapter, work) => adapter.#guard(work),
    };
  }

  private constructor(parts: Assembly, diagnostics: Diagnostics) {
    this.#parts = parts;
    this.#diagnostics = diagnostics;
  }

  /** Starts the server and shakes hands with it. */
  static open<Context = unknown>(options: AdapterOptions<NoInfer<Context>> = {}): Promise<Adapter<Context>> {
    return Adapter.#open(options as AdapterOptions) as Promise<Adapter<Context>>;
  }

  static async #open(options: AdapterOptions): Promise<Adapter> {
    const diagnostics = new Diagnostics();
    let start: HeadStart | undefined;
    try {
      start = await headStart(checkOptions(options), diagnostics);
      const [loaded, dialect] = await Promise.all([import("./operations.js"), start.dialect.load()]);
      operations = loaded;
      const opened = deferred<Adapter>();
      const parts = await operations.assemble(start, dialect, async (method, args) => {
        const known = operations.AT_OWNER.find((name) => name === method);
        if (!known)
          throw new AdapterError("Unsupported", `the key's owner runs an older codex-host, which has no ${method}`);
        const adapter = await opened.promise;
        return Reflect.apply(adapter[known], adapter, args);
      });
      parts.checkpoints.open(parts);
      opened.resolve(new Adapter(parts, diagnostics));
      return await opened.promise;
    } catch (error) {
      start?.child?.release();
      await start?.child?.transport.stop(start.options.timeouts.closeMs);
      throw withDiagnostics(error, diagnostics.read);
    }
  }

  /** The server's version and what it offers. */
  get server(): ServerInfo {
    return this.#parts.servers.own.info;
  }

  /** Starts a turn on a key, and resolves once the server has accepted it. The key's first turn starts its thread. */
  startTurn<Given extends Schema | undefined = undefined>(
    key: string,
    input: Input,
    options?: Omit<TurnOptions<Context>, "outputSchema"> & { outputSchema?: Given },
  ): Promise<Turn<OutputOf<Given>>> {
    return this.#on(key, ({ starter }, { checkTurn }) => {
      return starter.start({ input: checkTurn(input, options), options: { ...options } }) as Promise<
        Turn<OutputOf<Given>>
      >;
    });
  }

  /** `startTurn`, then `result()`. */
  async run<Given extends Schema | undefined = undefined>(
    key: string,
    input: Input,
    options?: Omit<TurnOptions<Context>, "outputSchema"> & { outputSchema?: Given },
  ): Promise<TurnResult<OutputOf<Given>>> {
    return (await this.startTurn(key, input, options)).result();
  }

  /** Has the server's reviewer look at changes in the key's folder, as a turn whose `output` has the findings. */
  review(key: string, target: ReviewTarget, options: ReviewOptions<Context> = {}): Promise<Turn<Review>> {
    return this.#on(key, ({ starter }) => {
      const review = operations.checks.review(target);
      return starter.start({ input: [], options: { ...checkReviewOptions(options) }, review }) as Promise<Turn<Review>>;
    });
  }

  /** The turn that this process runs or follows on a key, if any. */
  activeTurn(key: string): Turn<unknown> | undefined {
    const runner = this.#parts.keys.peek(key)?.runner;
    return (runner?.active ?? runner?.requests.find(({ elsewhere }) => elsewhere))?.handle;
  }

  /** A key's running turn from its start, and then every later one. Any number may watch, and none affects a turn. */
  watch(key: string, options: WatchOptions = {}): AsyncIterableIterator<WatchEntry> {
    return this.#parts.feeds.watch(checkKey(key), operations.checks.watch(options));
  }

  /** The requests that `onApproval` has deferred and nobody has decided, for one key or for all in the store. */
  pendingApprovals(key?: string): Promise<ApprovalRequest[]> {
    return this.#guard(({ approvals }) => approvals.pending(key === undefined ? key : checkKey(key)));
  }

  /**
   * Answers a deferred request. False if it is no longer pending. If its turn is gone, the model is told in a new one
   * or, with `wake: false`, in the key's next.
   */
  decide(id: string, answer: ApprovalAnswer, options: { wake?: boolean } = {}): Promise<boolean> {
    return this.#guard(async (parts) => {
      const { approvals, keys, timeouts } = parts;
      const { wake } = operations.checks.decide(options);
      const key = await approvals.decide(String(id), operations.checks.decision(answer), (key, verdict) =>
        keys.use(key, ({ records }) => records.addDecision(id, { ...verdict, wake })),
      );
      // The decision is stored, so an owner that is slow to answer does not hold up the caller.
      if (key !== undefined) await within(operations.tellOwner(parts, key), timeouts.graceMs);
      return key !== undefined;
    });
  }

  /** A stop button: interrupts the key's turn, and ends its queued turns, jobs, commands and sub-agents. */
  async interrupt(key: string): Promise<void> {
    await this.#parts.keys.use(checkKey(key), (it) => it.interrupt());
  }

  /** The background jobs that are running in this process, for one key or for all. */
  jobs(key?: string): Job[] {
    const { keys } = this.#parts;
    return (key === undefined ? keys.all() : [keys.peek(checkKey(key))]).flatMap((it) => it?.jobs.list() ?? []);
  }

  /** Aborts a job and waits for it, after which the model is told that it was cancelled. False if it was not running. */
  async cancelJob(id: string): Promise<boolean> {
    const { keys, store, sharesStore, state } = this.#parts;
    const owner = keys.all().find(({ jobs }) => jobs.list().some((job) => job.id === id));
    await owner?.jobs.cancel("cancelled", id);
    if (owner || !sharesStore || state === "closed") return owner !== undefined;
    const call = (await store.rows("launch")).find((row) => row.id === id);
    const letter = { type: "cancelJob", id } as const;
    return !!call && (await keys.use(call.key, ({ ownership }) => ownership.ask(letter)))?.value === true;
  }

  /** A key's latest tool calls and those still running, in the order they started. */
  journal(key: string): Promise<JournalEntry[]> {
    return this.#guard((parts) => operations.journal(parts, checkKey(key)));
  }

  /** A key's inbox. */
  inbox(key: string): Inbox<Context> {
    return operations.inboxOf((work) => this.#on(key, work), this.#parts.timed);
  }

  /** Loads or starts a key's thread ahead of its first turn, which then costs what a later one does. Harmless at any time. */
  prepare(key: string): Promise<void> {
    return this.#on(key, async (it, { settings }) => {
      // A key that is busy, here or in another process, has its thread loaded.
      await it
        .whileIdle(async () => it.thread.load(await settings(key)))
        .catch((error) => {
          if (error.code !== "turnRunning" && error.code !== "keyOwned") throw error;
        });
    });
  }

  /** Ends a key's conversation, so that its next turn starts a fresh thread. `Busy` during a turn; harmless twice. */
  closeConversation(key: string): Promise<void> {
    return this.#atOwner(key, { method: "closeConversation", args: [] }, operations.close);
  }

  /** Erases a key's history and all that the store has on it, its inbox too. `Busy` during a turn; harmless twice. */
  deleteConversation(key: string): Promise<void> {
    return this.#atOwner(key, { method: "deleteConversation", args: [] }, (it) => operations.erase(it));
  }

  /**
   * Gives `newKey` a conversation of its own with the history of `key`, or its part before a turn. With `files`, its
   * `cwd` gets the files as they were then. `Busy` during a turn.
   */
  fork(key: string, newKey: string, options: { beforeTurnId?: string; files: true }): Promise<ForkedFiles>;
  fork(key: string, newKey: string, options?: { beforeTurnId?: string; files?: boolean }): Promise<void>;
  fork(key: string, newKey: string, options: object = {}): Promise<unknown> {
    return this.#atOwner(key, { method: "fork", args: [newKey, options] }, (source, parts) =>
      parts.keys.use(checkKey(newKey), async (target) => {
        const { beforeTurnId, files } = operations.checks.fork(options);
        const copied = files ? await operations.forkFiles(parts.checkpoints, source, target, beforeTurnId) : undefined;
        await operations.fork(source, target, beforeTurnId);
        return copied;
      }),
    );
  }

  /** Drops a turn and all after it. With `files`, it also puts back the files that they changed. `Busy` during a turn. */
  rewind(key: string, turnId: string, options: { files: true; inbox?: boolean }): Promise<Required<Rewound>>;
  rewind(key: string, turnId: string, options?: { files?: boolean; inbox?: boolean }): Promise<Rewound>;
  rewind(key: string, turnId: string, options: { files?: boolean; inbox?: boolean } = {}): Promise<Rewound> {
    return this.#atOwner(key, { method: "rewind", args: [turnId, options] }, (it, parts) => {
      return operations.rewind(parts.checkpoints, it, operations.checks.id(turnId), operations.checks.rewind(options));
    });
  }

  /** With `checkpoints`, what the turns from one to another changed, by default all of them. `Busy` during a turn. */
  changes(key: string, range: { from?: string; to?: string } = {}): Promise<FileChange[]> {
    return this.#atOwner(key, { method: "changes", args: [range] }, (it, { checkpoints }) =>
      it.whileIdle(() => checkpoints.changes(it, operations.checks.changes(range))),
    );
  }

  /** The files in a key's `cwd`, for uploads and downloads. It works during a turn, and from any process. */
  files(key: string): Files {
    return operations.filesOf(checkKey(key), (work) => this.#guard(work));
  }

  /** Sets a conversation's title, or the host's own JSON for it, which `conversations` gives back. `null` deletes one. */
  describe(key: string, description: { title?: string | null; data?: unknown }): Promise<void> {
    return this.#on(key, (it) => operations.describe(it, operations.checks.description(description)));
  }

  /** Makes a thread that was made elsewhere, on the same server home, the conversation of `key`. */
  attach(key: string, threadId: string): Promise<void> {
    return this.#atOwner(key, { method: "attach", args: [threadId] }, (it) =>
      operations.attach(it, operations.checks.id(threadId)),
    );
  }

  /** A key's conversation as plain JSON, to back up or to move to another home. `Busy` during a turn. */
  exportConversation(key: string): Promise<Snapshot> {
    return this.#atOwner(key, { method: "exportConversation", args: [] }, operations.exportConversation);
  }

  /**
   * Checks a snapshot, and gives its conversation to a key that has none. With `replace` it takes only the history, in
   * place of the key's own, and leaves the key's inbox, journal and idempotency keys as they are.
   */
  importConversation(key: string, snapshot: Snapshot, options: { replace?: boolean } = {}): Promise<void> {
    return this.#atOwner(key, { method: "importConversation", args: [snapshot, options] }, async (it, parts) => {
      await operations.importConversation(it, snapshot, operations.checks.import(options).replace);
      parts.timed.imported();
    });
  }

  /** The gauges of this process, as they are now: of all keys and the adapter's own server, or of one `server`. */
  stats(options: { server?: string } = {}): Stats {
    return operations.stats(this.#parts, this.#find(options));
  }

  /** The conversations in the store, or a page of them, in the order of their keys. */
  conversations(query: ConversationQuery = {}): Promise<ConversationInfo[]> {
    return this.#guard((parts) => operations.conversations(parts, operations.checks.query(query)));
  }

  /** A page of a key's turns, as the server has recorded them. */
  history(key: string, query: Partial<HistoryQuery> = {}): Promise<HistoryPage> {
    return this.#on(key, (it) => operations.history(it, query));
  }

  /** The size of a key's context, its window, and what the conversation has spent. */
  usage(key: string): Promise<ContextUsage> {
    return this.#guard((parts) => operations.usage(parts, checkKey(key)));
  }

  /** Has the model summarise a key's history, and resolves when that has finished. `Busy` during a turn. */
  compact(key: string, options: Pick<TurnOptions<Context>, "signal" | "context"> = {}): Promise<void> {
    const isCarried = options?.context === undefined || isJson(options.context);
    const args = [isCarried ? { context: options?.context } : {}];
    const uncarried = isCarried ? undefined : "a `context` that is not JSON";
    return this.#atOwner(key, { method: "compact", args, uncarried, signal: options?.signal }, (it) => {
      const { signal, context } = checkTurnOptions(options);
      return operations.compactNow(it, { signal, context });
    });
  }

  /** The models that the server offers. */
  models(options: ServerOption = {}): Promise<Model[]> {
    return this.#onServer(options, async (server) => {
      const { client } = await server.session();
      return offered(client.models?.bind(client), "models", server.setting.dialect)();
    });
  }

  /** The server's login, and its rate limits. */
  account(options: ServerOption = {}): Promise<Account> {
    return this.#onServer(options, async (server) =>
      offered((await server.session()).client.accounts, "accounts", server.setting.dialect).account(),
    );
  }

  /** Logs the server in, for all its keys that have no `provider`. By device code, it resolves once the user has done their part. */
  login(login: Login, options: ServerOption = {}): Promise<void> {
    return this.#onServer(options, (server) => server.login(operations.checks.login(login)));
  }

  /** Logs the server out, and deletes the stored login. */
  logout(options: ServerOption = {}): Promise<void> {
    return this.#onServer(options, (server) => server.login(undefined));
  }

  /** The turns and calls that were cut off when their host died or closed. Each is listed until its key is next used. */
  recovered(): Recovered {
    return structuredClone(this.#parts.recovery.found);
  }

  /** The child's stderr: whole up to 1 MiB, beyond that its head and tail. */
  diagnostics(options: { server?: string } = {}): string {
    return (this.#find(options)?.diagnostics ?? this.#diagnostics.read)();
  }

  /** Replaces the child. Running turns get up to `drainMs` and then fail with `Unavailable`; new ones wait. */
  restart({ server, ...options }: { drainMs?: number } & ServerOption = {}): Promise<void> {
    return this.#onServer({ server }, (supervisor) => {
      const { drainMs } = checkCloseOptions(options, "restart");
      return supervisor.replace(() => this.#parts.keys.drained(supervisor, drainMs));
    });
  }

  /** Stops the child, after letting running turns finish for up to `drainMs`. Stored conversations stay. */
  async close(options: { drainMs?: number } = {}): Promise<void> {
    const { drainMs } = checkCloseOptions(options);
    this.#closing ??= Promise.all([this.#parts.close(drainMs), this.#parts.checkpoints.close(this.#parts)]);
    await this.#closing.finally(() => clearInterval(this.#awake));
  }

  [Symbol.asyncDispose](): Promise<void> {
    return this.close();
  }

  /** The server that an option names, which must be known by now. */
  #find(options: ServerOption): Supervisor | undefined {
    const given = checkServerOption(options);
    const id = typeof given === "object" ? given.id : given;
    const found = id === undefined ? undefined : this.#parts.servers.find(id);
    if (found || id === undefined) return found;
    const message = `no key has used a server with the id ${JSON.stringify(id)} yet. Pass its whole \`server\` setting, or run a turn on it first`;
    throw new AdapterError("InvalidArgument", message, { code: "serverUnknown" });
  }

  /** Runs `work` on the server that an option names, which keeps its place meanwhile. */
  #onServer<Result>(options: ServerOption, work: (server: Supervisor) => Promise<Result>): Promise<Result> {
    return this.#guard(async ({ servers, closed }) => {
      const given = checkServerOption(options);
      const user = { isAtRest: false, evict: async () => {} };
      const server = await servers.use(typeof given === "object" ? given : this.#find(options)?.setting, user, closed);
      try {
        return await work(server);
      } catch (error) {
        throw withDiagnostics(error, server.diagnostics);
      } finally {
        servers.touch(user);
        servers.leave(user);
      }
    });
  }

  #on<Result>(key: string, work: (key: Key, parts: Assembly) => Promise<Result>): Promise<Result> {
    return this.#guard((parts) => parts.keys.use(checkKey(key), (it) => work(it, parts)));
  }

  /** Runs a method in the process that owns its key. `args` are the method's arguments after the key. */
  #atOwner<Result>(
    key: string,
    call: OwnerCall,
    work: (key: Key, parts: Assembly) => Promise<Result>,
  ): Promise<Result> {
    return this.#on(key, (it, parts) =>
      operations.atOwner(it, { ...call, args: [key, ...call.args] }, () => work(it, parts)),
    );
  }

  /** Runs one of the host's calls, unless the adapter is closed. Whatever it throws carries the child's stderr. */
  async #guard<Result>(work: (parts: Assembly) => Promise<Result>): Promise<Result> {
    try {
      if (this.#parts.state !== "open")
        throw new AdapterError("Unavailable", "the adapter is closed", { retryable: false });
      return await work(this.#parts);
    } catch (error) {
      // A host that retries at once would never let the event loop bring what it is waiting for.
      if (error instanceof AdapterError && error.retryable) await setImmediate();
      throw withDiagnostics(error, this.#diagnostics.read);
    }
  }
}
