import { readFileSync, rmSync } from "node:fs";
import { get } from "node:http";
import { join } from "node:path";
import { expect, test } from "vitest";
import { startCodex } from "../support/open.js";
import { scratch } from "../support/scratch.js";
import { chatServer, client } from "./chat-hosts.js";
import { jsonLines, run } from "./examples.js";

const noteTaker = ({ userTexts, lastToolOutput }) => {
  const lastUserText = userTexts.findLast((text) => !text.startsWith("<"));
  if (lastUserText === "stall") return [{ text: "So far" }, { stall: true }];
  if (lastUserText !== "note") return { text: ["Heard ", lastUserText] };
  const isAsked = !lastToolOutput || lastToolOutput.includes("now accepted");
  return isAsked ? { toolCall: "save_note", arguments: { note: "milk" } } : lastToolOutput;
};

test("the chat server streams each user's own conversation, and stops a turn on request", async () => {
  const { as } = await chatServer(await startCodex(noteTaker), scratch());
  const [ann, bob] = [as("ann"), as("bob")];
  expect(await ann.state()).toMatchObject({ turns: [], approvals: [] });

  const stalled = await ann.send("1", "stall");
  await stalled("text");
  expect((await ann.post("/messages", { id: "2", text: "more" })).status).toBe(409);
  const answer = await bob.send("1", "a\n\ndata: b");
  expect((await answer("text")).delta).toBe("Heard ");
  expect((await answer("end")).status).toBe("completed");

  await ann.post("/stop", {});
  expect((await stalled("end")).status).toBe("interrupted");
  expect(await bob.said()).toEqual(["a\n\ndata: b", "Heard a\n\ndata: b"]);
});

test("only the user who was asked can answer an approval", async () => {
  const cwd = scratch();
  const { as } = await chatServer(await startCodex(noteTaker), cwd);
  for (const decision of ["decline", "accept"]) {
    const next = await as("ann").send(decision, "note");
    const { request } = await next("approval");
    expect((await as("ann").state()).approvals).toEqual([request]);
    expect((await as("bob").state()).approvals).toEqual([]);
    expect((await as("bob").post("/approvals", { id: request.id, decision: "accept" })).status).toBe(404);
    await as("ann").post("/approvals", { id: request.id, decision });
    await next("end");
  }
  expect(readFileSync(join(cwd, "notes.ndjson"), "utf8")).toBe('{"key":"user:ann","note":"milk"}\n');
});

test("after a SIGKILL the chat server replays a finished turn, reruns a cut one and repeats no tool", async () => {
  const cwd = scratch();
  const codex = await startCodex((request) =>
    request.lastToolOutput && request.userTexts.includes("I am Cat") ? { stall: true } : noteTaker(request),
  );
  const first = await chatServer(codex, cwd);
  await (await first.as("ann").send("1", "hello"))("end");
  const waiting = (await (await first.as("bob").send("1", "note"))("approval")).request;
  await (await first.as("dan").send("1", "stall"))("text");
  await (await first.as("cat").send("1", "I am Cat"))("end");
  const { request } = await (await first.as("cat").send("2", "note"))("approval");
  await first.as("cat").post("/approvals", { id: request.id, decision: "accept" });
  await codex.model.nextRequest(({ lastToolOutput }) => lastToolOutput === "Saved");
  first.child.kill("SIGKILL");
  await first.child;

  const { as } = await chatServer(codex, cwd);
  const asked = codex.model.requests.length;
  expect((await as("ann").post("/messages", { id: "1", text: "hello" })).status).toBe(200);
  expect(await (await as("cat").post("/messages", { id: "2", text: "note" })).text()).toContain("cutOff");
  expect(codex.model.requests).toHaveLength(asked);

  await (await as("ann").send("2", "again"))("end");
  expect(codex.model.requests.at(-1).userTexts).toContain("hello");
  expect(await as("ann").said()).toEqual(["hello", "Heard hello", "again", "Heard again"]);

  expect((await (await as("dan").send("1", "stall"))("text")).delta).toBe("So far");
  await as("dan").post("/stop", {});

  const { state, next } = await as("bob").watch();
  expect(state.approvals).toEqual([waiting]);
  await as("bob").post("/approvals", { id: waiting.id, decision: "accept" });
  expect((await next("text")).delta).toBe("Saved");
  const notes = jsonLines(readFileSync(join(cwd, "notes.ndjson"), "utf8"));
  expect(notes.map(({ key }) => key)).toEqual(["user:cat", "user:bob"]);
});

