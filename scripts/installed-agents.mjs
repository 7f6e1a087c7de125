import { existsSync } from "node:fs";
import { fileURLToPath } from "node:url";
import { offlineClaude, offlineGemini, offlineOpencode } from "codex-host/testkit";

/** The folder of Anthropic's packages, which `npm run install:agents` fills. */
export const ANTHROPIC = new URL("../test/agents/node_modules/@anthropic-ai/", import.meta.url);

/** Claude's agent. */
export const CLAUDE = fileURLToPath(new URL(`claude-agent-sdk-${process.platform}-${process.arch}/claude`, ANTHROPIC));

const OPENCODE = `../opencode-${process.platform}-${process.arch}${process.arch === "x64" ? "-baseline" : ""}/bin/opencode`;

/** For each dialect, the test kit's set-up and the agent's program. */
export const AGENTS = {
  claude: { offline: offlineClaude, executable: CLAUDE },
  gemini: {
    offline: offlineGemini,
    executable: fileURLToPath(new URL("../@google/gemini-cli/bundle/gemini.js", ANTHROPIC)),
  },
  opencode: { offline: offlineOpencode, executable: fileURLToPath(new URL(OPENCODE, ANTHROPIC)) },
};

if (!existsSync(CLAUDE)) {
  console.error("The agents are not installed. Run `npm run install:agents` first");
  process.exit(1);
}
