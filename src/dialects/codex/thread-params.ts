import { defined } from "../../defined.js";
import { AdapterError } from "../../errors.js";
import type { Config, ConfigValue, ServerOptions, ThreadSettings } from "../contract/settings.js";
import { cellsNeedPlainTools, directNamespaces, type Layout } from "./host-tools.js";
import { NO_ESCALATION } from "./isolation.js";
import { secretEntries } from "./secret-config.js";
import type { Params } from "./server.js";
import type { Setup } from "./setup.js";

/** The id under which the server knows a key's own `provider`. */
export const HOST_PROVIDER = "codex_host";

/** With `environments: []`, this leaves the model only the host's tools. */
export const NO_BUILT_INS = {
  web_search: "disabled",
  "features.shell_tool": false,
  "features.view_image": false,
  "features.multi_agent": false,
  "features.multi_agent_v2": false,
  "agents.enabled": false,
  "features.goals": false,
  "features.sleep_tool": false,
  "features.image_generation": false,
  "features.send_message_to_user_async": false,
  // Under a ChatGPT login these would give every key the operator's connectors.
  "features.apps": false,
  "features.plugins": false,
  "features.tool_suggest": false,
  "features.browser_use": false,
  "features.computer_use": false,
  "tools.experimental_request_user_input.enabled": false,
};

/** Work and prompt text that only a model with a shell has a use for. The host's own `config` can bring them back. */
export const SHELL_ONLY = {
  "features.shell_snapshot": false,
  "skills.include_instructions": false,
  include_permissions_instructions: false,
};

/** The tables in which we set members. */
const SHARED_TABLES = [
  "features",
  "features.code_mode",
  "shell_environment_policy",
  "shell_environment_policy.set",
  "mcp_servers",
  "permissions",
  "sandbox_workspace_write",
  "skills",
  "hooks",
];

/** What the stock server must be told for our promises to hold, and so that the model gets each tool once. */
export function safeguards(settings: ThreadSettings, options: ServerOptions, layout: Layout, setup?: Setup): Config {
  const given = { ...byPath(options.config), ...byPath(settings.config) };
  const direct = directNamespaces(settings, layout);
  const excluded = "features.code_mode.excluded_tool_namespaces";
  // The readers of an MCP server's resources are plain tools.
  const keepsPlain =
    cellsNeedPlainTools(settings, layout) || Object.keys(given).some((path) => path.startsWith("mcp_servers."));
  const key = "features.code_mode.direct_only_tool_namespaces";
  const configured = setup?.config.features?.code_mode ?? undefined;
  const others = given[key] ?? (typeof configured === "object" ? configured.direct_only_tool_namespaces : []);
  return defined({
    // With unbounded retries, a turn whose endpoint is down would never end.
    "features.unbounded_connection_retries": given["features.unbounded_connection_retries"] ?? false,
    [key]: direct.length > 0 ? [...[others].flat(), ...direct] : undefined,
    [excluded]: keepsPlain ? undefined : [...[given[excluded] ?? []].flat(), "functions"],
    // Our table takes the place of a plain `code_mode = true`.
    "features.code_mode.enabled":
      direct.length > 0 && configured === true ? (given["features.code_mode.enabled"] ?? true) : undefined,
  }) as Config;
}

/** The server applies a thread's config in no order, so a whole table could wipe out single members of ours. */
export function byPath(config: Config = {}): Config {
  const spread = ([path, value]: [string, ConfigValue]): [string, ConfigValue][] => {
    if (path === "features.code_mode" && typeof value !== "object") return [[`${path}.enabled`, value]];
    if (!SHARED_TABLES.includes(path) || typeof value !== "object") return [[path, value]];
    return Object.entries(value).flatMap(([name, member]) => spread([`${path}.${name}`, member]));
  };
  return Object.fromEntries(Object.entries(config).flatMap(spread));
}

type Shared = keyof Params<"thread/start"> & keyof Params<"thread/resume"> & keyof Params<"thread/fork">;

/** The parameters that starting, resuming and forking have in common. */
export type ThreadParams = Pick<Params<"thread/start">, Shared>;

/** What confines one thread. */
export interface Confined {
  config?: Config;
  /** The name of its permission profile. */
  profile?: string;
  reviewer?: "user";
  /** The folder that it is loaded in, and the key's own, to which it must then be moved. */
  move?: { from: string; to: string };
}

/** What starting, resuming and forking a thread all take. The server forgets `config`, so it is sent every time. */
export function threadParams(
  settings: ThreadSettings,
  options: ServerOptions,
  guards: Config,
  confined: Confined,
  providerId?: string,
): ThreadParams {
  const { isolation, model, cwd, provider, reasoningEffort, baseInstructions, developerInstructions } = settings;
  const own = (settings.config?.default_permissions ?? options.config?.default_permissions)?.toString();
  if (own !== undefined && (isolation || settings.sandbox)) {
    const message = `\`config\` names the permission profile ${JSON.stringify(own)}, and \`${isolation ? "isolation" : "sandbox"}\` would take its place. Leave the profile out, or ${isolation ? "set `isolation: false`" : "`sandbox`"}`;
    throw new AdapterError("InvalidArgument", message);
  }
  const permissions = confined.profile ?? own;
  const approvalPolicy = settings.approvalPolicy ?? (options.attended ? "on-request" : "never");
  const window = options.compaction?.contextWindow;
  const config = defined({
    model_reasoning_effort:
      reasoningEffort === options.reasoningEffort && !options.connected ? undefined : reasoningEffort,
    model_context_window: window,
    model_auto_compact_token_limit: window && options.compaction && Math.floor(window * options.compaction.threshold),
    [`model_providers.${HOST_PROVIDER}`]: provider && {
      name: HOST_PROVIDER,
      base_url: provider.baseUrl,
      wire_api: "responses",
      experimental_bearer_token: provider.apiKey,
    },
    ...(settings.builtinTools === false &&
      Object.fromEntries(Object.entries(SHELL_ONLY).filter(([name]) => options.config?.[name] === undefined))),
    ...byPath(options.connected ? options.config : secretEntries(options.config)),
    ...byPath(settings.config),
    ...guards,
    ...confined.config,
    ...(settings.builtinTools === false && NO_BUILT_INS),
  });
  return {
    model,
    // Naming the provider also stops a resume from bringing back a model or effort that was meant for one turn.
    modelProvider: providerId ?? (provider && HOST_PROVIDER),
    serviceTier: settings.serviceTier,
    cwd: confined.move?.from ?? cwd,
    runtimeWorkspaceRoots: confined.move && [confined.move.to],
    approvalsReviewer: confined.reviewer,
    permissions,
    sandbox: permissions ? undefined : (settings.sandbox ?? "read-only"),
    // With a list of hosts, the server would ask for each of the others.
    approvalPolicy:
      isolation && approvalPolicy !== "never" ? (settings.network ? "never" : NO_ESCALATION) : approvalPolicy,
    baseInstructions,
    developerInstructions,
    config: Object.keys(config).length > 0 ? config : undefined,
  };
}
