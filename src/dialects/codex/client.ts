import type { Item, Warning } from "../../conversations/events.js";
import type { HistoryPage, HistoryQuery } from "../../conversations/history.js";
import type { Notice, Request } from "../../conversations/signals.js";
import { defined } from "../../defined.js";
import type { Requester, RequestId } from "../../rpc/connection.js";
import { ignore } from "../../waiting.js";
import type {
  Archive,
  Client,
  Deletion,
  Line,
  Model,
  PastRequests,
  Restart,
  ServerInfo,
  Surroundings,
} from "../contract/client.js";
import type { ServerOptions, ThreadSettings } from "../contract/settings.js";
import type { Thread } from "../contract/thread.js";
import type { Dialect, DialectFront } from "../dialect.js";
import { type MessageReader, openJsonRpc } from "../json-rpc.js";
import { text } from "../wire.js";
import { CodexArchive } from "./archive.js";
import { Confinement } from "./confinement/index.js";
import { checkServed } from "./confinement/served.js";
import { parseDelta } from "./deltas.js";
import { greet, initialize, isBefore } from "./handshake.js";
import { history } from "./history.js";
import { hookEvents } from "./hook-definitions.js";
import { HookChannel } from "./hooks.js";
import { whatChildLacks } from "./lacking.js";
import { ThreadLoader } from "./loading.js";
import { CodexAccounts, toWire } from "./login.js";
import { ModelRequests } from "./model-requests.js";
import { readNotification } from "./notifications.js";
import { UNUSED_NOTIFICATIONS } from "./opening.js";
import { models, pathOf } from "./queries.js";
import { RepeatedCells } from "./repeated-cells.js";
import { ANSWERED, readRequest } from "./requests.js";
import { retriesIn } from "./retry-log.js";
import { Reviews } from "./reviews.js";
import type { Server } from "./server.js";
import { ServerFacts } from "./server-facts.js";
import { configOf } from "./setup.js";
import type { ThreadHost } from "./thread.js";
import { requestsSince, usageIn } from "./thread-files/index.js";
import { scrub } from "./thread-files/scrubbing.js";
import { ifSaved } from "./unconfirmed.js";

/** From this release on, a turn's context reaches the model whole and as tool output. */
const CONTEXT_AS_OUTPUT = "0.177.0";

const CAPABILITIES = {
  hostTools: true,
  steer: true,
  followUp: false,
  compaction: true,
  fork: true,
  rewind: true,
  review: true,
  history: true,
  models: true,
  account: true,
};

/** What the dialect needs once it has a server to speak to. */
export const connecting: Omit<Dialect, keyof DialectFront> = {
  muted: UNUSED_NOTIFICATIONS,
  answered: ANSWERED,
  connect: (options, child) => new CodexClient(options, child),
};

const FRAMING = { envelope: {}, shortcut: parseDelta, ping: { method: "thread/loaded/list", params: { limit: 1 } } };

/** One `codex app-server`, spoken to in our terms. */
class CodexClient implements Client, MessageReader {
  readonly line: Line;
  readonly archive: Archive;
  readonly deletion: Deletion;
  readonly accounts: CodexAccounts;
  readonly #server: Server;
  readonly #options: ServerOptions;
  readonly #underway = new Map<string, Item>();
  readonly #warnings = new Map<string, Warning[] | "running">();
  readonly #blocked = new Map<string, string>();
  readonly #child: Surroundings;
  readonly #hooks: HookChannel | undefined;
  readonly #host: ThreadHost;
  readonly #facts: ServerFacts;
  readonly #loader: ThreadLoader;
  readonly #cells: RepeatedCells;
  /** The folder of the server's databases, if that is not its home. */
  #databases: string | undefined;

  constructor(options: ServerOptions, child: Surroundings) {
    const line = openJsonRpc(FRAMING, this, child);
    const server: Server = line.rpc;
    const facts = new ServerFacts(server);
    this.line = line;
    this.#facts = facts;
    this.#host = {
      server,
      warn: options.warn,
      isLocal: !options.connected,
      lacksGit: options.isolates && !options.connected,
      missed: {
        observe: (notice) => this.#hooks?.observe(notice),
        // The file of a plain server can be read only if it is on this machine.
        usageIn: (file, through) =>
          this.#hooks?.relay?.site ? this.#hooks.relay.usageIn(file, through) : usageIn(file),
      },
      underway: this.#underway,
      reviews: new Reviews(server, options.warn),
      requests: new ModelRequests(child.bounds.stalledMs),
      takesContext: () => this.#facts.version !== undefined && !isBefore(this.#facts.version, CONTEXT_AS_OUTPUT),
      setup: () => this.#facts.setup(),
    };
    this.#cells = new RepeatedCells(server);
    this.#child = child;
    child.transport.stderr?.on("data", (log: Buffer) => {
      for (const turnId of retriesIn(log)) this.#host.requests.retried(turnId, (notice) => child.receive(notice));
    });
    // A turn that is picked up may have hooks although this host has none.
    const hasHooks = options.connected || hookEvents(options).length > 0;
    this.#hooks = hasHooks ? new HookChannel(line.rpc, child, options) : undefined;
    this.#server = server;
    this.#options = options;
    this.#loader = new ThreadLoader({ host: this.#host, options, facts, hooks: this.#hooks, env: child.env });
    this.archive = new CodexArchive(server, facts, this.#loader);
    this.deletion = this.archive;
    this.accounts = new CodexAccounts(server, facts, options.config);
  }

