import { existsSync } from "node:fs";
import { fileURLToPath } from "node:url";

/** The folder of Anthropic's packages, which `npm run install:agents` fills. */
export const ANTHROPIC = new URL("../test/agents/node_modules/@anthropic-ai/", import.meta.url);

/** Claude's agent. */
export const CLAUDE = fileURLToPath(new URL(`claude-agent-sdk-${process.platform}-${process.arch}/claude`, ANTHROPIC));

if (!existsSync(CLAUDE)) {
  console.error("Claude's agent is not installed. Run `npm run install:agents` first");
  process.exit(1);
}
