// Gemini CLI gets a home of its own for each thread, so it neither reads nor writes the user's settings.

import { homedir } from "node:os";
import { delimiter, dirname, join } from "node:path";
import { AdapterError } from "../../errors.js";
import { unsupported } from "../dialect.js";
import { HOST_SERVER, NO_TIMEOUT_MS, OUTPUT_LIMIT, offeredTools } from "../shared/host-tools.js";
import { type Preset, variables } from "./preset.js";
import { firstPresent } from "./thread-files/folder.js";

const BUILT_INS = ["run_shell_command", "read_file", "write_file", "replace"];

/** The variables that say how to reach the provider. */
const PROVIDER = /^(GEMINI_API_KEY|GOOGLE_)/;
/**
 * The variables that the child does not inherit: the provider's, other vendors' keys, and those that load other
 * settings.
 */
const DROPPED = /^(GEMINI_(?!MODEL$)|GOOGLE_|OPENAI_|CODEX_|SANDBOX$)/;

const INSTRUCTIONS = "codex-host-instructions.md";

/** Google's Gemini CLI. */
export const gemini: Preset = {
  name: "gemini",
  program: { install: "@google/gemini-cli", packages: { "@google/gemini-cli": "bundle/gemini.js" } },
  oldestVersion: "0.72.0",
  isConfined: true,
  // A server that is named in `session/new` would have its calls cut off after ten minutes.
  declaresTools: true,
  usage: "prompt",
  outputLimit: OUTPUT_LIMIT,

  launch({ settings, env, folder, shell, endpoint }) {
    const { baseInstructions: base, developerInstructions: developer, cwd = "." } = settings;
    const found = shell && firstPresent(settingsFor(cwd, env.HOME ?? homedir()));
    if (found)
      throw unsupported(
        `a \`cwd\` that comes with ${JSON.stringify(found)}, which would overrule the host's settings. Move that file, or set \`builtinTools: false\``,
        "gemini",
      );
    // The provider's variables all come from `env` or all from the host, so that no key goes to another provider's
    // address.
    const provider = variables(Object.keys(variables(env, PROVIDER))[0] ? env : process.env, PROVIDER);
    const host = endpoint && {
      httpUrl: endpoint.url,
      headers: { Authorization: endpoint.authorization },
      timeout: NO_TIMEOUT_MS,
    };
    const own = {
      security: { auth: { selectedType: loginOf(provider) }, disableYoloMode: true, disableAlwaysAllow: true },
      general: { enableAutoUpdate: false, enableAutoUpdateNotification: false, sessionRetention: { enabled: false } },
      privacy: { usageStatisticsEnabled: false },
      advanced: { ignoreLocalEnv: true },
      context: { fileName: INSTRUCTIONS, includeDirectoryTree: shell !== undefined },
      tools: { useRipgrep: false, disableLLMCorrection: true, shell: { enableInteractiveShell: false } },
      // The agent would end a turn that repeats a call, which is the host's to judge.
      model: { disableLoopDetection: true },
      experimental: { enableAgents: false },
      skills: { enabled: false },
      hooksConfig: { enabled: false },
      mcpServers: host ? { [HOST_SERVER]: host } : {},
    };
    const offered = [
      ...offeredTools(settings).map(({ name }) => `mcp_${HOST_SERVER}_${name}`),
      ...(shell ? BUILT_INS : []),
    ];
    const policy = [rule("*", "deny", 100), ...offered.map((name) => rule(name, "ask_user", 200))];
    return {
      args: ["--acp"],
      env: {
        ...variables(env, DROPPED, false),
        ...provider,
        GEMINI_CLI_HOME: folder,
        GEMINI_CLI_TRUST_WORKSPACE: "true",
        GEMINI_CLI_NO_RELAUNCH: "true",
        GEMINI_SANDBOX: "false",
        GEMINI_SYSTEM_MD: base === undefined ? "false" : join(folder, "system.md"),
        // The agent runs commands with the first `bash` on PATH, which must be our script.
        ...(shell && { PATH: [dirname(shell), env.PATH].join(delimiter) }),
      },
      files: {
        ".gemini/settings.json": JSON.stringify(own),
        // This ends the search for variables, where the agent runs in a folder of the thread's.
        ".gemini/.env": "",
        ".gemini/policies/host.toml": policy.join("\n"),
        // After a space, an `@` would name a file to read in. The invisible word joiner keeps it text.
        [`.gemini/${INSTRUCTIONS}`]: developer?.replace(/(?<!\S)@/g, "\u2060@") ?? "",
        "system.md": base ?? "",
      },
    };
  },
};

function rule(tool: string, decision: string, priority: number): string {
  return `[[rule]]\ntoolName = ${JSON.stringify(tool)}\ndecision = "${decision}"\npriority = ${priority}\n`;
}

function loginOf(provider: NodeJS.ProcessEnv): string {
  if (provider.GOOGLE_GENAI_USE_VERTEXAI === "true") return "vertex-ai";
  if (provider.GEMINI_API_KEY) return "gemini-api-key";
  const message =
    "Gemini CLI has no API key, and a Google account's login is not supported. Set GEMINI_API_KEY, or GOOGLE_GENAI_USE_VERTEXAI and its variables, in `env` or in the host's environment";
  throw new AdapterError("Server", message, { code: "unauthorized" });
}

/** The agent calls MCP tools only in a folder that it trusts, and then it obeys these, which can run any command. */
function settingsFor(cwd: string, home: string): string[] {
  const paths = ["settings.json", "policies"].map((name) => join(cwd, ".gemini", name));
  // The agent also reads a `.env` from every folder above. The one in the user's home is the user's own, and is
  // allowed.
  for (let folder = cwd; folder !== home && folder !== dirname(folder); folder = dirname(folder))
    paths.push(join(folder, ".gemini", ".env"));
  return paths;
}
