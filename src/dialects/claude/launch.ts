// How a child is started: its program, its command line and its environment.

import { homedir } from "node:os";
import { join, resolve } from "node:path";
import { defined } from "../../defined.js";
import { AdapterError } from "../../errors.js";
import { isFile, onPath, packageFolder, thisMachine } from "../../process/locate.js";
import type { ThreadSettings } from "../contract/settings.js";
import type { TurnSettings } from "../contract/thread.js";
import { HOST_SERVER, NO_TIMEOUT_MS } from "../shared/host-tools.js";
import { builtInsOf } from "./offer.js";
import { PROJECT } from "./thread-files/session-file.js";

/** What a child can be told only as it starts, and a turn may yet choose for itself. */
export type Tuning = Pick<TurnSettings, "model" | "reasoningEffort" | "outputSchema">;

/** The variables that say how to reach the provider. */
const PROVIDER = /^(ANTHROPIC_|CLAUDE_CODE_USE_)/;
const LOGINS = /^(ANTHROPIC_(API_KEY|AUTH_TOKEN)|CLAUDE_CODE_USE_(BEDROCK|VERTEX|FOUNDRY))$/;
/** Another vendor's keys, a subscription's login, and what would make the child take itself for a nested one. */
const FOREIGN = /^(OPENAI_|CODEX_|CLAUDECODE$|CLAUDE_CODE_OAUTH_)/;

const FIXED = {
  CLAUDE_CODE_PROJECT_DIR_NAME: PROJECT,
  // A turn is on disk before its result is sent.
  CLAUDE_CODE_EAGER_FLUSH: "1",
  // The model sees all of the host's tools, under their own names, and their results are cut by us alone.
  CLAUDE_AGENT_SDK_MCP_NO_PREFIX: "1",
  ENABLE_TOOL_SEARCH: "false",
  MAX_MCP_OUTPUT_TOKENS: "1000000",
  CLAUDE_CODE_SDK_MCP_TOOL_IDLE_TIMEOUT: String(NO_TIMEOUT_MS),
  // Nothing outlives its turn, or starts one.
  CLAUDE_CODE_DISABLE_BACKGROUND_TASKS: "1",
  CLAUDE_CODE_DISABLE_CRON: "1",
  // Memory is shared by all threads of a home, and git would run outside the sandbox.
  CLAUDE_CODE_DISABLE_AUTO_MEMORY: "1",
  CLAUDE_CODE_DISABLE_CLAUDE_MDS: "1",
  CLAUDE_CODE_DISABLE_GIT_INSTRUCTIONS: "1",
  CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC: "1",
  DISABLE_AUTOUPDATER: "1",
};

/** The arguments of every child. It takes none of the operator's or the folder's settings. */
export const BASE_ARGS = [
  ...["--input-format", "stream-json", "--output-format", "stream-json", "--verbose", "--include-partial-messages"],
  ...["--permission-mode", "default", "--permission-prompt-tool", "stdio", "--setting-sources=", "--strict-mcp-config"],
  ...["--thinking-display", "summarized", `--allowedTools=mcp__${HOST_SERVER}`],
];

/** Finds the agent: the one that was named, an installed package's, or the one on PATH. */
export function locateClaude(executable: string | undefined, env: NodeJS.ProcessEnv): string {
  const machine = thisMachine(env.PATH ?? env.Path);
  const name = machine.platform === "win32" ? "claude.exe" : "claude";
  const installed = (): string[] =>
    machine.roots.flatMap((root) =>
      ["@anthropic-ai/claude-agent-sdk", "@anthropic-ai/claude-code"].flatMap((wrapper) => {
        const native = `${wrapper}-${machine.platform}-${machine.arch}`;
        const from = packageFolder(wrapper, root) ?? root;
        const folder = packageFolder(native, from) ?? packageFolder(`${native}-musl`, from);
        return folder ? join(folder, name) : [];
      }),
    );
  const named = executable ?? env.CODEX_HOST_CLAUDE_EXECUTABLE;
  const candidates = !named
    ? [...installed(), ...onPath([name], machine)]
    : /[\\/]/.test(named)
      ? [resolve(named)]
      : onPath([named, `${named}.exe`], machine);
  const found = candidates.find(isFile);
  if (found) return found;
  const message = `${named ? `the executable ${JSON.stringify(named)}` : "Claude's agent"} was not found. Install it with \`npm install @anthropic-ai/claude-agent-sdk\`, or name yours in the \`executable\` option or CODEX_HOST_CLAUDE_EXECUTABLE`;
  throw new AdapterError("Unavailable", message, { code: "executableMissing", retryable: false });
}

/** Where threads are kept. By default not in the operator's own home, where the agent deletes those that are a month old. */
export function homeOf(env: NodeJS.ProcessEnv): string {
  return resolve(env.CLAUDE_CONFIG_DIR || join(env.HOME || homedir(), ".claude", "codex-host"));
}

/** A child's environment. The provider's variables come from one place only, so that no key goes to another's address. */
export function environmentFor(given: NodeJS.ProcessEnv, provider?: ThreadSettings["provider"]): NodeJS.ProcessEnv {
  const pick = (from: NodeJS.ProcessEnv, keeps: (name: string) => boolean): NodeJS.ProcessEnv =>
    Object.fromEntries(Object.entries(from).filter(([name]) => keeps(name)));
  const source = Object.keys(given).some((name) => PROVIDER.test(name)) ? given : process.env;
  return {
    ...pick(given, (name) => !PROVIDER.test(name) && !FOREIGN.test(name)),
    ...(provider
      ? { ANTHROPIC_BASE_URL: provider.baseUrl.replace(/\/v1\/?$/, ""), ANTHROPIC_API_KEY: provider.apiKey ?? "none" }
      : defined(pick(source, (name) => PROVIDER.test(name)))),
    ...FIXED,
    CLAUDE_CONFIG_DIR: homeOf(given),
  };
}

/** Refuses to start a child that could only fall back on a subscription's login. */
export function checkLogin(env: NodeJS.ProcessEnv): void {
  if (Object.entries(env).some(([name, value]) => value && LOGINS.test(name))) return;
  const message =
    "Claude's agent has no API key, and a subscription's login is not supported. Set ANTHROPIC_API_KEY in `env` or in the host's environment, or give the key a `provider`";
  throw new AdapterError("Server", message, { code: "unauthorized" });
}

/** The arguments that follow from a thread's settings. Each value is joined to its flag, so none can pass for a flag. */
export function threadArgs(
  settings: ThreadSettings,
  tuning: Tuning,
  env: NodeJS.ProcessEnv,
  sandbox: object,
): string[] {
  return [
    `--tools=${builtInsOf(settings).join()}`,
    // A resumed thread would otherwise keep the model of its last turn.
    `--model=${tuning.model ?? env.ANTHROPIC_MODEL ?? "default"}`,
    ...(tuning.reasoningEffort ? [`--effort=${tuning.reasoningEffort}`] : []),
    `--settings=${JSON.stringify({ cleanupPeriodDays: 36_500, crossSessionInbound: "refuse", ...sandbox })}`,
  ];
}