  async handshake(): Promise<ServerInfo | { startAgainWith: Restart }> {
    const { userAgent, version, home } = await greet(this.#server, this.#options);
    this.#facts.home = home;
    this.#facts.version = version;
    this.accounts.noteLogin();
    await this.#server.notify("initialized");
    const relay = this.#hooks?.relay;
    if (relay) {
      await relay.greet();
      checkServed(relay.site, this.#options);
      this.#host.lacksGit = relay.site !== undefined;
    }
    const startAgainWith = version && (await this.#surveyChild());
    if (startAgainWith) return { startAgainWith };
    return defined({ dialect: "codex", version, userAgent, capabilities: { ...CAPABILITIES } });
  }

  async tidy(): Promise<void> {
    if (this.#facts.home) await scrub(this.#facts.home, this.#databases ?? this.#facts.home);
  }

  async greetAgain(through: Requester): Promise<void> {
    await initialize(through, this.#options);
    await through.notify("initialized");
    if (this.#hooks?.relay?.site) await this.#hooks.relay.greet(through);
  }

  get home(): string | undefined {
    return this.#facts.home;
  }

  close(): void {
    // The turns of a server that we did not start run on.
    if (!this.#options.connected) this.#host.requests.abandon((notice) => this.#child.receive(notice));
    this.#hooks?.close();
    this.accounts.close();
    const { transport, bounds } = this.#child;
    // Once the child is gone, stopping it only waits for what it has left running.
    void transport.gone.then(() => transport.stop(bounds.closeMs)).then(() => this.#loader.folders.close());
  }

  notice(method: string, params: unknown, receive: (notice: Notice) => void): void {
    if (method === "account/login/completed") return void this.accounts.complete(params);
    if (method === "turn/completed") this.#cells.forget(Object(params).threadId);
    if (method === "thread/closed") this.#loader.folders.unloaded(Object(params).threadId);
    const hooks = this.#hooks;
    if (hooks?.relay?.takes(method, params)) return;
    if (hooks && method.startsWith("hook/")) hooks.noteRun(params, method === "hook/completed");
    const { reviews, requests } = this.#host;
    const pass = this.#facts.version
      ? (notice: Notice): void => requests.pass(ifSaved(notice, requests), receive)
      : receive;
    const emit =
      hooks || reviews.any
        ? (notice: Notice): void => {
            hooks?.observe(notice);
            if (reviews.has(notice.threadId)) reviews.pass(notice, pass);
            else pass(notice);
          }
        : pass;
    readNotification(method, params, {
      emit,
      warn: this.#options.warn,
      underway: this.#underway,
      warnings: this.#warnings,
      announcesTurns: this.#facts.version !== undefined,
      blocked: this.#blocked,
    });
  }

  request(id: RequestId, method: string, params: unknown): Request {
    const request = readRequest(id, method, params, this.#underway);
    const { ask, threadId } = request;
    const { requests } = this.#host;
    if (ask?.kind === "call") requests.called(threadId);
    if (ask?.kind === "call" && ask.inCell && threadId && this.#facts.version)
      ask.checkCell = () => this.#cells.check(threadId, request.turnId);
    if (ask?.kind !== "approval") return request;
    const encode: typeof ask.encode = (decision) => {
      if (decision === "cancel") requests.stopped(threadId);
      return ask.encode(decision);
    };
    return { ...request, ask: { ...ask, encode } };
  }

  answer(method: string, params: unknown): Promise<unknown> | undefined {
    const { onTokenRefresh } = this.#options;
    if (method !== "account/chatgptAuthTokens/refresh" || !onTokenRefresh) return undefined;
    const accountId = text.parse(Object(params).previousAccountId);
    return (async () => toWire(await onTokenRefresh({ accountId })))();
  }

  startThread(settings: ThreadSettings, extra?: object): Promise<Thread> {
    return this.#loader.start(settings, extra);
  }

  resumeThread(threadId: string, settings: ThreadSettings, memo: string | undefined): Promise<Thread> {
    return this.#loader.load("thread/resume", threadId, settings, memo);
  }

  history(threadId: string, query: HistoryQuery): Promise<HistoryPage> {
    return history(this.#server, threadId, query, this.#facts.version !== undefined);
  }

  requestsSince(threadId: string, time: number): Promise<PastRequests[]> {
    return requestsSince((id) => pathOf(this.#server, id), threadId, time);
  }

  models(): Promise<Model[]> {
    return models(this.#server);
  }

  /** Begins the survey that the first thread needs, and finds what the child lacks for its login and its providers. */
  async #surveyChild(): Promise<Restart | undefined> {
    const { env } = this.#child;
    const configured = configOf(this.#server);
    this.#facts.confinement = this.#facts.home
      ? new Confinement(
          this.#server,
          this.#options,
          { ...this.#child, site: this.#hooks?.relay?.site },
          this.#facts.home,
        )
      : undefined;
    this.#facts.confinement?.survey(configured).catch(ignore);
    const [own, lacks] = await Promise.all([
      configured,
      this.#options.connected ? undefined : whatChildLacks(this.#server, env, this.#options.config, configured),
    ]);
    this.#databases = own.sqlite_home ?? env.CODEX_SQLITE_HOME;
    return lacks;
  }
}
