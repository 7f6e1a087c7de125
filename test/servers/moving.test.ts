import { readdirSync, renameSync } from "node:fs";
import { join } from "node:path";
import { expect, test } from "vitest";
import { memoryStore } from "../../src/index.js";
import { listening } from "../support/listening.js";
import { open, startCodex } from "../support/open.js";

const rollouts = ({ options }) =>
  readdirSync(options.env.CODEX_HOME, { recursive: true }).filter(
    (name) => name.startsWith(join("sessions", "2")) && name.endsWith(".jsonl"),
  ).length;

/** An adapter whose keys all live on its own server until `goTo("other")`. */
async function twoHomes() {
  const [own, other] = await Promise.all([startCodex(() => "ok"), startCodex(() => "ok")]);
  let server: object | undefined;
  const adapter = await open({ ...own.options, conversation: () => ({ server }) });
  const runOn = (id, text = "hello") => {
    server = id === "own" ? undefined : { id, env: other.options.env };
    return adapter.run("alpha", text);
  };
  return { adapter, runOn, files: () => [own, other].map(rollouts) };
}

test("deleting a conversation that has moved there and back leaves no copy in either home", async () => {
  const { adapter, runOn, files } = await twoHomes();
  for (const id of ["own", "other", "own"]) await runOn(id);
  expect((await adapter.history("alpha")).turns).toHaveLength(3);
  await adapter.deleteConversation("alpha");
  expect(files()).toEqual([0, 0]);
});

/** `alpha` has had a turn on a remote server, whose thread cannot be copied, and now lives on the adapter's own. */
async function fromRemote() {
  const [own, remote] = await Promise.all([startCodex(() => "ok"), startCodex(() => "ok")]);
  let server: object | undefined = { id: "far", connect: (await listening(remote)).direct };
  const adapter = await open({ ...own.options, conversation: () => ({ server }) });
  await adapter.run("alpha", "The code is xyzzy");
  server = undefined;
  return { adapter, lastSent: () => JSON.stringify(own.model.requests.at(-1).body.input) };
}

test("a move keeps the host's inbox entries, whatever their ids", async () => {
  const { adapter, lastSent } = await fromRemote();
  await adapter.inbox("alpha").add("What happened on Monday", { id: "recap monday" });
  await adapter.run("alpha", "go on");
  expect(lastSent()).toContain("What happened on Monday");
});

test("a rewind of the first turn after a move keeps what was said before the move", async () => {
  const { adapter, lastSent } = await fromRemote();
  const { turnId } = await adapter.run("alpha", "a mistake");
  await adapter.fork("alpha", "beta", { beforeTurnId: turnId });
  await adapter.rewind("alpha", turnId);
  for (const key of ["alpha", "beta"]) {
    await adapter.run(key, "What is the code?");
    expect([key, lastSent().match(/xyzzy|a mistake/g)]).toEqual([key, ["xyzzy"]]);
  }
});

test("no server is started on a former home that is not on this machine", async () => {
  const [own, other] = await Promise.all([startCodex(() => "ok"), startCodex(() => "ok")]);
  const options = { ...own.options, store: memoryStore() };
  const { env } = other.options;
  const first = await open({ ...options, conversation: () => ({ server: { id: "other", env } }) });
  await first.run("alpha", "hello");
  await first.close();
  renameSync(env.CODEX_HOME, join(own.options.env.CODEX_HOME, "elsewhere"));
  await expect((await open(options)).run("alpha", "again")).rejects.toMatchObject({ code: "serverUnknown" });
});

test("closing keeps the threads on every server, and deleting reaches them after the key has left", async () => {
  const { adapter, runOn, files } = await twoHomes();
  for (const id of ["own", "other"]) await runOn(id);
  await adapter.closeConversation("alpha");
  const closed = files();
  await runOn("own");
  await adapter.deleteConversation("alpha");
  expect({ closed, deleted: files() }).toEqual({ closed: [1, 1], deleted: [0, 0] });
});

test("an import that replaces a conversation keeps the turns from before a move", async () => {
  const { adapter } = await fromRemote();
  await adapter.run("alpha", "go on");
  await adapter.importConversation("alpha", await adapter.exportConversation("alpha"), { replace: true });
  expect((await adapter.history("alpha")).turns.map(({ items }) => items.find(({ role }) => role).text)).toEqual([
    "The code is xyzzy",
    "go on",
  ]);
});
