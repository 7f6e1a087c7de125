import { existsSync } from "node:fs";
import { delimiter, dirname, join } from "node:path";
import { fileURLToPath } from "node:url";
import { isFile, locateCodex, onPath, thisMachine } from "../../src/process/locate.js";

/** The path of a file in one of this folder's packages. */
export function installed(path: string) {
  return fileURLToPath(new URL(`node_modules/${path}`, import.meta.url));
}

/** Whether `npm run install:agents` has been run, on a machine with the socat that Claude's sandbox needs. */
export const HAS_AGENTS =
  existsSync(installed(".package-lock.json")) && onPath(["socat"], thisMachine(process.env.PATH)).some(isFile);

/** Claude's agent, as this package has installed it. */
export const CLAUDE = installed(`@anthropic-ai/claude-agent-sdk-${process.platform}-${process.arch}/claude`);

/** The agents that speak the Agent Client Protocol. */
export const GEMINI = installed("@google/gemini-cli/bundle/gemini.js");
export const OPENCODE = installed(
  `opencode-${process.platform}-${process.arch}${process.arch === "x64" ? "-baseline" : ""}/bin/opencode`,
);
export const COPILOT = installed(`@github/copilot-${process.platform}-${process.arch}/copilot`);

/** A `PATH` that has bubblewrap, as codex brings one along. */
export function pathWithSandbox() {
  return [process.env.PATH, join(dirname(locateCodex(thisMachine())), "../codex-resources")].join(delimiter);
}
