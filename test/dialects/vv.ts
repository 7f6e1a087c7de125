import { readFileSync } from "node:fs";
import { onTestFinished } from "vitest";
import { fakeVvAgent } from "../../src/testkit/index.js";
import { open } from "../support/open.js";

/** Starts a fake vv-agent server that is closed when the test ends. */
export async function startVv(handlers = {}, behaviour = {}) {
  const fake = await fakeVvAgent(handlers, behaviour);
  onTestFinished(() => fake.close());
  return fake;
}

/** An adapter on a fake vv-agent server. `start` begins a turn and gives both of its ends. */
export async function onVv(options = {}, handlers = {}, behaviour = {}) {
  const fake = await startVv(handlers, behaviour);
  const adapter = await open({ ...fake.options, ...options });
  async function start(key = "alpha", input = "go") {
    const turn = await adapter.startTurn(key, input);
    return { turn, server: await fake.nextTurn() };
  }
  return { adapter, fake, start };
}

/** What a real server of this version was sent (`dir: "send"`) and said (`"recv"`). */
export function transcript(version) {
  const lines = readFileSync(new URL(`../../fixtures/vv-agent/${version}.ndjson`, import.meta.url), "utf8");
  return lines
    .trim()
    .split("\n")
    .map((line) => JSON.parse(line));
}
