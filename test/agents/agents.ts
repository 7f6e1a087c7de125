import { type AgentUnderTest, offlineClaude, offlineCodex } from "../../src/testkit/index.js";
import { CLAUDE, pathWithSandbox } from "./installed.js";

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
};
