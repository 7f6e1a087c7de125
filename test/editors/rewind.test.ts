import { execFileSync } from "node:child_process";
import { existsSync, lstatSync, readdirSync, readFileSync, readlinkSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import fc from "fast-check";
import { describe, expect, test, vi } from "vitest";
import { memoryStore } from "../../src/index.js";
import { sqliteStore } from "../../src/store/sqlite/index.js";
import { killChild } from "../support/child.js";
import { openMortal, writing } from "../support/mortal.js";
import { onCodex, open, startCodex } from "../support/open.js";
import { failureOf } from "../support/outcomes.js";
import { scratch } from "../support/scratch.js";
import { shell } from "../support/steps.js";

/** Runs what follows "$ " as a command, refuses any history with "poison" in it, and else says what it has heard. */
const script = ({ lastUserText, lastToolOutput, userTexts }) => {
  if (userTexts.includes("poison")) return { httpError: 400 };
  if (lastUserText.startsWith("$ ")) return lastToolOutput ? "ran" : shell(lastUserText.slice(2));
  return userTexts.filter((text) => !text.startsWith("<") && !text.startsWith("#")).join();
};
const idsIn = async (adapter, key = "alpha") => (await adapter.history(key)).turns.map(({ id }) => id);

function treeOf(folder) {
  const describeOne = (name) => {
    const [path, stats] = [join(folder, name), lstatSync(join(folder, name))];
    return stats.isSymbolicLink() ? readlinkSync(path) : [stats.mode, stats.isFile() && readFileSync(path, "hex")];
  };
  // After loading a thread the server reads its folder in a sandbox, whose mount points are there for a moment.
  const names = readdirSync(folder, { recursive: true }).filter((name) => !/^\.(git|codex|agents|aws)$/.test(name));
  return Object.fromEntries(names.map((name) => [name, describeOne(name)]));
}

describe("rewind", () => {
  test("drops a turn and those after it, down to the first, and all usage stays billed", async () => {
    let billed = 0;
    const { adapter } = await onCodex(script, { onUsage: ({ usage }) => (billed += usage.inputTokens) });
    const turns = [];
    for (const word of ["a", "b", "c"]) turns.push((await adapter.run("alpha", word)).turnId);
    const watcher = adapter.watch("alpha");
    await adapter.rewind("alpha", turns[1]);
    expect((await watcher.next()).value.event).toEqual({ type: "gap" });
    expect(await idsIn(adapter)).toEqual([turns[0]]);
    expect(await adapter.run("alpha", "d")).toMatchObject({ text: "a,d", usage: { inputTokens: 10 } });
    await adapter.rewind("alpha", turns[0]);
    await adapter.restart();
    expect((await adapter.run("alpha", "e")).text).toBe("e");
    expect([billed, (await adapter.usage("alpha")).total.inputTokens]).toEqual([50, 50]);
    await expect(adapter.rewind("alpha", turns[2])).rejects.toMatchObject({ code: "unknownTurn" });
    await adapter.importConversation("copy", await adapter.exportConversation("alpha"));
    expect((await adapter.run("copy", "f")).text).toBe("e,f");
    await adapter.deleteConversation("alpha");
  });

  test("frees a conversation from an input that the model keeps refusing", async () => {
    const { adapter } = await onCodex(script);
    await adapter.run("alpha", "a");
    for (const word of ["poison", "b"]) await expect(adapter.run("alpha", word)).rejects.toThrow();
    await adapter.rewind("alpha", (await idsIn(adapter))[1]);
    expect((await adapter.run("alpha", "c")).text).toBe("a,c");
  });

  test("goes back past a change of instructions, and leaves a fork alone", async () => {
    const settings = { developerInstructions: "one" };
    const { adapter } = await onCodex(script, { conversation: () => settings });
    const before = await adapter.run("alpha", "a");
    settings.developerInstructions = "two";
    await adapter.run("alpha", "b");
    await adapter.fork("alpha", "beta");
    await adapter.rewind("alpha", before.turnId);
    expect([(await adapter.run("alpha", "c")).text, (await adapter.run("beta", "d")).text]).toEqual(["c", "a,b,d"]);
  });

  test("a fork can start before a turn", async () => {
    const { adapter } = await onCodex(script);
    const [first, second] = [await adapter.run("alpha", "a"), await adapter.run("alpha", "b")];
    await expect(adapter.fork("alpha", "beta", { beforeTurnId: "none" })).rejects.toMatchObject({
      code: "unknownTurn",
    });
    await adapter.fork("alpha", "beta", { beforeTurnId: second.turnId });
    await adapter.fork("alpha", "gamma", { beforeTurnId: first.turnId });
    const texts = [];
    for (const key of ["alpha", "beta", "gamma"]) texts.push((await adapter.run(key, "c")).text);
    expect(texts).toEqual(["a,b,c", "a,c", "c"]);
  });
});

describe("with checkpoints", () => {
  const writable = (cwd) => ({ cwd, sandbox: "workspace-write", checkpoints: true, isolation: false });

  test("a turn lists what its command changed, as a patch that applies, and a rewind puts it back", async () => {
    const files = { "kept.txt": "1\n", "gone.txt": "x\n", ".gitignore": "*.log\n" };
    const cwd = scratch(files);
    const { adapter, codex } = await onCodex(script, { ...writable(cwd), store: sqliteStore(join(cwd, "store.db")) });
    const { changes, turnId } = await adapter.run("alpha", "$ echo 2 >> kept.txt; mv gone.txt new.txt; touch a.log");
    expect(changes.map(({ kind, path }) => `${kind} ${path}`)).toEqual([
      "delete gone.txt",
      "update kept.txt",
      "add new.txt",
    ]);
    expect((await adapter.run("alpha", "talk")).changes).toEqual([]);
    expect(await adapter.changes("alpha")).toEqual(changes);
    const copy = scratch(files);
    execFileSync("git", ["apply"], { cwd: copy, input: changes.map(({ diff }) => diff).join("") });
    expect(readFileSync(join(copy, "kept.txt"), "utf8")).toBe("1\n2\n");

    await adapter.rewind("alpha", turnId, { files: true });
    expect(
      readdirSync(cwd)
        .filter((name) => !name.startsWith("store.db"))
        .sort(),
    ).toEqual([".gitignore", "a.log", "gone.txt", "kept.txt"]);
    const kept = join(codex.home.path, "codex-host", "checkpoints");
    expect(readdirSync(kept)).toHaveLength(1);
    await adapter.deleteConversation("alpha");
    expect(readdirSync(kept)).toEqual([]);
  });

  test("a file that someone changed since, or a turn with no checkpoint, is refused before anything changes", async () => {
    const cwd = scratch();
    const { adapter } = await onCodex(script, writable(cwd));
    const { turnId } = await adapter.run("alpha", "$ echo agent | tee one two");
    writeFileSync(join(cwd, "two"), "mine");
    const error = await failureOf(adapter.rewind("alpha", turnId, { files: true }));
    expect(error).toMatchObject({ code: "filesChanged", message: expect.stringContaining('"two"') });
    await adapter.fork("alpha", "beta");
    await expect(adapter.rewind("beta", turnId, { files: true })).rejects.toMatchObject({ code: "checkpointMissing" });
    expect([await idsIn(adapter), await idsIn(adapter, "beta"), existsSync(join(cwd, "one"))]).toEqual([
      [turnId],
      [turnId],
      true,
    ]);
  });

  test("a turn whose child died can be undone, on an isolated key too", async () => {
    const cwd = scratch();
    const { adapter, model } = await onCodex([shell("touch made"), { stall: true }], {
      ...writable(cwd),
      isolation: true,
    });
    const turn = await adapter.startTurn("alpha", "go");
    await model.nextRequest(({ lastToolOutput }) => lastToolOutput !== undefined);
    await killChild(adapter);
    await expect(turn.result()).rejects.toThrow();
    await adapter.rewind("alpha", turn.id, { files: true });
    expect(existsSync(join(cwd, "made"))).toBe(false);
  });

  test("a turn that a restart cut off in the middle of a command is undone whole", async () => {
    const cwd = scratch();
    const { adapter } = await onCodex(script, writable(cwd));
    const turn = await adapter.startTurn("alpha", "$ trap '' TERM; while :; do echo on >>log; done");
    await vi.waitUntil(() => existsSync(join(cwd, "log")), 50_000);
    await Promise.all([adapter.restart(), expect(turn.result()).rejects.toThrow()]);
    await adapter.rewind("alpha", turn.id, { files: true });
    expect(readdirSync(cwd)).not.toContain("log");
  });

  test("an import that replaces the history drops its checkpoints", async () => {
    const { adapter } = await onCodex(script, writable(scratch()));
    await adapter.run("alpha", "talk");
    const snapshot = await adapter.exportConversation("alpha");
    await adapter.run("alpha", "$ touch made");
    await adapter.importConversation("alpha", snapshot, { replace: true });
    await expect(adapter.changes("alpha")).rejects.toMatchObject({ code: "checkpointMissing" });
  });

  test.for([
    ["as it notes the rewind", writing("put", "rewinding"), false],
    ["as it ends it", writing("delete", "rewinding"), true],
    ["between the thread and the files", "settings", true],
  ])("a host that dies %s leaves it done or not done", async ([, fatal, done]) => {
    const [cwd, store, codex] = [scratch(), memoryStore(), await startCodex(script)];
    const options = { ...codex.options, ...writable(cwd), store };
    let asked = 0;
    // The settings are asked for by the turn, by the rewind, and again once the thread has gone back.
    const conversation = async () => void (fatal === "settings" && ++asked === 3 && void mortal.die());
    const mortal = await openMortal({ ...options, conversation }, fatal === "settings" ? undefined : fatal);
    const { turnId } = await mortal.adapter.run("alpha", "$ touch made");
    await expect(mortal.adapter.rewind("alpha", turnId, { files: true })).rejects.toThrow();
    await mortal.died;
    const next = await open(options);
    expect([existsSync(join(cwd, "made")), await idsIn(next)]).toEqual(done ? [false, []] : [true, [turnId]]);
  });

  test("random edits over several turns rewind to any of them, byte for byte", { timeout: 180_000 }, async () => {
    const name = fc.constantFrom("a", "b c", "-d", "é*", "sub/e", "sub/deep/f").map((path) => `'./${path}'`);
    const edit = fc.oneof(
      fc
        .tuple(name, fc.nat(255))
        .map(([path, byte]) => `mkdir -p sub/deep; printf 'x\\${byte.toString(8)}\\r\\n' >> ${path}`),
      fc.tuple(name, fc.constantFrom("600", "755", "644")).map(([path, mode]) => `chmod ${mode} ${path}`),
      fc.tuple(name, name).map(([from, to]) => `mv ${from} ${to}`),
      name.map((path) => `ln -sf nowhere ${path}`),
      name.map((path) => `rm ${path}`),
      fc.constant("rm -r sub"),
    );
    const turns = fc.array(fc.array(edit, { minLength: 2, maxLength: 6 }), { minLength: 2, maxLength: 4 });
    const folders = new Map();
    const { adapter } = await onCodex(script, { conversation: (key) => writable(folders.get(key)) });
    const property = fc.asyncProperty(turns, fc.nat(), async (edits, pick) => {
      const [key, cwd] = [`key ${folders.size}`, scratch({ a: "start", "sub/e": "start" })];
      folders.set(key, cwd);
      const past = [];
      for (const commands of edits)
        past.push([treeOf(cwd), (await adapter.run(key, `$ ${commands.join("; ")}`)).turnId]);
      for (const index of new Set([pick % past.length, 0])) {
        await adapter.rewind(key, past[index][1], { files: true });
        expect([treeOf(cwd), (await idsIn(adapter, key)).length]).toEqual([past[index][0], index]);
      }
    });
    await fc.assert(property, { seed: 1, numRuns: 6, endOnFailure: true });
  });
});
