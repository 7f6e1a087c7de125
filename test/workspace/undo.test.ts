import { spawn } from "node:child_process";
import { randomBytes } from "node:crypto";
import { once } from "node:events";
import { existsSync, mkdirSync, readdirSync, readFileSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { describe, expect, onTestFinished, test, vi } from "vitest";
import { memoryStore } from "../../src/index.js";
import { gate } from "../support/gate.js";
import { onCodex, open, startCodex } from "../support/open.js";
import { untilGone } from "../support/processes.js";
import { scratch } from "../support/scratch.js";
import { patch } from "../support/steps.js";
import { gitsOf, keptIn, obey, swapper, writable } from "./agent.js";
import { contents, diskUse, joined, listed, shell, workspace } from "./folder.js";

const FILES = { files: true };
const read = (...path) => readFileSync(join(...path), "utf8");
const manyNames = (text) => Object.fromEntries(Array.from({ length: 30 }, (_, n) => [`d/file-${n}`, text]));

describe("a folder that keeps being swapped for a link to another key's", () => {
  test("never brings that key's files into `changes`", { timeout: 180_000 }, async () => {
    const theirs = scratch({ ...manyNames("private"), "d/private-name": "private" });
    const cwd = scratch({ ...manyNames("own"), "swap.cjs": swapper(join(theirs, "d")) });
    const script = ({ lastUserText, lastToolOutput }) =>
      lastUserText === "swap" && !lastToolOutput
        ? {
            toolCall: "exec_command",
            arguments: { cmd: `${process.execPath} swap.cjs`, login: false, yield_time_ms: 250 },
          }
        : "done";
    const isolation = { readable: [join(process.execPath, "..")] };
    const { adapter } = await onCodex(script, { ...writable(cwd), isolation });
    await adapter.run("alpha", "swap");
    await vi.waitUntil(() => existsSync(join(cwd, "swapping")), 30_000);
    const seen = [];
    // Each turn has two checkpoints.
    for (let turn = 0; turn < 26; turn++) seen.push(...(await adapter.run("alpha", "talk")).changes);
    writeFileSync(join(cwd, "stop"), "");
    expect(joined(seen)).not.toContain("private");
    expect(joined(seen)).toContain("+own");
  });

  test("never leads an undo to that key's files", { timeout: 180_000 }, async () => {
    const theirs = scratch(manyNames("2\n"));
    shell(theirs, "chmod 644 d/*");
    const work = workspace("mkdir d; for n in $(seq 0 9); do echo 1 >d/file-$n; done");
    const step = await work.turn("for n in $(seq 0 19); do echo 2 >d/file-$n; done");
    const before = contents(theirs);
    const child = spawn(process.execPath, ["-e", swapper(join(theirs, "d"))], { cwd: work.cwd, stdio: "ignore" });
    const exited = once(child, "exit");
    await vi.waitUntil(() => existsSync(join(work.cwd, "swapping")), 30_000);
    try {
      for (let round = 0; round < 50; round++) await work.undo(step);
    } finally {
      child.kill();
      await exited;
    }
    expect(contents(theirs)).toEqual(before);
  });
});

test("a rewind saves what it removes or replaces, names what it leaves, and the saved go with the conversation", async () => {
  const cwd = scratch({ ".gitignore": "ignored\n.env\n", "ignored/only": "only\n", ".env": "A=1\n", kept: "1\n" });
  const edit = patch(["*** Begin Patch", "*** Update File: .env", "@@", "-A=1", "+A=2", "*** End Patch"]);
  const script = (request) => (request.lastUserText === "patch" && !request.lastToolOutput ? edit : obey(request));
  const { adapter, codex } = await onCodex(script, writable(cwd, true));
  const { turnId } = await adapter.run("alpha", "$ mv ignored/only . && sed -i s/only/edited/ only; echo 2 >kept");
  await adapter.run("alpha", "patch");
  const { changes, saved, left } = await adapter.rewind("alpha", turnId, FILES);
  expect([listed(changes), left]).toEqual([
    ["update kept", "delete only"],
    [".env", "ignored/"],
  ]);
  expect(changes[0].diff).toContain("-2\n+1\n");
  expect([read(saved, "only"), read(saved, "kept"), read(cwd, "kept")]).toEqual(["edited\n", "2\n", "1\n"]);
  const plain = await adapter.rewind("alpha", (await adapter.run("alpha", "talk")).turnId);
  expect(plain).toEqual({ changes: [], left: [] });
  await adapter.closeConversation("alpha");
  expect(["checkpoints", "scratch", "running"].flatMap((name) => keptIn(codex, name))).toEqual([]);
});

test("a tracked but ignored file in a linked worktree is put back", async () => {
  const root = scratch({ "main/.gitignore": "out\n", "main/out/a": "1\n" });
  shell(root, "cd main; git init -q; git add -f out; commit; git worktree add -q ../tree");
  const { adapter } = await onCodex(obey, writable(join(root, "tree")));
  const { turnId } = await adapter.run("alpha", "$ echo 2 >out/a");
  const { changes, left } = await adapter.rewind("alpha", turnId, FILES);
  expect([listed(changes), left, read(root, "tree/out/a")]).toEqual([["update out/a"], [], "1\n"]);
});

describe("two keys in one folder, on two adapters", () => {
  async function sharing(script) {
    const [cwd, codex] = [scratch(), await startCodex(script)];
    const options = { ...codex.options, ...writable(cwd), store: memoryStore() };
    return { cwd, model: codex.model, one: await open(options), other: await open(options) };
  }

  test("the rewind of a turn that ran no tool leaves the other's file, and the other's rewind takes it", async () => {
    const answer = gate();
    const script = (request) => (request.lastUserText === "wait" ? answer.opened.then(() => "done") : obey(request));
    const { cwd, model, one, other } = await sharing(script);
    const [idle, stopped] = [await one.startTurn("idle", "wait"), await one.startTurn("stopped", "stall")];
    await vi.waitUntil(() => model.requests.length === 2, 30_000);
    const { turnId } = await other.run("busy", "$ echo theirs >made");
    answer.open();
    await Promise.all([idle.result(), one.interrupt("stopped"), stopped.result()]);
    await expect(one.rewind("stopped", stopped.id, FILES)).rejects.toMatchObject({ code: "filesChanged" });
    expect([await one.rewind("idle", idle.id, FILES), read(cwd, "made")]).toMatchObject([{ changes: [] }, "theirs\n"]);
    expect(listed((await other.rewind("busy", turnId, FILES)).changes)).toEqual(["delete made"]);
  });

  test("if both ran tools at once, neither rewind guesses whose a file is", async () => {
    const { cwd, one, other } = await sharing(obey);
    const slow = await one.startTurn("slow", "$ touch first; until [ -e go ]; do sleep 0.05; done");
    await vi.waitUntil(() => existsSync(join(cwd, "first")), 30_000);
    const quick = await other.run("quick", "$ touch second");
    writeFileSync(join(cwd, "go"), "");
    await slow.result();
    await expect(one.rewind("slow", slow.id, FILES)).rejects.toMatchObject({ code: "filesChanged" });
    await expect(other.rewind("quick", quick.turnId, FILES)).rejects.toMatchObject({ code: "filesChanged" });
    const alone = await one.run("slow", "$ touch third");
    expect(listed((await one.rewind("slow", alone.turnId, FILES)).changes)).toEqual(["delete third"]);
  });
});

test("nothing that an agent leaves stops its key", async () => {
  const cwd = scratch();
  onTestFinished(() => void shell(cwd, "rm -rf d"));
  const { adapter } = await onCodex(obey, { ...writable(cwd), limits: { maxCheckpointFiles: 200 } });
  const deep = "mkdir d; for i in $(seq 120); do mkdir e; mv d e/$(printf %050d 0); mv e d; done";
  const first = await adapter.run("alpha", `$ truncate -s 8G big; mkfifo .gitignore; ${deep}; touch a`);
  expect(listed(first.changes)).toEqual(["add a"]);
  const { left } = await adapter.rewind("alpha", first.turnId, FILES);
  expect(left).toEqual([".gitignore", "big", expect.stringMatching(/^d\/0{50}\//)]);

  for (const input of ["$ mkdir many; cd many; touch $(seq 300)", "$ rm -r many"]) {
    const events = [];
    for await (const event of await adapter.startTurn("alpha", input)) events.push(event);
    expect(events).toContainEqual({
      type: "warning",
      code: "checkpointFailed",
      message: expect.stringContaining("maxCheckpointFiles"),
    });
    expect(events.at(-1).result.status).toBe("completed");
  }
  expect(listed((await adapter.run("alpha", "$ touch b")).changes)).toEqual(["add b"]);
});

describe("a first checkpoint that would take many minutes", () => {
  const limits = { maxCheckpointFileBytes: 2 ** 40, maxCheckpointBytes: 2 ** 40 };
  function huge() {
    const cwd = scratch();
    shell(cwd, "truncate -s 200G big");
    return cwd;
  }
  const leftBehind = (codex) => [...gitsOf(codex), ...keptIn(codex, "scratch"), ...keptIn(codex, "running")];

  test.for(["signal", "interrupt", "close"])("ends promptly and leaves nothing, on: %s", async (how) => {
    const { adapter, codex } = await onCodex(obey, { ...writable(huge()), limits });
    const stop = new AbortController();
    const failed = expect(adapter.run("alpha", "talk", { signal: stop.signal })).rejects.toMatchObject({
      kind: "Interrupted",
    });
    await vi.waitUntil(() => gitsOf(codex).length > 0, 30_000);
    await (how === "signal" ? stop.abort() : how === "close" ? adapter.close() : adapter.interrupt("alpha"));
    if (how === "close") expect(leftBehind(codex)).toEqual([]);
    await failed;
    await vi.waitFor(() => expect(leftBehind(codex)).toEqual([]), 10_000);
  });

  test("is given up at its time limit, and the turn runs without it", async () => {
    const { adapter, codex } = await onCodex(obey, { ...writable(huge()), limits, timeouts: { checkpointMs: 200 } });
    const result = await adapter.run("alpha", "talk");
    expect([result.text, result.changes, gitsOf(codex)]).toEqual(["done", undefined, []]);
    await expect(adapter.rewind("alpha", result.turnId, FILES)).rejects.toMatchObject({ code: "checkpointMissing" });
  });

  test("does not outlive a killed host, and the next host deletes what that one left", async () => {
    const [codex, small] = [await startCodex(obey), scratch()];
    const folders = { small: writable(small), huge: writable(huge()) };
    const source = `
      import { Adapter } from ${JSON.stringify(new URL("../../dist/index.js", import.meta.url))};
      const folders = ${JSON.stringify(folders)};
      const adapter = await Adapter.open({ ...${JSON.stringify({ ...codex.options, limits })}, conversation: (key) => folders[key] });
      const { turnId } = await adapter.run("small", "$ touch made");
      console.log((await adapter.rewind("small", turnId, { files: true })).saved);
      await adapter.run("huge", "talk");`;
    const host = spawn(process.execPath, ["--input-type=module", "-e", source], {
      stdio: ["ignore", "pipe", "inherit"],
    });
    onTestFinished(() => void host.kill("SIGKILL"));
    const saved = String((await once(host.stdout, "data"))[0]).trim();
    const gits = await vi.waitUntil(() => gitsOf(codex).length > 0 && gitsOf(codex), 30_000);
    host.kill("SIGKILL");
    await once(host, "exit");
    await untilGone(...gits);
    expect(readdirSync(saved)).toEqual(["made"]);
    await (await open(codex.options)).close();
    expect([...leftBehind(codex), ...keptIn(codex, "checkpoints")]).toEqual([]);
  });
});

test("five keys on one folder keep one copy of it, which outlasts the key that made it", async () => {
  const [cwd, bytes] = [scratch(), randomBytes(2_000_000)];
  writeFileSync(join(cwd, "data"), bytes);
  const { adapter, codex } = await onCodex(obey, writable(cwd));
  const kept = join(codex.home.path, "codex-host");
  await Promise.all(["a", "b", "c", "d"].map((key) => adapter.run(key, "talk")));
  writeFileSync(join(cwd, "more"), "1");
  const { turnId } = await adapter.run("e", "$ rm data");
  expect(diskUse(kept)).toBeLessThan(1.2 * bytes.length);
  for (const key of ["a", "b", "c", "d"]) await adapter.deleteConversation(key);
  await adapter.rewind("e", turnId, FILES);
  expect(readFileSync(join(cwd, "data")).equals(bytes)).toBe(true);
  await adapter.close();
  expect(diskUse(kept)).toBe(0);
});

test("a fork gives a second worktree the files as they were before a turn, or as they are", async () => {
  const root = scratch({ "alpha/a": "0\n", "alpha/gone": "0\n" });
  shell(root, "cd alpha; git init -q; commit; git worktree add -q ../beta; echo mine >../beta/draft");
  mkdirSync(join(root, "gamma"));
  const conversation = (key) => writable(join(root, key === "same" ? "alpha" : key));
  const { adapter } = await onCodex(obey, { conversation });
  await adapter.run("alpha", "$ echo 1 >a; rm gone; mkdir d; ln -s ../a d/link");
  const outsideGit = (key) => Object.entries(contents(join(root, key))).filter(([path]) => !path.startsWith(".git"));
  const then = outsideGit("alpha");
  const { turnId } = await adapter.run("alpha", "$ echo 2 | tee a >later");
  const now = outsideGit("alpha");

  await expect(adapter.fork("alpha", "same", FILES)).rejects.toThrow(/`cwd` of its own/);
  await expect(adapter.fork("alpha", "beta", { ...FILES, beforeTurnId: "none" })).rejects.toMatchObject({
    kind: "InvalidArgument",
  });
  const { saved, left } = await adapter.fork("alpha", "beta", { ...FILES, beforeTurnId: turnId });
  await adapter.fork("alpha", "gamma", FILES);
  expect(["alpha", "beta", "gamma"].map(outsideGit)).toEqual([now, then, now]);
  expect([read(saved, "draft"), left]).toEqual(["mine\n", []]);
  await expect(adapter.fork("alpha", "beta", FILES)).rejects.toMatchObject({ code: "conversationExists" });
  expect(shell(join(root, "beta"), "git status --porcelain")).toBe(" M a\n D gone\n?? d/\n");

  const own = await adapter.run("beta", "$ echo 3 >a");
  await adapter.deleteConversation("gamma");
  await adapter.rewind("beta", own.turnId, FILES);
  expect([read(root, "beta/a"), (await adapter.history("beta")).turns.length]).toEqual(["1\n", 1]);
});
