import { writeFileSync } from "node:fs";
import { join } from "node:path";
import { expect, test } from "vitest";
import { Adapter, Shim } from "../../src/index.js";
import { runConformance } from "../../src/testkit/conformance.js";

test("the Adapter and the Shim pass every case", async () => {
  expect(await runConformance()).toHaveLength(12);
});

test("an unknown case is refused with the names to choose from", async () => {
  await expect(runConformance({ only: ["nope"] })).rejects.toThrow(/no case is named "nope". Choose from start, keys/);
});

test.each([
  ["another first argument", { args: ["serve"] }, "the first argument must be app-server"],
  ["the model on the command line", { config: { model: "conformance-model" } }, "the model must not be on the"],
  ["a setting left out", { reasoningEffort: undefined }, "the argument -c model_reasoning_effort"],
  ["another working folder", { cwd: "/" }, "started in /,"],
  ["the host's whole environment", { inheritEnv: true }, "the host's environment reached the child"],
])("the fake fails a client that starts it with %s", async (_, wrong, complaint) => {
  const run = runConformance({ only: ["start"], open: (options) => Adapter.open({ ...options, ...wrong }) });
  await expect(run).rejects.toThrow(`start: the server saw: ${complaint}`);
});

test.each([
  ["numbers its requests from 1", "start", /"id":0/, '"id":1', "expected request id 0"],
  ["writes spaced JSON", "start", /":/, '": ', "not compact JSON"],
  ["says initialized twice", "start", /.*"initialized".*/, "$&\n$&", "expected thread/start"],
  ["asks for an ephemeral thread", "start", /"model":/, '"ephemeral":true,$&', "thread/start must not have"],
  ["turns a string id into a number", "ids", /"id":"41"/, '"id":41', 'expected reply "41"'],
  ["answers a repeated request id twice", "duplicate_request", /.*"error".*/, "$&\n$&", "expected"],
  ["accepts an approval", "refusals", /decline/, "accept", "expected reply 1"],
  ["acknowledges a launch that failed", "shim_rejection", /"success":false/, '"success":true', "expected reply 2"],
])("the fake fails a client that %s", async (_, name, pattern, replacement, complaint) => {
  const open = (options) => Adapter.open({ ...options, executable: rewriting(options, pattern, replacement) });
  await expect(runConformance({ only: [name], open })).rejects.toThrow(`${name}: the server saw: ${complaint}`);
});

test("the fake fails a Shim that acknowledges without waiting for the launch", async () => {
  class Hasty extends Shim {
    constructor(adapter, key, { codec, launch }) {
      super(adapter, key, { codec, launch: async (box) => void launch(box).catch(() => {}) });
    }
  }
  const run = runConformance({ only: ["shim"], Shim: Hasty });
  await expect(run).rejects.toThrow(/the server saw: expected (thread|turn)\/start.*"success":true/);
});

test("the fake fails a client that sends one request more as it closes", async () => {
  const open = async (options) => {
    const adapter = await Adapter.open(options);
    const close = adapter.close.bind(adapter);
    return Object.assign(adapter, { close: () => adapter.closeConversation("a").then(close, close) });
  };
  await expect(runConformance({ only: ["start"], open })).rejects.toThrow(/expected stdin to close.*unsubscribe/);
});

test("the fake fails a client that signals instead of closing stdin", async () => {
  const open = (options) => Adapter.open({ ...options, executable: rewriting(options, /^/, "", "fake.kill()") });
  await expect(runConformance({ only: ["start"], open })).rejects.toThrow("the server saw: got a signal");
});

/** Makes a wrong client of the right one: a program in between rewrites each line on its way to the fake. */
function rewriting({ cwd, executable }, pattern, replacement, stop = "fake.stdin.end()") {
  const path = join(cwd, "rewrite.cjs");
  const program = `#!/usr/bin/env node
    const stdio = ["pipe", "inherit", "inherit"];
    const fake = require("node:child_process").spawn(${JSON.stringify(executable)}, process.argv.slice(2), { stdio });
    fake.on("exit", (code) => process.exit(code)).stdin.on("error", () => {});
    require("node:readline").createInterface({ input: process.stdin })
      .on("line", (line) => fake.stdin.write(line.replace(${pattern}, ${JSON.stringify(replacement)}) + "\\n"))
      .on("close", () => ${stop});`;
  writeFileSync(path, program, { mode: 0o755 });
  return path;
}