test("the chat server serves its page, refuses bad requests and exits cleanly on SIGTERM", async () => {
  const { as, url, child } = await chatServer(await startCodex([]), scratch());
  expect((await fetch(url)).headers.get("content-security-policy")).toContain("default-src 'self'");
  expect((await fetch(`${url}/scripted.mjs`)).status).toBe(404);
  expect((await as("ann", "a:b").post("/stop", {})).status).toBe(400);
  await as("ann").watch();
  expect((await fetch(`${url}/history`)).status).toBe(401);
  const otherSite = client(url, "ann", "main", { origin: "http://other.test" });
  expect((await otherSite.post("/stop", {})).status).toBe(403);
  await expect(otherSite.watch()).rejects.toThrow("Use the page");
  expect((await as("ann").post("/messages", { id: "1", text: " " })).status).toBe(400);
  expect((await as("ann").post("/messages", { text: "no id" })).status).toBe(400);
  expect((await as("ann").post("/messages", { id: "1", text: "x".repeat(100_000) })).status).toBe(413);
  const renamed = await new Promise((resolve) => get(`${url}/history`, { headers: { host: "other.test" } }, resolve));
  expect(renamed.resume().statusCode).toBe(403);
  child.kill("SIGTERM");
  expect((await child).exitCode).toBe(0);
});

test("a user's conversations are apart, and listed for that user alone", async () => {
  const { as } = await chatServer(await startCodex(noteTaker), scratch());
  await (await as("ann").send("1", "first"))("end");
  await (await as("ann", "b").send("1", "note"))("approval");
  await (await as("b:ann").send("1", "not Ann's"))("end");
  expect(await as("ann").list()).toMatchObject({
    scripted: false,
    conversations: [
      { name: "b", title: "note", busy: true, waiting: true },
      { name: "main", title: "first", busy: false, waiting: false },
    ],
  });
  expect(await as("bob", "b").state()).toMatchObject({ turns: [], approvals: [] });
  await as("ann", "b").post("/stop", {});
  expect((await as("ann", "b").state()).approvals).toEqual([]);
});

test("with nobody logged in the model is scripted, and its conversations outlive a restart", async () => {
  const [nobody, cwd] = [await loggedOut(), scratch()];
  const first = await chatServer(nobody, cwd);
  const { request } = await (await first.as("ann").send("1", "Save a note: milk"))("approval");
  expect((await first.as("ann").list()).scripted).toBe(true);
  first.child.kill("SIGKILL");
  await first.child;

  const { as, child } = await chatServer(nobody, cwd);
  const { next } = await as("ann").watch();
  await as("ann").post("/approvals", { id: request.id, decision: "accept" });
  expect((await next("end")).status).toBe("completed");
  expect(jsonLines(readFileSync(join(cwd, "notes.ndjson"), "utf8"))).toEqual([
    { key: "user:ann", note: "Save a note: milk" },
  ]);
  child.kill("SIGTERM");
  expect((await child).exitCode).toBe(0);
});

test("--no-shell takes the shell away, and an unknown flag is refused", async () => {
  const codex = await startCodex(noteTaker);
  const { as } = await chatServer(codex, scratch(), { args: ["--no-shell"] });
  await (await as("ann").send("1", "hello"))("end");
  expect(codex.model.requests[0].toolNames).toContain("save_note");
  expect(codex.model.requests[0].toolNames).not.toContain("exec_command");
  const { exitCode, stderr } = await run("chat-server.mjs", codex, scratch(), ["--shel"]);
  expect([exitCode, stderr]).toEqual([2, expect.stringContaining("Usage:")]);
});

test("--dialect names the adapter's dialect", async () => {
  const codex = await startCodex([]);
  const unknown = await run("chat-server.mjs", codex, scratch(), ["--dialect", "nobody"]);
  expect([unknown.exitCode, unknown.stderr]).toEqual([1, expect.stringMatching(/dialect.*vv-agent/)]);
  const mixed = await run("chat-server.mjs", codex, scratch(), ["--dialect", "vv-agent", "--scripted"]);
  expect([mixed.exitCode, mixed.stderr]).toEqual([2, expect.stringContaining("only with codex")]);
});

async function loggedOut() {
  const { home } = await startCodex([]);
  rmSync(join(home.path, "auth.json"));
  return { options: { env: { ...home.env, OPENAI_API_KEY: undefined, CODEX_API_KEY: undefined } } };
}
