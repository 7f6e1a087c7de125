import PQueue from "p-queue";
import * as z from "zod";
import type { Item, Warning } from "../../conversations/events.js";
import type { HistoryPage, HistoryQuery } from "../../conversations/history.js";
import type { Notice, Request } from "../../conversations/signals.js";
import { defined } from "../../defined.js";
import { AdapterError, unlessMissing } from "../../errors.js";
import type { Requester, RequestId } from "../../rpc/connection.js";
import { READ_RESULT } from "../../tools/read-result.js";
import { VERSION } from "../../version.js";
import { ignore } from "../../waiting.js";
import type {
  Account,
  Accounts,
  Archive,
  Client,
  Config,
  Dialect,
  DialectFront,
  Line,
  Login,
  Model,
  Restart,
  ServerInfo,
  ServerOptions,
  Surroundings,
  Thread,
  ThreadSettings,
} from "../dialect.js";
import { unsupported } from "../dialect.js";
import { type MessageReader, openJsonRpc } from "../json-rpc.js";
import { reading, refused, text } from "../wire.js";
import { loginStamp } from "./api-key.js";
import { Confinement } from "./confinement/index.js";
import { disabledSkills } from "./confinement/operator.js";
import { explainSandbox } from "./confinement/sandbox.js";
import { checkIsolates, checkServed } from "./confinement/served.js";
import { withProviderValues } from "./confinement/variables.js";
import { parseDelta } from "./deltas.js";
import { HookChannel, hookEvents } from "./hooks.js";
import { declares, declareTools, directNamespaces, HOST, type Layout, wantsReader } from "./host-tools.js";
import { whatChildLacks } from "./lacking.js";
import { Logins, toWire } from "./login.js";
import { type Declaration, readMemo, writeMemo } from "./memo.js";
import { ModelRequests } from "./model-requests.js";
import { readNotification } from "./notifications.js";
import { withExtra } from "./outgoing.js";
import {
  account,
  explainLoad,
  explainThread,
  forked,
  history,
  models,
  NO_SUCH_PROVIDER,
  pathOf,
  turnsFrom,
} from "./queries.js";
import { ANSWERED, readRequest } from "./requests.js";
import { Reviews } from "./reviews.js";
import type { Params, Server } from "./server.js";
import { configOf, type Setup, setupOf } from "./setup.js";
import { hasSpawnHook, needsSpawnHook, spawnHookTrust } from "./sub-agents.js";
import { CodexThread, readThread, type ThreadHost } from "./thread.js";
import {
  exportThread,
  Forks,
  hasInstructions,
  importThreads,
  isHere,
  metaOf,
  reviseThread,
  usageIn,
} from "./thread-files/index.js";
import { noteDeletion, scrub } from "./thread-files/scrubbing.js";
import { byPath, HOST_PROVIDER, safeguards, type ThreadParams, threadParams } from "./thread-params.js";
import { onceUnloaded } from "./unloading.js";

/** Frequent notifications that we have no use for, and ask the server to spare us. */
const UNUSED_NOTIFICATIONS = [
  "account/rateLimits/updated",
  "item/commandExecution/terminalInteraction",
  "item/fileChange/patchUpdated",
  "item/plan/delta",
  "item/reasoning/summaryPartAdded",
  "remoteControl/status/changed",
  "skills/changed",
  "thread/goal/cleared",
  "thread/readState/changed",
  "thread/settings/updated",
];

/** The oldest release that is supported. In 0.160 a steer waits for the model, and calls do not run in parallel. */
export const OLDEST = "0.172.0";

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

const readGreeting = reading(z.object({ userAgent: text, codexHome: text }).catch({}));

/** What the dialect needs once it has a server to speak to. */
export const speech: Omit<Dialect, keyof DialectFront> = {
  muted: UNUSED_NOTIFICATIONS,
  answered: ANSWERED,
  connect: (options, child) => new CodexClient(options, child),
};

