import { AdapterError } from "../../errors.js";
import { READ_RESULT } from "../../tools/read-result.js";
import { ignore } from "../../waiting.js";
import type { Config, ServerOptions, ThreadSettings } from "../contract/settings.js";
import type { Thread } from "../contract/thread.js";
import { unsupported } from "../dialect.js";
import { offersReader } from "../shared/host-tools.js";
import { refused } from "../wire.js";
import { FoldersInUse } from "./confinement/folders-in-use.js";
import { disabledSkills } from "./confinement/operator.js";
import { explainSandbox } from "./confinement/sandbox.js";
import { checkIsolates } from "./confinement/served.js";
import { withProviderValues } from "./confinement/variables.js";
import type { HookChannel } from "./hooks.js";
import { declares, declareTools, directNamespaces, HOST, type Layout } from "./host-tools.js";
import { type Declaration, readMemo } from "./memo.js";
import { withExtra } from "./outgoing.js";
import { pathOf } from "./queries.js";
import { explainLoad, explainThread, NO_SUCH_PROVIDER } from "./refusals.js";
import type { Params, Server } from "./server.js";
import type { ServerFacts } from "./server-facts.js";
import { configOf } from "./setup.js";
import { spawnHookTrust } from "./sub-agent-trust.js";
import { hasSpawnHook, needsSpawnHook } from "./sub-agents.js";
import { CodexThread, readThread, type ThreadHost } from "./thread.js";
import { isHere, metaOf } from "./thread-files/index.js";
import { byPath, HOST_PROVIDER, safeguards, type ThreadParams, threadParams } from "./thread-params.js";
import { onceUnloaded } from "./unloading.js";

/** What a loader takes from its client. */
export interface Loading {
  host: ThreadHost;
  options: ServerOptions;
  facts: ServerFacts;
  hooks: HookChannel | undefined;
  /** The server's environment. */
  env: NodeJS.ProcessEnv;
}

type Opened = ReturnType<typeof readThread>;

/** Loads the threads of one server. */
export class ThreadLoader {
  readonly folders = new FoldersInUse();
  readonly #server: Server;
  readonly #host: ThreadHost;
  readonly #options: ServerOptions;
  readonly #facts: ServerFacts;
  readonly #hooks: HookChannel | undefined;
  readonly #env: NodeJS.ProcessEnv;
  #spawnTrust: Promise<Config> | undefined;

  constructor({ host, options, facts, hooks, env }: Loading) {
    this.#server = host.server;
    this.#host = host;
    this.#options = options;
    this.#facts = facts;
    this.#hooks = hooks;
    this.#env = env;
  }

