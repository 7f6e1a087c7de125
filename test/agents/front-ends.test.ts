import { existsSync } from "node:fs";
import { join } from "node:path";
import { generateText, jsonSchema, stepCountIs, tool } from "ai";
import { describe, expect, onTestFinished, test } from "vitest";
import { createCodexHost } from "../../src/integrations/ai-sdk/index.js";
import { startShell } from "../cli/shell.js";
import { AGENTS } from "./agents.js";
import { HAS_AGENTS } from "./installed.js";
import { bash } from "./on-claude.js";

async function startClaude(script) {
  const claude = await AGENTS.claude.offline(script);
  onTestFinished(() => claude.close());
  return claude;
}

describe.runIf(HAS_AGENTS)("on Claude's agent", { timeout: 120_000 }, () => {
  test("a task works, is undone and pruned, and takes over another agent's conversation", async () => {
    const shell = await startShell();
    const claude = await startClaude(({ lastUserText, lastToolOutput }) =>
      lastToolOutput === undefined && lastUserText.endsWith("write") ? bash("echo hi > made") : "Done",
    );
    const { env: own, executable } = claude.options;
    const env = { ...own, CODEX_HOST_CLAUDE_EXECUTABLE: executable };
    const json = (...args) => shell.json(args, { env });
    expect(await json("spawn", "the word is quince")).toMatchObject({ exitCode: 0 });
    const first = await json("spawn", "--continue", "--dialect", "claude", "--sandbox", "workspace-write", "look");
    expect(first).toMatchObject({ exitCode: 0 });
    expect(JSON.stringify(claude.model.requests[0].body)).toContain("quince");

    const { task } = await json("spawn", "--continue", "write");
    expect(existsSync(join(shell.cwd, "made"))).toBe(true);
    expect(await json("undo", task)).toMatchObject({ exitCode: 0 });
    expect(existsSync(join(shell.cwd, "made"))).toBe(false);
    expect(await json("prune", "--older-than", "1ms")).toMatchObject({ exitCode: 0, pruned: 3 });
    expect(shell.model.requests).toHaveLength(1);
  });

  test("the AI SDK provider runs the caller's tools", async () => {
    const claude = await startClaude(({ lastToolOutput }) => lastToolOutput ?? { toolCall: "lookup", arguments: {} });
    const host = await createCodexHost(claude.options);
    onTestFinished(() => host.close());
    const tools = { lookup: tool({ inputSchema: jsonSchema({ type: "object" }), execute: () => "found" }) };
    const { text } = await generateText({ model: host("alpha"), prompt: "Go", tools, stopWhen: stepCountIs(3) });
    expect(text).toBe("found");
  });
});
