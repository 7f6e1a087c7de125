import { expect, test } from "vitest";
import { shell } from "../support/steps.js";
import { echo, startShell } from "./shell.js";

test("a prompt on stdin reads the same with a BOM, CRLF or UTF-16", async () => {
  const { run, list } = await startShell();
  const text = "café\r\n日本\r\n";
  const wide = (string) => Buffer.from(string, "utf16le");
  const inputs = [Buffer.from(`\ufeff${text}`), wide(`\ufeff${text}`), wide(`\ufeff${text}`).swap16()];
  await Promise.all(inputs.map((input) => run(["spawn", "--resumable", "-"], { input })));
  expect((await list()).map(({ prompt }) => prompt)).toEqual(inputs.map(() => "café\n日本"));
  const legacy = await run(["spawn", "-"], { input: Buffer.from("café", "latin1") });
  expect(legacy).toMatchObject({ exitCode: 2, stderr: expect.stringContaining("Save it as UTF-8") });
  const unmarked = await run(["spawn", "-"], { input: wide("plain") });
  expect(unmarked).toMatchObject({ exitCode: 2, stderr: expect.stringContaining("without a byte order mark") });
});

test("after -- a prompt may look like a flag", async () => {
  const { run } = await startShell();
  expect((await run(["spawn", "--", "--json"])).stdout).toBe("heard --json");
});

test("durations take 90s, 5m and 1h30m", async () => {
  const { record, sql, list } = await startShell();
  await Promise.all(["90s", "5m", "1h30m"].map((duration) => record("--deadline", duration, duration)));
  sql("UPDATE tasks SET prompt = json_quote((prompt ->> '$') || ' ' || (flags ->> 'deadlineMs'))");
  expect((await list()).map(({ prompt }) => prompt).sort()).toEqual(["1h30m 5400000", "5m 300000", "90s 90000"]);
});

test.each([
  [[], "name a command"],
  [["spwan"], "spawn"],
  [["spawn", " "], "empty"],
  [["spawn", "fix", "the", "bug"], "quotes"],
  [["spawn", "- a list"], "after --"],
  [["spawn", "--deadline", "5", "go"], "90s"],
  [["spawn", "--sandbox", "open", "go"], "read-only"],
  [["spawn", "--approval", "always", "go"], "untrusted,wait"],
  [["spawn", "--approval", "wait", "--approval", "decline", "go"], "one for who answers"],
  [["decline", "some/task", "--reason", ""], "reason is empty"],
  [["spawn", "--base-url", "nowhere", "go"], "http"],
  [["spawn", "--resumable", "--detached", "go"], "cannot be used with"],
  [["spawn", "--tools", "none.mjs", "go"], "exports no tool"],
  [["spawn", "--output-schema", "none.mjs", "go"], "not a JSON Schema"],
  [["list", "-C", "none.mjs/below"], "not a folder"],
  [["wait", "nonsense"], "not a handle"],
])("%j is a usage error that says %j", async (args, words) => {
  const { json, model } = await startShell(echo, { "none.mjs": "export default 1" });
  const error = expect.stringContaining(words);
  expect(await json(args)).toEqual({ exitCode: 2, error, next: expect.stringMatching(/^codex-host /) });
  expect(model.requests).toEqual([]);
});

test.each([
  ["", /the file is empty/],
  ['{\r\n  "type": "object",\r\n}', /on line 3\. .*trailing commas/],
  ["```json\n{}\n```", /^.*Markdown fence$/],
  ["// Risk\n{}", /no comments/],
])("the schema file %j is refused with its cause", async (text, cause) => {
  const { json } = await startShell(echo, { "schema.json": text });
  const result = await json(["spawn", "--output-schema", "schema.json", "go"]);
  expect(result).toMatchObject({ exitCode: 2, error: expect.stringMatching(cause) });
});

test("a missing task is a failure, and its hint and a usage error's both run", async () => {
  const { run, follow } = await startShell();
  const results = [await run(["wait", "some/task"]), await run(["spawn"])];
  expect(results).toMatchObject([1, 2].map((exitCode) => ({ exitCode, stdout: "" })));
  for (const result of results) expect((await follow(result)).exitCode).toBe(0);
});

test("control characters in prompts and model text are dropped, and under --json escaped", async () => {
  const loud = "a\x1b[2Jb\x07\x9bc\u202ed";
  const { run, list } = await startShell([[{ text: loud, phase: "commentary" }, shell("true")], loud]);
  const spawned = await run(["spawn", loud]);
  expect(spawned.stdout).toBe("abcd");
  const [{ task, prompt }] = await list();
  expect(prompt).toBe(loud);
  const others = [["list"], ["watch", task], ["list", "--json"], ["watch", task, "--json"]].map((args) => run(args));
  for (const { stdout, stderr } of [spawned, ...(await Promise.all(others))])
    expect((stdout + stderr).replaceAll("\n", "")).not.toMatch(/[\p{Cc}\u202e]/u);
});

test("a closed stdout ends quietly, and neither loses a task nor hides a failure", async () => {
  const { run, list } = await startShell();
  const closed = (args) => {
    const child = run(args);
    child.stdout.destroy();
    return child;
  };
  expect(await closed(["spawn", "--json", "go"])).toMatchObject({ exitCode: 0, stderr: "" });
  const [{ task, state }] = await list();
  expect(state).toBe("succeeded");
  for (const args of [["--help"], ["list", "--json"], ["watch", task, "--json"]])
    expect(await closed(args)).toMatchObject({ exitCode: 0, stderr: "" });
  expect(await closed(["wait", "some/task", "--json"])).toMatchObject({ exitCode: 1, stderr: "" });
});
