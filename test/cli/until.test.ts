import { afterEach, expect, test, vi } from "vitest";
import { check } from "../../src/cli/until.js";
import { scratch } from "../support/scratch.js";

afterEach(() => vi.unstubAllEnvs());

/** What the model is told by a failing command that prints these variables. */
async function toldOf(dialect, names) {
  for (const name of names) vi.stubEnv(name, `made-up-${name}`);
  const task = { handle: "w/1", flags: { folder: scratch(), dialect } };
  const command = `echo ${names.map((name) => `"$${name}"`).join(" ")}; exit 1`;
  const ruling = await check({ addEvent() {} }, task, command, new AbortController().signal);
  return ruling.continue.match(/made-up-\w+/g);
}

test("the command of --until cannot show the model a key of codex's", async () => {
  const keys = ["CODEX_API_KEY", "OPENAI_API_KEY", "CODEX_ACCESS_TOKEN", "CODEX_HOST_API_KEY"];
  expect(await toldOf(undefined, [...keys, "DATABASE_URL"])).toEqual(["made-up-DATABASE_URL"]);
});

test("in a task that runs Claude, the command of --until cannot show the model a key of Claude's", async () => {
  const keys = ["ANTHROPIC_API_KEY", "ANTHROPIC_AUTH_TOKEN", "ANTHROPIC_CUSTOM_HEADERS", "CODEX_HOST_API_KEY"];
  expect(await toldOf("claude", [...keys, "DATABASE_URL"])).toEqual(["made-up-DATABASE_URL"]);
});
