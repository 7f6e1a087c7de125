import { join } from "node:path";
import { afterEach, expect, test, vi } from "vitest";
import { Adapter } from "../../src/index.js";
import { locateCodex } from "../../src/process/locate.js";
import { onCodex, onFake, open, startFake } from "../support/open.js";
import { failureOf } from "../support/outcomes.js";
import { program, scratch } from "../support/scratch.js";

afterEach(() => vi.unstubAllEnvs());

const linux = { platform: "linux", arch: "x64" };
const NATIVE = "node_modules/@openai/codex-linux-x64/vendor/x86_64-unknown-linux-musl/bin/codex";
const overrides = (args) => args.filter((_, index) => args[index - 1] === "-c");

test("the executable option wins over CODEX_HOST_EXECUTABLE", async () => {
  vi.stubEnv("CODEX_HOST_EXECUTABLE", join(scratch(), "missing"));
  const { fake } = await onFake();
  expect(fake.children).toHaveLength(1);
});

test("CODEX_HOST_EXECUTABLE wins over the installed package", async () => {
  const fake = await startFake();
  vi.stubEnv("CODEX_HOST_EXECUTABLE", fake.options.executable);
  await open({ args: fake.options.args, env: { CODEX_HOME: scratch() } });
  expect(fake.children).toHaveLength(1);
});

test("an installed package's native binary wins over codex on PATH", () => {
  const root = scratch({
    "node_modules/@openai/codex/package.json": "{}",
    "node_modules/@openai/codex-linux-x64/package.json": "{}",
    [NATIVE]: "",
    "bin/codex": "",
  });
  expect(locateCodex({ ...linux, roots: [root], path: join(root, "bin") })).toBe(join(root, NATIVE));
});

test("codex on PATH is the last resort", () => {
  const root = scratch({ "bin/codex": "" });
  expect(locateCodex({ ...linux, roots: [], path: join(root, "bin") })).toBe(join(root, "bin/codex"));
});

test("with no binary anywhere, the error says how to install one", () => {
  expect(() => locateCodex({ ...linux, roots: [], path: scratch() })).toThrow("npm install @openai/codex");
});

test("the command line is app-server, then history, effort and config, and never the model", async () => {
  const folder = scratch({ codex: '#!/bin/sh\nprintf "%s\\n" "$@" >&2\n' });
  const error = await failureOf(
    Adapter.open({
      executable: join(folder, "codex"),
      model: "some-model",
      reasoningEffort: "high",
      config: { "features.goals": false, count: 3, name: "text" },
    }),
  );
  expect(error.diagnostics.trim().split("\n")).toEqual([
    "app-server",
    ...["-c", 'history.persistence="none"', "-c", "thread_unload_delay_secs=0"],
    ...["-c", 'model_reasoning_effort="high"'],
    ...["-c", "features.goals=false", "-c", "count=3", "-c", 'name="text"'],
  ]);
});

test("no effort is passed unless one is set", async () => {
  const { fake } = await onFake();
  expect(overrides(fake.children[0].args)).toEqual(['history.persistence="none"', "thread_unload_delay_secs=0"]);
});

test("awkward text in a config value reaches the real binary unchanged", async () => {
  const text = 'say "hi" \\ $(echo no) \n\t\u007f\u0001 \u2028 🦊 = [x]';
  const config = { developer_instructions: text, "model_providers.scripted.http_headers": { "x-two.parts": "yes" } };
  const { adapter, model } = await onCodex(["ok"], { config }, { stock: false });
  await adapter.run("alpha", "go");
  expect(JSON.stringify(model.requests[0].body.input)).toContain(JSON.stringify(text).slice(1, -1));
  expect(model.requests[0].headers["x-two.parts"]).toBe("yes");
});

test("the child runs in cwd with a small environment plus env", async () => {
  vi.stubEnv("DATABASE_PASSWORD", "secret");
  vi.stubEnv("CODEX_SOMETHING", "a");
  vi.stubEnv("OPENAI_SOMETHING", "b");
  const cwd = scratch();
  const { fake } = await onFake({ cwd, env: { EXTRA: "c" } });
  const [child] = fake.children;
  expect(child.cwd).toBe(cwd);
  expect([child.env.CODEX_SOMETHING, child.env.OPENAI_SOMETHING, child.env.EXTRA]).toEqual(["a", "b", "c"]);
  expect(child.env.PATH).toBe(process.env.PATH);
  expect(child.env.DATABASE_PASSWORD).toBeUndefined();
});

test("inheritEnv passes the host's whole environment", async () => {
  vi.stubEnv("DATABASE_PASSWORD", "secret");
  const { fake } = await onFake({ inheritEnv: true });
  expect(fake.children[0].env.DATABASE_PASSWORD).toBe("secret");
});

test("a missing executable is named, with the way to install one", async () => {
  const executable = join(scratch(), "missing");
  const error = await failureOf(Adapter.open({ executable }));
  expect(error.kind).toBe("Unavailable");
  expect(error.message).toContain(executable);
  expect(error.message).toContain("npm install @openai/codex");
});

test("a missing cwd is not mistaken for a missing executable", async () => {
  const cwd = join(scratch(), "missing");
  const error = await failureOf(Adapter.open({ ...program(""), cwd }));
  expect(error.message).toContain(cwd);
  expect(error.message).toContain("`cwd`");
  expect(error.message).not.toContain("npm install");
});

test("a program that never answers the handshake times out, and the error names the options to check", async () => {
  const error = await failureOf(Adapter.open({ ...program("process.stdin.resume()"), timeouts: { handshakeMs: 200 } }));
  expect(error.kind).toBe("Timeout");
  expect(error.message).toMatch(/handshakeMs/);
  expect(error.message).toMatch(/executable/);
});

test("a program that exits before the handshake is reported with its code and its stderr", async () => {
  const error = await failureOf(Adapter.open(program("console.error('usage: other-tool'); process.exit(2)")));
  expect(error).toMatchObject({ kind: "Unavailable", message: expect.stringContaining("code 2") });
  expect(error.message).toMatch(/executable/);
  expect(error.message).not.toContain("other-tool");
  expect(error.diagnostics).toContain("usage: other-tool");
});

test("a server that is too old is refused with the remedy, and a build from source is not", async () => {
  const answering = (version) =>
    onFake({}, { initialize: ({ reply }) => reply({ userAgent: `codex-host/${version} (Linux)` }) });
  await expect(answering("0.99.0")).rejects.toMatchObject({
    kind: "Unsupported",
    message: expect.stringMatching(/0\.99\.0 is too old.*npm install @openai\/codex/),
  });
  expect((await answering("0.0.0")).adapter.server.version).toBe("0.0.0");
  expect((await answering("1.0.0")).adapter.server.version).toBe("1.0.0");
});
