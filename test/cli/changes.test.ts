import { existsSync, readdirSync, readFileSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { expect, test } from "vitest";
import { checkout, git, verdict } from "../support/checkout.js";
import { scratch } from "../support/scratch.js";
import { shell } from "../support/steps.js";
import { startShell } from "./shell.js";

const WRITE = ["spawn", "--sandbox", "workspace-write"];

/** The model runs each prompt as a command. */
const obey = ({ lastUserText }, index) => (index % 2 === 0 ? shell(lastUserText) : "Done");

const filesIn = (folder) =>
  Object.fromEntries(readdirSync(folder).map((name) => [name, readFileSync(join(folder, name), "latin1")]));

test("diff prints a patch that git applies byte for byte, and undo takes back the files and the talk", async () => {
  const files = { dos: "one\r\n", gone: "bye\n" };
  const { json, run, follow, cwd, model } = await startShell(obey, files);
  const { task } = await json([...WRITE, String.raw`printf 'two\033[2J\r\n' >> dos; printf '\0\377' > blob; rm gone`]);
  const patch = await run(["diff", task], { cwd: scratch(), stripFinalNewline: false });
  const copy = scratch(files);
  await git(copy, ["apply"], patch.stdout);
  expect(filesIn(copy)).toEqual({ dos: "one\r\ntwo\x1b[2J\r\n", blob: "\0\xff" });
  const listed = await json(["diff", task]);
  expect(listed.changes.map(({ path }) => path).sort()).toEqual(["blob", "dos", "gone"]);

  const undone = await follow(listed);
  expect(undone).toMatchObject({ exitCode: 0, stdout: `task ${task}: undone` });
  expect(filesIn(cwd)).toEqual(files);
  for (const name of ["undo", "diff"]) expect((await json([name, task])).error).toContain("has been undone");
  expect(await follow(undone, "true")).toMatchObject({ stdout: "Done" });
  expect(JSON.stringify(model.requests.at(-1).body.input)).not.toContain("rm gone");
});

test("undo says where it saved what it removed, and what it could not put back", async () => {
  const { json, run, cwd } = await startShell(obey, { ".gitignore": ".env\n", ".env": "1\n" });
  const { saved, left } = await json(["undo", (await json([...WRITE, "echo 2 | tee .env > made"])).task]);
  expect([filesIn(saved), left, existsSync(join(cwd, "made"))]).toEqual([{ made: "2\n" }, [".env"], false]);
  const { stderr } = await run(["undo", (await json([...WRITE, "echo 3 | tee .env > made"])).task]);
  expect(stderr).toMatch(/removed or replaced is in \/.*\n.*could not be put back: ".env"/);
});

test("each task of a conversation has its own diff, and undo takes later ones only when told to", async () => {
  const { json, follow, cwd } = await startShell(obey);
  const first = await json([...WRITE, "echo 1 > a"]);
  const reader = await json(["spawn", "--continue", "cat a"]);
  const last = await json([...WRITE, "--continue", "echo 2 > b"]);
  expect((await json(["diff", first.task])).changes).toMatchObject([{ path: "a" }]);
  expect((await json(["diff", last.task])).changes).toMatchObject([{ path: "b" }]);
  expect((await json(["diff", reader.task])).changes).toEqual([]);
  const alone = await json(["spawn", "cat a"]);
  expect(await json(["diff", alone.task])).toMatchObject({ exitCode: 1, error: expect.stringContaining("no record") });

  const refused = await json(["undo", first.task]);
  expect(refused).toMatchObject({ exitCode: 1, error: expect.stringContaining(`${reader.task}, ${last.task}`) });
  expect(filesIn(cwd)).toEqual({ a: "1\n", b: "2\n" });
  expect((await follow(refused)).stdout.split("\n")).toHaveLength(3);
  expect(filesIn(cwd)).toEqual({});
});

test("diff --chain is one patch from the conversation's start to the task, unless a task kept no record", async () => {
  const { json } = await startShell(obey);
  await json(["spawn", "true"]);
  await json([...WRITE, "--continue", "echo 1 > a; echo 1 > gone"]);
  const { task } = await json(["spawn", "--continue", "echo 2 >> a; rm gone"]);
  const unrecorded = await json(["spawn", "--continue", "--no-checkpoints", "echo 3 > b"]);
  const { changes } = await json(["diff", "--chain", task]);
  expect(changes).toMatchObject([{ path: "a", kind: "add", diff: expect.stringContaining("+1\n+2\n") }]);
  const last = await json(["spawn", "--continue", "--checkpoints", "true"]);
  expect((await json(["diff", "--chain", last.task])).error).toContain(`${unrecorded.task} kept no record`);
});

test("undo names a file that was changed since and leaves all alone, and --keep-files goes on", async () => {
  const { json, follow, cwd } = await startShell(obey);
  const { task } = await json([...WRITE, "echo 1 > shared.txt; echo 1 > other"]);
  writeFileSync(join(cwd, "shared.txt"), "mine");
  const refused = await json(["undo", task]);
  expect(refused).toMatchObject({ exitCode: 1, code: "filesChanged", error: expect.stringContaining("shared.txt") });
  expect(await follow(refused)).toMatchObject({ exitCode: 0 });
  expect(filesIn(cwd)).toEqual({ "shared.txt": "mine", other: "1\n" });
});

test("a task that was killed and then failed has the changes of both runs, and undo does not guess", async () => {
  const script = [shell("echo 1 > a"), { stall: true }, shell("echo 2 > b"), { httpError: 400, body: "no" }];
  const { run, json, list, model, cwd } = await startShell(script);
  const driver = run([...WRITE, "go"]);
  await model.nextRequest(({ lastToolOutput }) => lastToolOutput !== undefined);
  const [{ task }] = await list();
  expect((await json(["diff", task])).error).toContain("is running");
  driver.kill("SIGKILL");
  await driver;
  expect(await json(["undo", task])).toMatchObject({ exitCode: 1, next: `codex-host cancel ${task}` });
  expect(await json(["wait", task])).toMatchObject({ state: "failed" });
  expect((await json(["diff", task])).changes).toMatchObject([{ path: "a" }, { path: "b" }]);
  // Nothing says who wrote `a`, as the killed turn has no record of its end.
  const refused = await json(["undo", task]);
  expect(refused).toMatchObject({ code: "filesChanged", error: expect.stringContaining(`: "a".`) });
  expect(filesIn(cwd)).toEqual({ a: "1\n", b: "2\n" });
});

test("a task writes without checkpoints when told to, and where there is no git", async () => {
  const { json, run, list, cwd } = await startShell(obey);
  await json([...WRITE, "--no-checkpoints", "echo 1 > a"]);
  const noGit = { env: { PATH: scratch() } };
  expect((await run([...WRITE, "echo 2 > b"], noGit)).stderr).toContain("git is not on PATH");
  expect(await json([...WRITE, "--checkpoints", "go"], noGit)).toMatchObject({ exitCode: 2 });
  for (const { task } of await list()) expect((await json(["undo", task])).next).toContain("--keep-files");
  expect(existsSync(join(cwd, "a")) && existsSync(join(cwd, "b"))).toBe(true);
});

test("undo works with tools and an endpoint, leaves a store in the workspace alone, and prune ends the checkpoints", async () => {
  const tools = `export const t = { name: "t", description: "T", inputSchema: { type: "object" }, execute: () => "t" };`;
  const { json, cwd, model, codex } = await startShell(obey, { "tools.mjs": tools });
  const here = { env: { CODEX_HOST_DATA_DIR: join(cwd, "data") } };
  await json([...WRITE, "--tools", "tools.mjs", "--base-url", model.url, "echo kept > a"], here);
  const { task } = await json([...WRITE, "--continue", "echo dropped > a"], here);
  expect((await json(["diff", task], here)).changes).toMatchObject([{ path: "a" }]);
  expect(await json(["undo", task], here)).toMatchObject({ undone: [task] });
  expect(readFileSync(join(cwd, "a"), "utf8")).toBe("kept\n");
  await json(["spawn", "--continue", "true"], here);
  expect(model.requests.at(-1).userTexts.filter((text) => text.startsWith("echo"))).toEqual(["echo kept > a"]);

  const checkpoints = () => readdirSync(join(codex.home.path, "codex-host", "checkpoints"));
  expect(checkpoints()).toHaveLength(1);
  await json(["prune", "--older-than", "1ms"], here);
  expect(checkpoints()).toEqual([]);
});

test("review takes each kind of target, and a task can go on from its verdict", async () => {
  const { run, json, list, cwd, model } = await startShell(() => verdict("Looks right"), { a: "1" });
  const { stdout: sha } = await git(await checkout(cwd), ["rev-parse", "HEAD"]);
  for (const [args, asked] of [
    [[], "staged"],
    [["--base", "main"], "main"],
    [["--commit", sha], sha],
    [["Mind the tax"], "Mind the tax"],
  ]) {
    expect(await run(["review", ...args])).toMatchObject({ exitCode: 0, stdout: expect.stringMatching(/Looks right/) });
    expect(model.requests.at(-1).lastUserText).toContain(asked);
  }
  expect((await list())[0]).toMatchObject({ prompt: "Review: Mind the tax", usage: { input_tokens: 10 } });
  await json(["spawn", "--continue", "fix it"]);
  expect(JSON.stringify(model.requests.at(-1).body.input)).toContain("Looks right");
});

test("a review takes one target and no messages, and can be run later", async () => {
  const { json, cwd } = await startShell(() => verdict("Fine"), { a: "1" });
  await checkout(cwd);
  for (const args of [["--base=a", "--commit=b"], ["--base=a", "words"], ["--commit="], ["--base=--output=x"]])
    expect(await json(["review", ...args])).toMatchObject({ exitCode: 2 });
  const { task } = await json(["review", "--resumable"]);
  expect(await json(["send", task, "more"])).toMatchObject({ exitCode: 1, error: expect.stringContaining("review") });
  expect((await json(["wait", task])).answer).toContain("Fine");
});
