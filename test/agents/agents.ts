import { chatApi } from "../../src/testkit/chat-api.js";
import {
  type AgentUnderTest,
  offlineClaude,
  offlineCodex,
  offlineGemini,
  offlineOpencode,
} from "../../src/testkit/index.js";
import { offlineAcp } from "../../src/testkit/offline-acp.js";
import { CLAUDE, COPILOT, GEMINI, installed, OPENCODE, pathWithSandbox } from "./installed.js";

/** What the Agent Client Protocol has no way to do. */
const ACP_LACKS = {
  budgets: /`budget.modelCalls`/,
  "structured output": /`outputSchema`/,
  compaction: /compaction/,
  fork: /forks/,
  rewind: /rewind/,
  "export and import": /snapshots/,
  isolation: /`isolation`.*`isolation: false`/,
  reviews: /reviews/,
};

/** These agents take seconds to start, and much longer on a busy machine. */
async function patiently(offline, more = {}) {
  const agent = await offline;
  return { ...agent, options: { ...agent.options, timeouts: { handshakeMs: 180_000, livenessMs: 60_000 }, ...more } };
}

/** GitHub's Copilot has no preset, so it is accepted as it is. */
function offlineCopilot(script) {
  const offline = offlineAcp(script, { dialect: "acp", executable: COPILOT, api: chatApi("host-") }, (url) => ({
    COPILOT_OFFLINE: "true",
    COPILOT_PROVIDER_BASE_URL: `${url}/v1`,
    COPILOT_PROVIDER_API_KEY: "scripted",
    COPILOT_MODEL: "gpt-4.1",
    // It unpacks itself there, which takes seconds.
    XDG_CACHE_HOME: installed(".cache"),
  }));
  const args = ["--acp", "--no-auto-update", "--disable-builtin-mcps"];
  return patiently(offline, { args, sandbox: "danger-full-access" });
}

/** Every agent that the suite of promises runs on, by its dialect's name. */
export const AGENTS: Record<string, AgentUnderTest> = {
  codex: {
    offline: offlineCodex,
    shell: (cmd) => ({ toolCall: "exec_command", arguments: { cmd, login: false } }),
  },
  claude: {
    async offline(script) {
      const claude = await offlineClaude(script, { executable: CLAUDE });
      claude.options.env.PATH = pathWithSandbox();
      return claude;
    },
    shell: (command) => ({ toolCall: "Bash", arguments: { command } }),
    lacks: { reviews: /reviews/ },
  },
  gemini: {
    offline: (script) => patiently(offlineGemini(script, { executable: GEMINI })),
    shell: (command) => ({ toolCall: "run_shell_command", arguments: { command } }),
    lacks: ACP_LACKS,
  },
  opencode: {
    offline: (script) => patiently(offlineOpencode(script, { executable: OPENCODE })),
    shell: (command) => ({ toolCall: "bash", arguments: { command, description: "A command" } }),
    lacks: ACP_LACKS,
  },
  acp: {
    offline: offlineCopilot,
    shell: (command) => ({ toolCall: "bash", arguments: { command, description: "A command" } }),
    lacks: {
      ...ACP_LACKS,
      instructions: /`baseInstructions`/,
      "no built-in tools": /`builtinTools: false`.*"danger-full-access"/,
      shell: /`sandbox`.*"danger-full-access"/,
      "tool hooks": /`beforeTool`/,
    },
  },
};