const FRAMING = { envelope: {}, shortcut: parseDelta, ping: { method: "thread/loaded/list", params: { limit: 1 } } };

/** One `codex app-server`, spoken to in our terms. */
class CodexClient implements Client, MessageReader, Archive, Accounts {
  readonly line: Line;
  readonly archive: Archive = this;
  readonly accounts: Accounts = this;
  readonly #server: Server;
  readonly #options: ServerOptions;
  readonly #underway = new Map<string, Item>();
  readonly #warnings = new Map<string, Warning[] | "running">();
  readonly #blocked = new Map<string, string>();
  readonly #forks = new Forks();
  readonly #imports = new PQueue({ concurrency: 1 });
  readonly #child: Surroundings;
  readonly #hooks: HookChannel | undefined;
  /** Only for a server that names its version and its home. */
  #confinement: Confinement | undefined;
  #databases: string | undefined;
  readonly #host: ThreadHost;
  readonly #logins: Logins;
  #home: string | undefined;
  #login: string | undefined;
  #version: string | undefined;
  #setup: Promise<Setup> | undefined;
  #spawnTrust: Promise<Config> | undefined;

  constructor(options: ServerOptions, child: Surroundings) {
    const line = openJsonRpc(FRAMING, this, child);
    const server: Server = line.rpc;
    this.line = line;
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
      requests: new ModelRequests(),
      takesContext: () => this.#version !== undefined && !isBefore(this.#version, CONTEXT_AS_OUTPUT),
      setup: () => this.#askSetup(),
    };
    this.#logins = new Logins(server);
    this.#child = child;
    // A turn that is picked up may have hooks although this host has none.
    const hasHooks = options.connected || hookEvents(options).length > 0;
    this.#hooks = hasHooks ? new HookChannel(line.rpc, child, options) : undefined;
    this.#server = server;
    this.#options = options;
  }

  async handshake(): Promise<ServerInfo | { startAgainWith: Restart }> {
    const { userAgent, codexHome } = await this.#initialize(this.#server).catch((error) =>
      Promise.reject(refused(error, /: Invalid Request$/) ? otherDialect(error) : error),
    );
    if (userAgent?.startsWith("vv-agent")) throw otherDialect();
    const version = /^[^/]*\/(\d+\.\d+\.\d+\S*)/.exec(userAgent ?? "")?.[1];
    if (version && isBefore(version, OLDEST)) {
      const message = `codex ${version} is too old: codex-host needs ${OLDEST} or later. Run \`npm install @openai/codex@latest\`, or name a newer one in the \`executable\` option or CODEX_HOST_EXECUTABLE`;
      throw new AdapterError("Unsupported", message, { code: "serverTooOld" });
    }
    this.#home = codexHome;
    this.#version = version;
    this.#login = loginStamp(codexHome);
    await this.#server.notify("initialized");
    const relay = this.#hooks?.relay;
    if (relay) {
      await relay.greet();
      checkServed(relay.site, this.#options);
      this.#host.lacksGit = relay.site !== undefined;
    }
    const startAgainWith = version && (await this.#settleIn());
    if (startAgainWith) return { startAgainWith };
    return defined({ dialect: "codex", version, userAgent, capabilities: { ...CAPABILITIES } });
  }

  async tidy(): Promise<void> {
    if (this.#home) await scrub(this.#home, this.#databases ?? this.#home);
  }

  async greetAgain(through: Requester): Promise<void> {
    await this.#initialize(through);
    await through.notify("initialized");
    if (this.#hooks?.relay?.site) await this.#hooks.relay.greet(through);
  }

  get home(): string | undefined {
    return this.#home;
  }

  close(): void {
    // The turns of a server that we did not start run on.
    if (!this.#options.connected) this.#host.requests.abandon((notice) => this.#child.receive(notice));
    this.#hooks?.close();
    this.#logins.close();
  }

  notice(method: string, params: unknown, receive: (notice: Notice) => void): void {
    if (method === "account/login/completed") return void this.#logins.complete(params);
    const hooks = this.#hooks;
    if (hooks?.relay?.takes(method, params)) return;
    if (hooks && method.startsWith("hook/")) hooks.noteRun(params, method === "hook/completed");
    const { reviews, requests } = this.#host;
    const pass = this.#version ? (notice: Notice): void => requests.pass(notice, receive) : receive;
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
      announcesTurns: this.#version !== undefined,
      blocked: this.#blocked,
    });
  }

  request(id: RequestId, method: string, params: unknown): Request {
    const request = readRequest(id, method, params, this.#underway);
    const { ask, threadId } = request;
    const { requests } = this.#host;
    if (ask?.kind === "call") requests.called(threadId);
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

  async startThread(settings: ThreadSettings, extra?: object): Promise<Thread> {
    const layout = await this.#layoutFor(settings);
    const shared = await this.#threadParams(settings, layout ?? "plain");
    const moved = shared.runtimeWorkspaceRoots?.map((cwd) => ({ environmentId: "local", cwd }));
    const params: Params<"thread/start"> = {
      ...shared,
      environments: settings.builtinTools === false ? [] : moved,
      dynamicTools: declareTools(settings, layout),
    };
    const opened = await this.#server
      .request("thread/start", withExtra(params, extra), readThread)
      .catch(explainThread)
      .catch(explainSandbox);
    return this.#toThread(opened, shared, settings, {
      layout: layout ?? "plain",
      hasReader: !!layout && wantsReader(settings),
    });
  }

  resumeThread(threadId: string, settings: ThreadSettings, memo: string | undefined): Promise<Thread> {
    return this.#load("thread/resume", threadId, settings, memo);
  }

  async forkThread(
    threadId: string,
    settings: ThreadSettings,
    memo: string | undefined,
    before?: string,
  ): Promise<Thread> {
    const beforeTurnId = before && (await turnsFrom(this.#server, threadId, before)).start;
    return this.#load("thread/fork", threadId, settings, memo, { beforeTurnId });
  }

  async turnsFrom(threadId: string, turnId: string): Promise<string[]> {
    return (await turnsFrom(this.#server, threadId, turnId)).ids;
  }

  async refuseIfForked(ids: string[]): Promise<void> {
    if (this.#home && (await this.#forks.of(this.#home, ids)).length > 0) throw forked();
  }

  async unusedForks(id: string, from: number, to: number): Promise<string[]> {
    return this.#home ? this.#forks.unused(this.#home, id, from, to) : [];
  }

  async reviseThread(
    id: string,
    copy: string,
    settings: ThreadSettings,
    memo: string | undefined,
    changed: string[],
  ): Promise<string | undefined> {
    const home = this.#home;
    if (!home || !isHere(home)) {
      const message = `this key's ${changed.join(", ")} changed, which its thread can follow only where the server's home is on this machine. Set onSettingsChange to "keep" (the old tools and instructions), or call closeConversation to start afresh`;
      throw new AdapterError("InvalidArgument", message, { code: "settingsChanged" });
    }
    const path = await pathOf(this.#server, id);
    // The server names the file of a thread that has had no turn, and has not made it.
    if (!isHere(path)) throw new AdapterError("Server", `the thread ${id} has no file`, { code: "threadMissing" });
    const layout = await this.#layoutFor(settings);
    const { providerId: former = (await metaOf(path)).model_provider } = readMemo(memo);
    const providerId = changed.includes("provider") ? await this.#providerFor(settings) : former;
    const opening = {
      dynamic_tools: declareTools(settings, layout),
      model_provider: providerId,
      // The key's own are sent with each load.
      ...(changed.includes("baseInstructions") && { base_instructions: undefined }),
    };
    await reviseThread(home, path, { id: copy, opening, sameProvider: providerId === former });
    return writeMemo({ layout: layout ?? "plain", hasReader: !!layout && wantsReader(settings) }, providerId);
  }

  async deleteThread(threadId: string): Promise<void> {
    if (this.#home) noteDeletion(this.#home);
    await this.#server.request("thread/delete", { threadId }).catch(explainThread).catch(unlessMissing);
  }

  async mismatches(threadId: string, settings: ThreadSettings): Promise<string[]> {
    const { tools, baseInstructions, developerInstructions, provider, config } = settings;
    const path = await pathOf(this.#server, threadId);
    const { dynamic_tools: declared = [], base_instructions: base, model_provider: providerId } = await metaOf(path);
    const fits = {
      tools: tools.every((tool) => declares(declared, tool)),
      baseInstructions: baseInstructions === undefined || baseInstructions === base?.text,
      developerInstructions:
        developerInstructions === undefined || (await hasInstructions(path, developerInstructions)),
      provider: providerId === (provider ? HOST_PROVIDER : (config?.model_provider ?? providerId)),
    };
    return Object.entries(fits).flatMap(([name, fit]) => (fit ? [] : name));
  }

  history(threadId: string, query: HistoryQuery): Promise<HistoryPage> {
    return history(this.#server, threadId, query, this.#version !== undefined);
  }

  async exportThread(threadId: string): Promise<string> {
    return exportThread(await pathOf(this.#server, threadId), threadId);
  }

  async importThreads(texts: string[], reserved: ReadonlySet<string>): Promise<string[]> {
    const home = this.#home;
    if (!home) throw new AdapterError("Unsupported", "the server does not say where its home is");
    const isTaken = async (id: string) => reserved.has(id) || !!(await pathOf(this.#server, id).catch(unlessMissing));
    // One at a time, or two copies of a thread would both find its id free.
    return this.#imports.add(() => importThreads(home, texts, isTaken));
  }

  loginChanged(): boolean | undefined {
    const now = loginStamp(this.#home);
    return (now ?? this.#login) === undefined ? undefined : now !== this.#login;
  }

  models(): Promise<Model[]> {
    return models(this.#server);
  }

  account(): Promise<Account> {
    return account(this.#server);
  }

  async login(login: Login): Promise<boolean> {
    await this.#logins.login(login);
    this.#login = loginStamp(this.#home);
    return !("accessToken" in login) && this.#options.config?.cli_auth_credentials_store !== "ephemeral";
  }

  async logout(): Promise<void> {
    await this.#server.request("account/logout", undefined);
    this.#login = loginStamp(this.#home);
  }

  #initialize(server: Server): Promise<ReturnType<typeof readGreeting>> {
    const { notifications = [], handshakeMs } = this.#options;
    const params: Params<"initialize"> = {
      clientInfo: { name: "codex-host", version: VERSION },
      capabilities: {
        experimentalApi: true,
        optOutNotificationMethods: UNUSED_NOTIFICATIONS.filter((name) => !notifications.includes(name)),
      },
    };
    return server.request("initialize", params, readGreeting, { ms: handshakeMs, option: "handshakeMs" });
  }

  async #load(
    method: "thread/resume" | "thread/fork",
    threadId: string,
    settings: ThreadSettings,
    memo: string | undefined,
    more?: { beforeTurnId: string | undefined },
  ): Promise<Thread> {
    const { providerId, declaration = await this.#declarationOf(threadId, settings) } = readMemo(memo);
    const { layout } = declaration;
    const own = await this.#threadParams(settings, layout, providerId);
    // Without a `config`, a thread that the server still holds is resumed as it is, with settings that the key has dropped.
    const params = { threadId, ...own, ...more, config: own.config ?? {}, excludeTurns: true };
    // So would a tier that it once had.
    if (this.#version) params.serviceTier ??= await this.#configuredTier(settings);
    const open = (): Promise<ReturnType<typeof readThread>> =>
      onceUnloaded(() => this.#server.request(method, params, readThread));
    const opened = await open()
      .catch(async (error) => {
        if (!refused(error, /is archived/)) throw error;
        await this.#server.request("thread/unarchive", { threadId });
        return open();
      })
      .catch(async (error) => {
        // A fork can take the current provider in place of one that is gone. A resume cannot.
        if (method !== "thread/fork" || !refused(error, NO_SUCH_PROVIDER) || providerId === HOST_PROVIDER) throw error;
        params.modelProvider = await this.#providerFor(settings);
        return open();
      })
      .catch(explainThread)
      .catch(explainLoad)
      .catch(explainSandbox);
    const wanted = await this.#layoutFor(settings);
    // A model with cells would never call a plain tool that is named like one of its own.
    const lacks = (wanted === "namespace" && layout === "plain") || (wantsReader(settings) && !declaration.hasReader);
    const isOutdated = !!wanted && lacks && isHere(opened.thread.path ?? "");
    return this.#toThread(opened, params, settings, { ...declaration, isOutdated });
  }

  /** Where a new thread has the host's tools. With none, or for a server that names no version, they have no layout. */
  async #layoutFor({ tools, model, config }: ThreadSettings): Promise<Layout | undefined> {
    const setup = tools.length > 0 ? await this.#askSetup() : undefined;
    return setup && (setup.knows(model ?? config?.model?.toString()) ? "namespace" : "plain");
  }

  /** The id of the provider that a new thread would get. */
  async #providerFor({ provider, config }: ThreadSettings): Promise<string> {
    if (provider) return HOST_PROVIDER;
    const given = config?.model_provider ?? this.#options.config?.model_provider;
    return given?.toString() ?? (await configOf(this.#server)).model_provider ?? "openai";
  }

  async #toThread(
    opened: ReturnType<typeof readThread>,
    asked: ThreadParams,
    settings: ThreadSettings,
    declaration: Declaration & { isOutdated?: boolean },
  ): Promise<Thread> {
    const again = this.#options.connected ? asked : undefined;
    const thread = new CodexThread(this.#host, opened, settings, declaration, again, disabledSkills(asked.config));
    try {
      // A thread that is at work keeps the settings that its last host gave it, and that host has checked them.
      const isOurs = !(again && thread.wasAtWork);
      if (isOurs) await this.#confinement?.check(opened, asked, settings);
      if (this.#hasHooks(settings) || again) await this.#hooks?.follow(thread.id, settings);
      if (isOurs && this.#hasHooks(settings)) await this.#hooks?.checkReached();
      const [cwd] = asked.runtimeWorkspaceRoots ?? [];
      if (cwd) await this.#server.request("thread/settings/update", { threadId: thread.id, cwd });
    } catch (error) {
      await thread.unload().catch(ignore);
      throw error;
    }
    const hasShell = settings.builtinTools !== false && !this.#holdsActionsOf(settings);
    this.#host.requests.follow(thread.id, { path: opened.thread.path, hasShell });
    return thread;
  }

  async #configuredTier({ config }: ThreadSettings): Promise<string | null> {
    const given = config?.service_tier ?? this.#options.config?.service_tier;
    return given?.toString() ?? (await this.#askSetup())?.config.service_tier ?? null;
  }

  #hasHooks(settings: ThreadSettings): boolean {
    return this.#options.checksStops || this.#holdsActionsOf(settings);
  }

  #holdsActionsOf({ isolation, approvalPolicy }: ThreadSettings): boolean {
    return this.#options.holdsActions || (isolation !== undefined && approvalPolicy === "untrusted");
  }

  /** Begins the survey that the first thread needs, and finds what the child lacks for its login and its providers. */
  async #settleIn(): Promise<Restart | undefined> {
    const { env } = this.#child;
    const configured = configOf(this.#server);
    this.#confinement = this.#home
      ? new Confinement(this.#server, this.#options, { ...this.#child, site: this.#hooks?.relay?.site }, this.#home)
      : undefined;
    this.#confinement?.survey(configured).catch(ignore);
    const [own, lacks] = await Promise.all([
      configured,
      this.#options.connected ? undefined : whatChildLacks(this.#server, env, this.#options.config, configured),
    ]);
    this.#databases = own.sqlite_home ?? env.CODEX_SQLITE_HOME;
    return lacks;
  }

  /** A thread that was made elsewhere has no memo, so its file must tell. */
  async #declarationOf(threadId: string, { tools }: ThreadSettings): Promise<Declaration> {
    if (!this.#version || tools.length === 0) return { layout: "plain", hasReader: false };
    const { dynamic_tools: declared = [] } = await metaOf(await pathOf(this.#server, threadId));
    const inside = declared.find(({ type, name }) => type === "namespace" && name === HOST)?.tools;
    const layout = Array.isArray(inside) && inside.length >= tools.length ? "namespace" : "plain";
    return { layout, hasReader: declares(declared, READ_RESULT) };
  }

  async #threadParams(settings: ThreadSettings, layout: Layout, providerId?: string): Promise<ThreadParams> {
    if (settings.isolation && this.#options.connected) checkIsolates(this.#hooks?.relay?.site);
    if (settings.isolation && !(this.#options.isolates && this.#confinement)) {
      const message = "this server cannot isolate a key, as it does not say where its home is. Set `isolation: false`";
      throw new AdapterError("Unsupported", message, { code: "noSandbox" });
    }
    if (settings.network && !this.#confinement)
      throw unsupported("`network`, as it does not say where its home is", "codex");
    const [setup, confined = {}] = await Promise.all([
      directNamespaces(settings, layout).length > 0 ? this.#askSetup() : undefined,
      this.#confinement?.of(settings),
    ]);
    const guards = this.#version ? safeguards(settings, this.#options, layout, setup) : {};
    const hooks =
      this.#hasHooks(settings) &&
      (await this.#hooks?.configFor(
        this.#holdsActionsOf(settings),
        byPath(settings.config),
        byPath(this.#options.config),
      ));
    const config =
      settings.config &&
      (this.#options.connected ? settings.config : withProviderValues(settings.config, this.#child.env));
    const spawning = await this.#trustingSpawnHook(settings, hooks || {});
    return threadParams(
      { ...settings, config },
      this.#options,
      { ...guards, ...hooks, ...spawning },
      confined,
      providerId,
    );
  }

  /** The config with which a thread trusts that hook too, beside those that `hooks` or the host's own config trust. */
  async #trustingSpawnHook(settings: ThreadSettings, hooks: Config): Promise<Config> {
    const isDefined = hasSpawnHook(this.#options) || this.#hooks?.relay?.site !== undefined;
    if (!this.#version || !isDefined || !needsSpawnHook(settings) || this.#holdsActionsOf(settings)) return {};
    this.#spawnTrust ??= spawnHookTrust(this.#server).catch((error) => {
      this.#spawnTrust = undefined;
      throw error;
    });
    const others =
      hooks["hooks.state"] ?? byPath(settings.config)["hooks.state"] ?? byPath(this.#options.config)["hooks.state"];
    return { "hooks.state": { ...(await this.#spawnTrust), ...Object(others) } };
  }

  #askSetup(): Promise<Setup> | undefined {
    if (!this.#version) return undefined;
    this.#setup ??= setupOf(
      this.#server,
      this.#confinement?.survey().then(({ config }) => config),
    ).catch((error) => {
      this.#setup = undefined;
      throw error;
    });
    return this.#setup;
  }
}

/** A build from source calls itself 0.0.0, and counts as the newest. */
function isBefore(version: string, other: string): boolean {
  // `localeCompare` would do this too, but takes longer to load than the handshake takes.
  const padded = (each: string): string => each.replace(/\d+/g, (number) => number.padStart(9, "0"));
  return !version.startsWith("0.0.0") && padded(version) < padded(other);
}

function otherDialect(cause?: unknown): AdapterError {
  return new AdapterError(
    "Unsupported",
    'the server does not speak the codex dialect. For a vv-agent server, set `dialect: "vv-agent"`',
    { cause },
  );
}
