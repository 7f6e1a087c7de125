import { execSync } from "node:child_process";
import { readdirSync } from "node:fs";
import { join } from "node:path";
import { describe, expect, test } from "vitest";
import { onCodex } from "../support/open.js";
import { deltasOf, eventsOf } from "../support/outcomes.js";
import { effortOf } from "../support/requests.js";
import { scratch } from "../support/scratch.js";
import { shell } from "../support/steps.js";

const modeOf = ({ body }) => [...JSON.stringify(body.input).matchAll(/<collaboration_mode>(.{0,30})/g)].at(-1)?.[1];

describe("plan mode", () => {
  test.for([
    ["alone", "<proposed_plan>\n1. Look\n</proposed_plan>"],
    ["within a message", "First:\n<proposed_plan>\n1. Look\n</proposed_plan>\nThat is all."],
  ])("gives the plan as the text, %s", async ([, text]) => {
    const { adapter } = await onCodex([{ text, phase: "final" }]);
    const events = await eventsOf(await adapter.startTurn("alpha", "go", { mode: "plan" }));
    expect([events.at(-1).result.text, deltasOf(events).join("")]).toEqual([
      "1. Look\n",
      expect.stringContaining("1. Look"),
    ]);
    expect(JSON.stringify(await adapter.history("alpha"))).toContain("1. Look");
  });

  test.for(["at once", "after a restart", "on a fork"])("is over for the next turn, %s", async (when) => {
    const { adapter, model } = await onCodex(() => "ok", { reasoningEffort: "high" });
    await adapter.run("alpha", "go", { mode: "plan" });
    if (when === "after a restart") await adapter.restart();
    if (when === "on a fork") await adapter.fork("alpha", "beta");
    await adapter.run(when === "on a fork" ? "beta" : "alpha", "do it");
    expect(model.requests.map((request) => [/Plan Mode/.test(modeOf(request)), effortOf(request)])).toEqual([
      [true, "high"],
      [false, "high"],
    ]);
  });
});

describe("a review", () => {
  const verdict = JSON.stringify({
    findings: [],
    overall_correctness: "patch is correct",
    overall_explanation: "Looks right.",
    overall_confidence_score: 1,
  });
  const reviewer = ({ lastToolOutput, lastUserText }) =>
    lastUserText === "talk" ? "talked" : lastToolOutput ? verdict : shell("git status --short");
  function repository() {
    const cwd = scratch({ "a.txt": "a" });
    execSync("git init -qb main && git add . && git -c user.name=T -c user.email=t@t commit -qm one && touch b.txt", {
      cwd,
    });
    return cwd;
  }

  test.for([
    [{ type: "uncommittedChanges" }, /current code changes/],
    [{ type: "baseBranch", branch: "main" }, /main/],
    [{ type: "commit", sha: "abc1234" }, /abc1234/],
    [{ type: "custom", instructions: "Mind the tax" }, /Mind the tax/],
  ])("of %o is an ordinary turn, with events and usage", async ([target, prompt]) => {
    const billed = [];
    const { adapter, model } = await onCodex(reviewer, { cwd: repository(), onUsage: (report) => billed.push(report) });
    await adapter.inbox("alpha").add("waits");
    const events = await eventsOf(await adapter.review("alpha", target, { context: "mine" }));
    const { result } = events.at(-1);
    expect(result).toMatchObject({
      status: "completed",
      text: "Looks right.",
      usage: { inputTokens: 20, outputTokens: 10 },
    });
    expect(events.findLast(({ type }) => type === "item").item.output).toContain("b.txt");
    expect(billed).toMatchObject([{ context: "mine" }, { turnId: result.turnId }]);
    expect([model.requests[0].lastUserText, await adapter.inbox("alpha").size()]).toEqual([
      expect.stringMatching(prompt),
      1,
    ]);
    expect((await adapter.history("alpha")).turns).toMatchObject([{ id: result.turnId, status: "completed" }]);
  });

  test("can be stopped and not steered, rewound, and deleted with its reviewer", async () => {
    const script = (request) => (request.lastUserText === "stall" ? { stall: true } : reviewer(request));
    const { adapter, model, codex } = await onCodex(script, { cwd: repository() });
    const first = await adapter.run("alpha", "talk");
    const turn = await adapter.review("alpha", { type: "custom", instructions: "stall" });
    await model.nextRequest(({ lastUserText }) => lastUserText === "stall");
    await expect(turn.steer("more")).rejects.toMatchObject({ code: "notSteerable" });
    await turn.interrupt();
    expect((await turn.result()).status).toBe("interrupted");
    expect(await adapter.run("alpha", "talk")).toMatchObject({ text: "talked", usage: { inputTokens: 10 } });
    await adapter.rewind("alpha", turn.id);
    expect((await adapter.history("alpha")).turns.map(({ id }) => id)).toEqual([first.turnId]);
    await adapter.deleteConversation("alpha");
    const files = readdirSync(join(codex.home.path, "sessions"), { recursive: true });
    expect(files.filter((name) => name.includes(".jsonl"))).toEqual([]);
  });

  test("that is stopped at once can be rewound", async () => {
    const script = ({ lastUserText }) => (lastUserText === "stall" ? { stall: true } : "talked");
    const { adapter } = await onCodex(script, { cwd: repository() });
    const first = await adapter.run("alpha", "talk");
    const turn = await adapter.review("alpha", { type: "custom", instructions: "stall" });
    await turn.interrupt();
    await adapter.run("alpha", "talk");
    await adapter.rewind("alpha", turn.id);
    expect((await adapter.history("alpha")).turns.map(({ id }) => id)).toEqual([first.turnId]);
  });

  test("keeps to a key's isolation, hooks and budget", async () => {
    const outside = scratch({ secret: "hidden" });
    const seen = [];
    const { adapter, model } = await onCodex(() => shell(`cat ${outside}/secret`), {
      ...{ cwd: repository(), isolation: true, budget: { modelCalls: 3 } },
      beforeTool: ({ type }) => void seen.push(type),
    });
    const turn = await adapter.review("alpha", { type: "baseBranch", branch: "main" });
    await expect(turn.result()).rejects.toMatchObject({ code: "budgetExceeded" });
    expect([seen[0], model.requests[1].lastToolOutput]).toEqual(["command", expect.stringContaining("No such file")]);
  });

  test("fails when its model does, and is refused with no built-in tools", async () => {
    const settings = {};
    const { adapter } = await onCodex(() => ({ httpError: 400 }), { cwd: repository(), conversation: () => settings });
    const turn = await adapter.review("alpha", { type: "uncommittedChanges" });
    await expect(turn.result()).rejects.toMatchObject({ kind: "Server" });
    settings.builtinTools = false;
    await expect(adapter.review("alpha", { type: "uncommittedChanges" })).rejects.toMatchObject({
      kind: "Unsupported",
    });
  });
});
