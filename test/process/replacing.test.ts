import { mkdirSync, readFileSync, rmSync, symlinkSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { fileURLToPath } from "node:url";
import { describe, expect, test, vi } from "vitest";
import { Adapter, memoryStore } from "../../src/index.js";
import { locateCodex } from "../../src/process/locate.js";
import { gate } from "../support/gate.js";
import { onCodex, onFake, open, startCodex } from "../support/open.js";
import { eventsOf, failureOf } from "../support/outcomes.js";
import { untilGone } from "../support/processes.js";
import { scratch } from "../support/scratch.js";
import { lookup } from "../support/tools.js";

const echo = ({ lastUserText }) => (lastUserText === "stall" ? { stall: true } : `re: ${lastUserText}`);

describe.skipIf(process.platform !== "linux")("on Linux", () => {
  test("a frozen child is killed, its turns fail, and the next use starts another", async () => {
    const { adapter, model } = await onCodex(echo, { timeouts: { livenessMs: 1500 } });
    const turn = await adapter.startTurn("alpha", "stall");
    await model.nextRequest();
    const { pid } = adapter.stats();
    process.kill(pid, "SIGSTOP");
    const waiting = failureOf(adapter.run("beta", "go"));
    await expect(turn.result()).rejects.toMatchObject({ kind: "Unavailable", code: "unresponsive" });
    expect(await waiting).toMatchObject({ kind: "Unavailable", retryable: true });
    await untilGone(pid);
    expect((await adapter.run("alpha", "again")).text).toBe("re: again");
  });

  test("secrets in config reach their servers, and not the child's command line", async () => {
    const codex = await startCodex(echo);
    const cwd = scratch();
    const server = fileURLToPath(new URL("../tools/mcp-server.mjs", import.meta.url));
    const args = ["-c", `echo "$TOKEN" > '${cwd}/seen'; exec "$0" "$1"`, process.execPath, server];
    const config = {
      "mcp_servers.x": { command: "/bin/sh", args, required: true, env: { TOKEN: "SECRET-mcp" } },
      model_provider: "mine",
      "model_providers.mine.name": "Mine",
      "model_providers.mine.base_url": codex.model.url,
      "model_providers.mine.experimental_bearer_token": "SECRET-token",
      "model_providers.mine.http_headers": { "x-team": "SECRET-header" },
    };
    const adapter = await open({ ...codex.options, config });
    await adapter.run("alpha", "go");
    expect(readFileSync(`/proc/${adapter.stats().pid}/cmdline`, "utf8")).not.toContain("SECRET");
    await adapter.restart();
    await adapter.run("alpha", "resumed");
    const sent = { authorization: "Bearer SECRET-token", "x-team": "SECRET-header" };
    expect(codex.model.requests.map(({ headers }) => headers)).toMatchObject([sent, sent]);
    expect(readFileSync(join(cwd, "seen"), "utf8")).toBe("SECRET-mcp\n");
  });
});

test("a quiet turn on a child that answers is left alone", async () => {
  const { fake, start } = await onFake({ timeouts: { livenessMs: 400 } });
  const { turn, server } = await start();
  for (let pings = 0; pings < 3; pings++) await fake.next("thread/loaded/list");
  server.complete();
  expect((await turn.result()).status).toBe("completed");
});

test("a restart lets running turns finish, makes new ones wait, and loses nothing", async () => {
  const [answer, job] = [gate(), gate()];
  const script = (request) => {
    if (request.lastUserText !== "slow") return echo(request);
    return request.lastToolOutput ? [{ waitFor: answer.opened }, "slow answer"] : { toolCall: "lookup" };
  };
  const tools = [{ ...lookup, background: true, execute: () => job.opened }];
  const { adapter, model } = await onCodex(script, { tools });
  await adapter.run("idle", "one");
  const before = adapter.stats().pid;
  const slow = adapter.run("alpha", "slow");
  await model.nextRequest(({ lastToolOutput }) => lastToolOutput !== undefined);
  const queued = adapter.run("alpha", "queued", { whenBusy: "queue" }).then(() => adapter.stats().pid);
  const restarting = Promise.all([adapter.restart({ drainMs: 60_000 }), adapter.restart({ drainMs: 60_000 })]);
  const fresh = adapter.run("idle", "two").then(() => adapter.stats().pid);
  await adapter.inbox("idle").size();
  answer.open();
  expect((await slow).text).toBe("slow answer");
  await restarting;
  const { pid, crashes, jobs } = adapter.stats();
  expect([await queued, await fresh, pid === before, crashes, jobs]).toEqual([pid, pid, false, 0, 1]);
  expect(model.requests.find(({ lastUserText }) => lastUserText === "two").userTexts).toContain("one");
  job.open();
});

test("a turn that outlasts drainMs fails, and its inbox entries are in the history once", async () => {
  const { adapter, model } = await onCodex(({ lastUserText }) =>
    lastUserText.endsWith("stall") ? { stall: true } : "ok",
  );
  await adapter.inbox("alpha").add("THE BOX");
  const turn = await adapter.startTurn("alpha", "stall");
  const starting = Array.from({ length: 10 }, (_, index) => adapter.run(`new ${index}`, "go"));
  await adapter.restart();
  await expect(turn.result()).rejects.toMatchObject({ kind: "Unavailable", code: "restarted", retryable: true });
  await Promise.all(starting);
  await adapter.run("alpha", "again");
  expect(JSON.stringify(model.requests.at(-1).body.input).split("THE BOX")).toHaveLength(2);
});

test("after a turn fails for its login, a new login is used by the next", async () => {
  const script = ({ headers }) => (headers.authorization === "Bearer sk-new" ? "Welcome" : { httpError: 401 });
  const { adapter, codex } = await onCodex(script);
  const { pid } = adapter.stats();
  for (const prompt of ["one", "two"])
    await expect(adapter.run("alpha", prompt)).rejects.toMatchObject({ code: "unauthorized" });
  expect(adapter.stats().pid).toBe(pid);
  writeFileSync(join(codex.home.path, "auth.json"), JSON.stringify({ auth_mode: "apikey", OPENAI_API_KEY: "sk-new" }));
  expect((await adapter.run("alpha", "three")).text).toBe("Welcome");
});

test("the binary is found where an upgrade has moved it", () => {
  const vendor = "vendor/x86_64-unknown-linux-musl/bin/codex";
  const files = ["old", "new"].flatMap((version) => [
    [`${version}/package.json`, "{}"],
    [`${version}/${vendor}`, ""],
  ]);
  const root = scratch(Object.fromEntries(files));
  const link = join(root, "node_modules/@openai/codex");
  mkdirSync(join(link, ".."), { recursive: true });
  for (const version of ["old", "new"]) {
    symlinkSync(join(root, version), link);
    expect(locateCodex({ platform: "linux", arch: "x64", path: "", roots: [root] })).toBe(join(root, version, vendor));
    rmSync(link);
    rmSync(join(root, version), { recursive: true });
  }
});

test("a setting that the server refuses is named", async () => {
  const { options } = await startCodex(() => "ok");
  await expect(Adapter.open({ ...options, config: { model_verbosity: 7 } })).rejects.toMatchObject({
    code: "configRefused",
    message: expect.stringContaining("the setting `model_verbosity`"),
  });
});

test("a CODEX_HOME that is missing is named, with the remedy", async () => {
  await expect(Adapter.open({ env: { CODEX_HOME: join(scratch(), "gone") } })).rejects.toMatchObject({
    code: "homeMissing",
    retryable: false,
    message: expect.stringMatching(/gone.*Create that folder/),
  });
});

test("a cwd that was deleted under a loaded thread is named, with the remedy", async () => {
  const cwd = scratch();
  const { adapter } = await onCodex(echo, { conversation: () => ({ cwd }) });
  await adapter.run("alpha", "one");
  rmSync(cwd, { recursive: true });
  await expect(adapter.run("alpha", "two")).rejects.toMatchObject({ code: "cwdMissing" });
  mkdirSync(cwd);
  expect((await adapter.run("alpha", "three")).text).toBe("re: three");
});

test("an MCP server that cannot start is a warning, or an error if it is required", async () => {
  const warn = vi.fn();
  const conversation = (key) => ({
    config: { "mcp_servers.crm": { command: "/no/such", required: key === "required" } },
  });
  const { adapter } = await onCodex(echo, { conversation, logger: { warn } });
  const named = { code: "mcpServerFailed", message: expect.stringMatching(/crm.*entry in `config`/) };
  expect(await eventsOf(await adapter.startTurn("alpha", "go"))).toContainEqual({ type: "warning", ...named });
  expect(warn).toHaveBeenCalledWith({}, named.message);
  await expect(adapter.run("required", "go")).rejects.toMatchObject(named);
});

test("a resume that is refused says so, and keeps the conversation", async () => {
  const codex = await startCodex(echo);
  const options = { ...codex.options, store: memoryStore() };
  const config = { model_provider: "mine", "model_providers.mine": { name: "Mine", base_url: codex.model.url } };
  const run = async (more, prompt) => {
    const adapter = await open({ ...options, ...more });
    return adapter.run("alpha", prompt).finally(() => adapter.close());
  };
  const provider = { conversation: () => ({ config }) };
  await run(provider, "one");
  await expect(run({ conversation: () => ({ config: { model_provider: "mine" } }) }, "two")).rejects.toMatchObject({
    message: expect.stringMatching(/mine.*closeConversation/),
  });
  await run(provider, "three");
  expect(codex.model.requests.at(-1).userTexts).toContain("one");
});