  /** Starts a new thread. `extra` holds the host's own members for the request. */
  async start(settings: ThreadSettings, extra?: object): Promise<Thread> {
    const layout = await this.layoutFor(settings);
    const shared = await this.#threadParams(settings, layout ?? "plain");
    const moved = shared.runtimeWorkspaceRoots?.map((cwd) => ({ environmentId: "local", cwd }));
    const params: Params<"thread/start"> = {
      ...shared,
      environments: settings.builtinTools === false ? [] : moved,
      dynamicTools: declareTools(settings, layout),
    };
    const opened = await this.#inFolder(settings, () =>
      this.#server.request("thread/start", withExtra(params, extra), readThread),
    )
      .catch(explainThread)
      .catch(explainSandbox);
    return this.#toThread(opened, shared, settings, {
      layout: layout ?? "plain",
      hasReader: !!layout && offersReader(settings),
    });
  }

  /** Resumes a thread, or forks it and loads the fork. */
  async load(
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
    // The server also keeps a service tier that the thread once had, unless it is given one.
    if (this.#facts.version) params.serviceTier ??= await this.#configuredTier(settings);
    const open = (): Promise<Opened> =>
      this.#inFolder(settings, () => onceUnloaded(() => this.#server.request(method, params, readThread)));
    const opened = await open()
      .catch(async (error) => {
        if (!refused(error, /is archived/)) throw error;
        await this.#server.request("thread/unarchive", { threadId });
        return open();
      })
      .catch(async (error) => {
        // A fork can take the current provider in place of one that is gone. A resume cannot.
        if (method !== "thread/fork" || !refused(error, NO_SUCH_PROVIDER) || providerId === HOST_PROVIDER) throw error;
        params.modelProvider = await this.providerFor(settings);
        return open();
      })
      .catch(explainThread)
      .catch(explainLoad)
      .catch(explainSandbox);
    const wanted = await this.layoutFor(settings);
    // A model with cells would never call a plain tool that is named like one of its own.
    const lacks = (wanted === "namespace" && layout === "plain") || (offersReader(settings) && !declaration.hasReader);
    const { path = "" } = opened.thread;
    const isOutdated = isHere(path) && ((!!wanted && lacks) || (await this.lacksSubAgents(path, settings)));
    return this.#toThread(opened, params, settings, { ...declaration, isOutdated });
  }

  /** Where a new thread has the host's tools. With none, or for a server that names no version, they have no layout. */
  async layoutFor({ tools, model, config }: ThreadSettings): Promise<Layout | undefined> {
    const setup = tools.length > 0 ? await this.#facts.setup() : undefined;
    return setup && (setup.knows(model ?? config?.model?.toString()) ? "namespace" : "plain");
  }

  /**
   * Whether a new thread would have sub-agents, and this one has none. A thread that began with no built-in tools is
   * marked as having none, and the server never lifts that mark.
   */
  async lacksSubAgents(path: string, { builtinTools, model, config }: ThreadSettings): Promise<boolean> {
    if (builtinTools === false || (await metaOf(path)).multi_agent_version !== "disabled") return false;
    const setup = await this.#facts.setup();
    const enabledIn = (given: Config = {}): unknown => given["agents.enabled"] ?? Object(given.agents).enabled;
    const isEnabled = enabledIn(config) ?? enabledIn(this.#options.config) ?? setup?.config.agents?.enabled;
    return isEnabled !== false && setup?.subAgentsOf(model ?? config?.model?.toString()) !== "disabled";
  }

  /** The id of the provider that a new thread would get. */
  async providerFor({ provider, config }: ThreadSettings): Promise<string> {
    if (provider) return HOST_PROVIDER;
    const given = config?.model_provider ?? this.#options.config?.model_provider;
    return given?.toString() ?? (await configOf(this.#server)).model_provider ?? "openai";
  }

  #inFolder(settings: ThreadSettings, load: () => Promise<Opened>): Promise<Opened> {
    return this.#host.isLocal && this.#facts.version ? this.folders.during(settings, load) : load();
  }

  async #toThread(
    opened: Opened,
    asked: ThreadParams,
    settings: ThreadSettings,
    declaration: Declaration & { isOutdated?: boolean },
  ): Promise<Thread> {
    const again = this.#options.connected ? asked : undefined;
    const thread = new CodexThread(this.#host, opened, settings, declaration, again, disabledSkills(asked.config));
    try {
      // A thread that is at work keeps the settings that its last host gave it, and that host has checked them.
      const isOurs = !(again && thread.wasAtWork);
      if (isOurs) await this.#facts.confinement?.check(opened, asked, settings);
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
    return given?.toString() ?? (await this.#facts.setup())?.config.service_tier ?? null;
  }

  #hasHooks(settings: ThreadSettings): boolean {
    return this.#options.checksStops || this.#holdsActionsOf(settings);
  }

  #holdsActionsOf({ isolation, approvalPolicy }: ThreadSettings): boolean {
    return this.#options.holdsActions || (isolation !== undefined && approvalPolicy === "untrusted");
  }

  /** A thread that was made elsewhere has no memo, so its file must tell. */
  async #declarationOf(threadId: string, { tools }: ThreadSettings): Promise<Declaration> {
    if (!this.#facts.version || tools.length === 0) return { layout: "plain", hasReader: false };
    const { dynamic_tools: declared = [] } = await metaOf(await pathOf(this.#server, threadId));
    const inside = declared.find(({ type, name }) => type === "namespace" && name === HOST)?.tools;
    const layout = Array.isArray(inside) && inside.length >= tools.length ? "namespace" : "plain";
    return { layout, hasReader: declares(declared, READ_RESULT) };
  }

  async #threadParams(settings: ThreadSettings, layout: Layout, providerId?: string): Promise<ThreadParams> {
    if (settings.isolation && this.#options.connected) checkIsolates(this.#hooks?.relay?.site);
    if (settings.isolation && !(this.#options.isolates && this.#facts.confinement)) {
      const message = "this server cannot isolate a key, as it does not say where its home is. Set `isolation: false`";
      throw new AdapterError("Unsupported", message, { code: "noSandbox" });
    }
    if (settings.network && !this.#facts.confinement)
      throw unsupported("`network`, as it does not say where its home is", "codex");
    const [setup, confined = {}] = await Promise.all([
      directNamespaces(settings, layout).length > 0 ? this.#facts.setup() : undefined,
      this.#facts.confinement?.of(settings),
    ]);
    const guards = this.#facts.version ? safeguards(settings, this.#options, layout, setup) : {};
    const hooks =
      this.#hasHooks(settings) &&
      (await this.#hooks?.configFor(
        this.#holdsActionsOf(settings),
        byPath(settings.config),
        byPath(this.#options.config),
      ));
    const config =
      settings.config && (this.#options.connected ? settings.config : withProviderValues(settings.config, this.#env));
    const spawning = await this.#trustingSpawnHook(settings, hooks || {});
    return threadParams(
      { ...settings, config },
      this.#options,
      { ...guards, ...hooks, ...spawning },
      confined,
      providerId,
    );
  }

  /** The config with which a thread trusts the hook for sub-agents too, beside those that `hooks` or the host's own config trust. */
  async #trustingSpawnHook(settings: ThreadSettings, hooks: Config): Promise<Config> {
    const isDefined = hasSpawnHook(this.#options) || this.#hooks?.relay?.site !== undefined;
    if (!this.#facts.version || !isDefined || !needsSpawnHook(settings) || this.#holdsActionsOf(settings)) return {};
    this.#spawnTrust ??= spawnHookTrust(this.#server).catch((error) => {
      this.#spawnTrust = undefined;
      throw error;
    });
    const others =
      hooks["hooks.state"] ?? byPath(settings.config)["hooks.state"] ?? byPath(this.#options.config)["hooks.state"];
    return { "hooks.state": { ...(await this.#spawnTrust), ...Object(others) } };
  }
}
