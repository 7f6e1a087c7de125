import { readFileSync, writeFileSync } from "node:fs";
import { get } from "node:http";
import { join } from "node:path";
import { createInterface } from "node:readline";
import { Readable } from "node:stream";
import { execa } from "execa";
import { expect, onTestFinished, test } from "vitest";
import { gate } from "../support/gate.js";
import { startCodex } from "../support/open.js";
import { scratch } from "../support/scratch.js";
import { root } from "./pages.js";

const noteTaker = ({ lastUserText, lastToolOutput }) => {
  if (lastUserText === "stall") return [{ text: "So far" }, { stall: true }];
  if (lastUserText !== "note") return { text: ["Heard ", lastUserText] };
  return lastToolOutput ?? { toolCall: "save_note", arguments: { note: "milk" } };
};

test("the chat server streams each user's own conversation, and stops a turn on request", async () => {
  const { as } = await chatServer(await startCodex(noteTaker), scratch());
  const [ann, bob] = [as("ann"), as("bob")];
  expect(await ann.conversation()).toEqual({ messages: [], approvals: [] });

  const stalled = await ann.send("1", "stall");
  await stalled("text");
  expect((await ann.post("/messages", { id: "2", text: "more" })).status).toBe(409);
  const answer = await bob.send("1", "a\n\ndata: b");
  expect((await answer("text")).delta).toBe("Heard ");
  expect((await answer("done")).result.text).toBe("Heard a\n\ndata: b");

  await ann.post("/stop", {});
  expect((await stalled("done")).result.status).toBe("interrupted");
  expect((await bob.conversation()).messages.map(({ text }) => text)).toEqual(["a\n\ndata: b", "Heard a\n\ndata: b"]);
});

test("only the user who was asked can answer an approval", async () => {
  const cwd = scratch();
  const { as } = await chatServer(await startCodex(noteTaker), cwd);
  for (const decision of ["decline", "accept"]) {
    const next = await as("ann").send(decision, "note");
    const { request } = await next("approval");
    expect((await as("ann").conversation()).approvals).toEqual([request]);
    expect((await as("bob").conversation()).approvals).toEqual([]);
    expect((await as("bob").post("/approvals", { id: request.id, decision: "accept" })).status).toBe(404);
    await as("ann").post("/approvals", { id: request.id, decision });
    await next("done");
  }
  expect(readFileSync(join(cwd, "notes.ndjson"), "utf8")).toBe('{"key":"user:ann","note":"milk"}\n');
});

test("after a SIGKILL the chat server replays a finished turn, reruns a cut one and repeats no tool", async () => {
  const cwd = scratch();
  const codex = await startCodex((request) =>
    request.lastToolOutput && request.userTexts.includes("I am Cat") ? { stall: true } : noteTaker(request),
  );
  const first = await chatServer(codex, cwd);
  await (await first.as("ann").send("1", "hello"))("done");
  await (await first.as("bob").send("1", "note"))("approval");
  await (await first.as("dan").send("1", "stall"))("text");
  await (await first.as("cat").send("1", "I am Cat"))("done");
  const { request } = await (await first.as("cat").send("2", "note"))("approval");
  await first.as("cat").post("/approvals", { id: request.id, decision: "accept" });
  await codex.model.nextRequest(({ lastToolOutput }) => lastToolOutput === "Saved");
  first.child.kill("SIGKILL");
  await first.child;

  const { as } = await chatServer(codex, cwd);
  const asked = codex.model.requests.length;
  expect((await (await as("ann").send("1", "hello"))("done")).result.text).toBe("Heard hello");
  expect(await (await as("cat").post("/messages", { id: "2", text: "note" })).text()).toContain("cutOff");
  expect(codex.model.requests).toHaveLength(asked);

  await (await as("ann").send("2", "again"))("done");
  expect(codex.model.requests.at(-1).userTexts).toContain("hello");
  const said = (await as("ann").conversation()).messages.map(({ text }) => text);
  expect(said).toEqual(["hello", "Heard hello", "again", "Heard again"]);

  expect((await (await as("dan").send("1", "stall"))("text")).delta).toBe("So far");
  await as("dan").post("/stop", {});

  expect((await as("bob").conversation()).approvals).toEqual([]);
  const next = await as("bob").send("2", "note");
  await as("bob").post("/approvals", { id: (await next("approval")).request.id, decision: "accept" });
  expect((await next("done")).result.text).toBe("Saved");
  const notes = jsonLines(readFileSync(join(cwd, "notes.ndjson"), "utf8"));
  expect(notes.map(({ key }) => key)).toEqual(["user:cat", "user:bob"]);
});

