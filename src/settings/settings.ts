import { createHash } from "node:crypto";
import { resolve } from "node:path";
import type { Budget } from "../conversations/usage.js";
import { canonical, defined } from "../defined.js";
import type { AllowedPaths, Config, ServerOptions, ThreadSettings } from "../dialects/contract/settings.js";
import type { DialectFront } from "../dialects/dialect.js";
import { DIALECTS } from "../dialects/index.js";
import { AdapterError, asAdapterError } from "../errors.js";
import { realOr } from "../paths.js";
import { OWN_SERVER, type ServerSetting } from "../servers/setting.js";
import type { Tool } from "../tools/tool.js";
import { prepareTools, type Queues, type Toolbox } from "../tools/toolbox.js";
import { deferred } from "../waiting.js";
import { gitFoldersOf } from "../workspace/git-folders.js";
import { accessAroundPrograms } from "../workspace/git-programs.js";
import { checkConfinement, withDefaults, withIsolationRemedy } from "./defaults.js";
import { hiddenPaths } from "./hidden.js";
import type { Isolation } from "./isolation.js";

/** Settings that may differ from key to key. They are never stored. */
export interface ConversationSettings<Context = unknown> {
  model?: string;
  reasoningEffort?: string;
  /** The provider's tier, such as `"priority"` or `"flex"`. */
  serviceTier?: string;
  /** A Responses API endpoint to use in place of the server's own login. */
  provider?: { baseUrl: string; apiKey?: string };
  /** The folder that the agent works in. Giving one gives the agent a shell, and one for each key isolates the keys. */
  cwd?: string;
  /** Replaces the server's system prompt. */
  baseInstructions?: string;
  developerInstructions?: string;
  tools?: readonly Tool<unknown, Context>[];
  /** `"code"` adds an `exec` tool that calls the others from JavaScript. The default is `"direct"`. */
  toolMode?: "direct" | "code";
  /**
   * `false` leaves the model only the host's tools: no shell, files or web. That is the default without `cwd`,
   * `sandbox`, `isolation`, `checkpoints` and `approvalPolicy`.
   */
  builtinTools?: boolean;
  /** The default is `"read-only"`. */
  sandbox?: "read-only" | "workspace-write" | "danger-full-access";
  /** The default is `"on-request"` with an `onApproval` or `onUserInput`, and `"never"` without. */
  approvalPolicy?: "untrusted" | "on-request" | "never";
  /** Keeps the key's commands and file tools within its `cwd`, a HOME of its own and the folders listed. It is on for a `cwd` from `conversation`. */
  isolation?: Isolation;
  /** Paths that commands may read although they are hidden by default, such as the user's `.npmrc`. */
  readable?: readonly string[];
  /** The hosts that commands may reach, by name or address. By default there are none. */
  network?: { allow: readonly string[] };
  /** What each of the key's turns may use. */
  budget?: Budget;
  /** Records the `cwd` around each turn, for `result.changes` and for a rewind with its files. It needs git. */
  checkpoints?: boolean;
  config?: Config;
  /** What to do when tools or instructions differ from those the thread was made with. The default is `"migrate"`. */
  onSettingsChange?: "error" | "keep" | "migrate";
  /** The server that the key lives on, if not the adapter's own. */
  server?: ServerSetting;
  /** vv-agent only: which agent to talk to. */
  agentKey?: string;
  /** vv-agent only: kept with the thread. */
  metadata?: Record<string, unknown>;
}

type Options = ConversationSettings & {
  conversation?(key: string): ConversationSettings | undefined | Promise<ConversationSettings | undefined>;
  compaction?: ServerOptions["compaction"];
  timeouts: Record<"requestMs", number>;
  env?: NodeJS.ProcessEnv;
  store?: { path?: string };
};

/** A key's settings for one turn. */
export interface Settings {
  server: ServerSetting | undefined;
  thread: ThreadSettings;
  toolbox: Toolbox;
  budget: Budget | undefined;
  checkpoints: boolean;
  /** A hash of each setting that a thread cannot change. This is all of the settings that is stored. */
  fingerprint: Record<string, string>;
  /** A hash of all that the server is told. When it changes, the thread is loaded afresh. */
  hash: string;
  onChange: "error" | "keep" | "migrate";
}

/** Gives a key's settings. */
export type SettingsSource = (key: string) => Promise<Settings>;

type AllowedPathsOf = (key: string, isolation: Exclude<Isolation, false>, settings: Settings) => Promise<AllowedPaths>;

/** Checks the adapter's own settings. What it returns makes the source that lays each key's over them. */
export async function openSettings(
  options: Options,
  dialect: DialectFront,
  checkSettings: (given: ConversationSettings) => ConversationSettings,
): Promise<
  (allowedPathsOf: AllowedPathsOf, otherHomes: (server: ServerSetting | undefined) => string[]) => SettingsSource
