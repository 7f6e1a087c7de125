import { writeFileSync } from "node:fs";
import { join } from "node:path";
import { expect, test } from "vitest";
import { gate } from "../support/gate.js";
import { startCodex } from "../support/open.js";
import { scratch } from "../support/scratch.js";
import { jsonLines, run } from "./examples.js";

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