test("the chat server serves its page, refuses bad requests and exits cleanly on SIGTERM", async () => {
  const { as, url, child } = await chatServer(await startCodex([]), scratch());
  const [, script] = (await (await fetch(url)).text()).match(/<script type="module">(.*)<\/script>/s);
  await execa(process.execPath, ["--check", "--input-type=module"], { input: script });
  expect((await fetch(`${url}/conversation`)).status).toBe(400);
  expect((await as("ann").post("/messages", { text: "no id" })).status).toBe(400);
  expect((await as("ann").post("/messages", { id: "1", text: "x".repeat(100_000) })).status).toBe(413);
  const renamed = await new Promise((resolve) => get(url, { headers: { host: "other.test" } }, resolve));
  expect(renamed.resume().statusCode).toBe(403);
  child.kill("SIGTERM");
  expect((await child).exitCode).toBe(0);
});

test("the batch job goes on past a failure, and a rerun asks only about failed and changed tickets", async () => {
  const tickets = { a: "one", b: "two", c: "three", copy: "one" };
  const cwd = scratch(tickets);
  const ticketOf = ({ lastUserText }) => lastUserText.split("\n").at(-1);
  let broken = "two";
  const codex = await startCodex((request) =>
    ticketOf(request) === broken ? "not JSON" : JSON.stringify({ summary: ticketOf(request), urgency: "low" }),
  );
  const batch = () => run("batch.mjs", codex, cwd, Object.keys(tickets));
  const summaries = ({ stdout }) => Object.fromEntries(jsonLines(stdout).map(({ file, summary }) => [file, summary]));

  const first = await batch();
  expect(first.stderr).toMatch(/\[\d\/4\] "b" failed/);
  expect(first.exitCode).toBe(1);
  expect(summaries(first)).toEqual({ a: "one", c: "three", copy: "one" });

  broken = undefined;
  writeFileSync(join(cwd, "c"), "four");
  const second = await batch();
  expect(second.stderr).toContain("[4/4]");
  expect(second.exitCode).toBe(0);
  expect(summaries(second)).toEqual({ ...tickets, c: "four" });
  expect(codex.model.requests.map(ticketOf).sort()).toEqual(["four", "one", "three", "two", "two"]);
});

test("the batch job runs as many turns at once as CONCURRENCY says", async () => {
  const full = gate();
  let [running, most] = [0, 0];
  const codex = await startCodex(async () => {
    most = Math.max(most, ++running);
    if (running === 2) full.open();
    await full.opened;
    running--;
    return JSON.stringify({ summary: "Fine", urgency: "low" });
  });
  const tickets = { a: "1", b: "2", c: "3", d: "4", e: "5" };
  const { stdout } = await run("batch.mjs", codex, scratch(tickets), Object.keys(tickets), { CONCURRENCY: "2" });
  expect(jsonLines(stdout)).toHaveLength(5);
  expect(most).toBe(2);
});

test("the Shim host launches work in one turn and reports its results in the next", async () => {
  const call = (callId, bits) => ({ toolCall: "make_prime", arguments: { bits }, callId });
  const codex = await startCodex([[call("good", 32), call("bad", -1)], "Started", "Here it is"]);
  const { stdout, exitCode } = await run("shim-host.mjs", codex, scratch());
  expect(stdout.split("\n")).toEqual([
    'launched {"bits":32}',
    'launched {"bits":-1}',
    'said "Started"',
    'said "Here it is"',
  ]);
  expect(exitCode).toBe(0);
  expect(codex.model.requests.at(-1).userTexts.join("\n")).toMatch(/Result of good: \d{10}\nResult of bad: failed/);
});

function run(example, codex, cwd, args = [], env = {}) {
  const options = { cwd, env: { ...codex.options.env, ...env }, reject: false };
  const child = execa(process.execPath, [join(root, "docs/examples", example), ...args], options);
  onTestFinished(async () => {
    child.kill();
    await child;
  });
  return child;
}

async function chatServer(codex, cwd) {
  const child = run("chat-server.mjs", codex, cwd, [], { PORT: "0" });
  const { value: url } = await child.iterable().next();
  if (!url) throw new Error((await child).stderr);
  function as(user) {
    const headers = { "x-user": user };
    const post = (path, body) => fetch(url + path, { method: "POST", headers, body: JSON.stringify(body) });
    return {
      post,
      send: async (id, text) => eventsOf(await post("/messages", { id, text })),
      conversation: async () => (await fetch(`${url}/conversation`, { headers })).json(),
    };
  }
  return { child, url, as };
}

/** Gives a function that reads the stream up to its next event of a type. */
async function eventsOf(response) {
  if (!response.ok) throw new Error(await response.text());
  // A kill breaks the streams that a test has left open.
  const reader = createInterface({ input: Readable.fromWeb(response.body) }).on("error", () => {});
  const lines = reader[Symbol.asyncIterator]();
  return async (type) => {
    for (let line = await lines.next(); !line.done; line = await lines.next()) {
      const event = line.value && JSON.parse(line.value.slice("data: ".length));
      if (event.type === type) return event;
      if (event.type === "error") throw new Error(event.message);
    }
    throw new Error(`The stream ended with no ${type} event`);
  };
}

function jsonLines(text) {
  return text
    .trim()
    .split("\n")
    .map((line) => JSON.parse(line));
}