> {
  // The adapter's own `config` is on the command line, so a thread needs only its key's.
  const shared: ConversationSettings = { ...options, config: undefined };
  const cwd = resolve(options.cwd ?? ".");
  dialect.check({ compaction: options.compaction, config: options.config });
  const queues: Queues = new Map();
  const base = { ...withDefaults(shared, {}, dialect), cwd };
  let compiled = [...(options.tools ?? [])];
  let defaults = await compile({ ...base, tools: compiled }, dialect, queues);
  /** An MCP server's list of tools changes in place. */
  const currentDefaults = async (): Promise<Settings> => {
    const tools = [...(options.tools ?? [])];
    if (tools.length === compiled.length && tools.every((tool, at) => tool === compiled[at])) return defaults;
    defaults = await compile({ ...base, tools }, dialect, queues);
    compiled = tools;
    return defaults;
  };
  return (allowedPathsOf, otherHomes) => async (key) => {
    const answer = options.conversation && (await ask(options, key));
    const own = answer == null ? undefined : checkSettings(answer);
    const { server } = own ?? {};
    if (server?.id === OWN_SERVER && Object.keys(defined(server)).length > 1)
      throw new AdapterError(
        "InvalidArgument",
        `the server id "${OWN_SERVER}" names the adapter's own. Give this one another`,
      );
    const its = server?.dialect ? DIALECTS[server.dialect] : dialect;
    const given = withDefaults(shared, own ?? {}, its);
    try {
      const settings = own ? await compile({ ...given, cwd: own.cwd ?? cwd }, its, queues) : await currentDefaults();
      if (given.builtinTools === false && !given.isolation) return settings;
      const isolation = given.isolation ? await allowedPathsOf(key, given.isolation, settings) : undefined;
      const hidden = hiddenPaths(options.store?.path, options.env?.HOME);
      // What a key may do in its repository is worked out when its thread is loaded, so a new repository reloads that.
      const mayUseGit = isolation || given.sandbox === "workspace-write";
      const top = mayUseGit ? realOr(settings.thread.cwd ?? ".") : undefined;
      const repository = top && gitFoldersOf(top);
      const isGuarded = repository && given.sandbox === "workspace-write" && process.platform === "linux";
      const gitPrograms = isGuarded ? await accessAroundPrograms(top, repository, hidden) : undefined;
      const paths = { isolation, hidden, readable: given.readable?.map(realOr), gitPrograms };
      // The homes of other servers are left out of the hash, or each new server would reload every thread.
      return {
        ...settings,
        thread: { ...settings.thread, ...paths, hidden: [...hidden, ...otherHomes(server).map(realOr)] },
        hash: digest([settings.hash, paths, repository]),
      };
    } catch (error) {
      throw given.isolation && (own?.isolation ?? shared.isolation) === undefined ? withIsolationRemedy(error) : error;
    }
  };
}

/** The names of the settings that differ between two fingerprints. */
export function changedSettings(before: Record<string, string>, after: Record<string, string>): string[] {
  return Object.keys({ ...before, ...after }).filter((name) => before[name] !== after[name]);
}

/** The key is held while the host answers, so the wait is bounded. */
async function ask(options: Options, key: string): Promise<ConversationSettings | undefined> {
  const { requestMs } = options.timeouts;
  const answer = deferred<ConversationSettings | undefined>();
  const expire = (): void => {
    const message = `the \`conversation\` callback did not return within ${requestMs} ms (timeouts.requestMs)`;
    answer.reject(new AdapterError("Timeout", message));
  };
  const deadline = setTimeout(expire, requestMs).unref();
  (async () => options.conversation?.(key))().then(answer.resolve, (cause) =>
    answer.reject(asAdapterError(cause, "InvalidArgument", "the `conversation` callback threw")),
  );
  return answer.promise.finally(() => clearTimeout(deadline));
}

async function compile(given: ConversationSettings, dialect: DialectFront, queues: Queues): Promise<Settings> {
  const { model, reasoningEffort, provider, baseInstructions, developerInstructions } = given;
  const { network, builtinTools, sandbox, approvalPolicy, config, agentKey, metadata, serviceTier } = given;
  const direct = await prepareTools([...(given.tools ?? [])], queues);
  const toolbox =
    given.toolMode === "code" ? await (await import("../tools/code-mode/exec.js")).withExec(direct) : direct;
  const tools = Array.from(toolbox.values(), ({ declared }) => declared);
  const nested = toolbox.get("exec")?.nested;
  const thread = {
    model,
    reasoningEffort,
    provider,
    cwd: resolve(given.cwd ?? "."),
    baseInstructions,
    developerInstructions,
    cellTools: nested && Array.from(nested.values(), ({ declared }) => declared.name),
    network,
    tools,
    builtinTools,
    sandbox,
    approvalPolicy,
    config,
    agentKey,
    metadata,
    serviceTier,
  };
  dialect.check({ ...thread, budget: given.budget, checkpoints: given.checkpoints, isolates: !!given.isolation });
  checkConfinement(given);
  const frozen = Object.entries(dialect.frozen(thread)).filter(([, value]) => value !== undefined);
  const fingerprint = Object.fromEntries(frozen.map(([name, value]) => [name, digest(value)]));
  return {
    server: given.server,
    thread,
    toolbox,
    budget: given.budget,
    checkpoints: given.checkpoints === true,
    fingerprint,
    hash: digest("tools" in fingerprint ? { ...thread, tools: undefined, cellTools: undefined } : thread),
    onChange: given.onSettingsChange ?? (dialect.forgetsThreads ? "error" : "migrate"),
  };
}

function digest(value: unknown): string {
  return createHash("sha256").update(canonical(value)).digest("base64url").slice(0, 16);
}
