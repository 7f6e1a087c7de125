import { type AgentUnderTest, offlineCodex } from "../../src/testkit/index.js";

/** Every agent that the suite of promises runs on, by its dialect's name. */
export const AGENTS: Record<string, AgentUnderTest> = {
  codex: {
    offline: offlineCodex,
    shell: (cmd) => ({ toolCall: "exec_command", arguments: { cmd, login: false } }),
  },
};
