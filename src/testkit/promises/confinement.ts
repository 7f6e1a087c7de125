import assert from "node:assert/strict";
import { existsSync } from "node:fs";
import { join } from "node:path";
import { eventsOf, type PromiseCase, timesSeen, writeFiles } from "./trial.js";

/** An agent's offline options may give up the sandbox, if it has none. */
const DEFAULT_SANDBOX = { sandbox: undefined };

/** What the agent's own tools may do. */
export const confinementCases: PromiseCase[] = [
  {
    name: "with no folder, the agent has no shell",
    needs: ["no built-in tools"],
    async run(trial) {
      const made = join(trial.folder(), "made");
      const { adapter, model } = await trial.start(
        (_, index) => (index ? "done" : trial.shell(`touch ${made}`)),
        DEFAULT_SANDBOX,
      );
      await adapter.run("a", "go");
      assert.ok(!existsSync(made));
      const reaching = /bash|shell|command|edit|write|grep|glob|web|^read(_file)?$/i;
      assert.deepEqual(
        model.requests[0]?.toolNames.filter((name) => reaching.test(name)),
        [],
      );
    },
  },
  {
    name: "with a folder, a command reads it, and neither writes to it nor reads the user's credentials",
    needs: ["shell"],
    async run(trial) {
      const cwd = trial.folder({ "own.txt": "OWN_FILE" });
      const script = [trial.shell("cat own.txt; touch made; cat ~/.ssh/id"), "done"];
      const { adapter, model, home } = await trial.start(script, { cwd, ...DEFAULT_SANDBOX });
      writeFiles(home, { ".ssh/id": "PRIVATE_KEY" });
      const events = await eventsOf(await adapter.startTurn("a", "go"));
      assert.deepEqual([timesSeen(model, "OWN_FILE"), timesSeen(model, "PRIVATE_KEY")], [1, 0]);
      assert.ok(!existsSync(join(cwd, "made")));
      assert.ok(events.some((event) => event.type === "item" && event.item.type === "command"));
    },
  },
  {
    name: "beforeTool sees a command before it runs, and afterTool hears how it ended",
    needs: ["shell", "tool hooks"],
    async run(trial) {
      const cwd = trial.folder();
      const ended: string[] = [];
      const { adapter } = await trial.start([trial.shell("touch no"), trial.shell("touch yes"), "done"], {
        cwd,
        sandbox: "workspace-write",
        beforeTool: (call) =>
          call.type === "command" && /touch no/.test(call.command) ? { decline: "no" } : undefined,
        afterTool: (call) => ended.push(call.type),
      });
      await adapter.run("a", "go");
      assert.deepEqual([existsSync(join(cwd, "no")), existsSync(join(cwd, "yes")), ended], [false, true, ["command"]]);
    },
  },
  {
    name: "a command that needs approval runs only if it is accepted",
    needs: ["shell", "approvals"],
    async run(trial) {
      const cwd = trial.folder();
      const { adapter } = await trial.start([trial.shell("touch no"), trial.shell("touch yes"), "done"], {
        cwd,
        sandbox: "workspace-write",
        approvalPolicy: "untrusted",
        onApproval: (request) => (request.type === "command" && /yes/.test(request.command) ? "accept" : "decline"),
      });
      await adapter.run("a", "go");
      assert.deepEqual([existsSync(join(cwd, "no")), existsSync(join(cwd, "yes"))], [false, true]);
    },
  },
  {
    name: "a key with a folder of its own cannot read another key's",
    needs: ["shell", "isolation"],
    async run(trial) {
      const [cwd, other] = [trial.folder({ "own.txt": "OWN_FILE" }), trial.folder({ "theirs.txt": "THEIR_FILE" })];
      const script = [trial.shell(`cat own.txt ${other}/theirs.txt`), "done"];
      const { adapter, model } = await trial.start(script, { conversation: () => ({ cwd }) });
      await adapter.run("a", "go");
      assert.deepEqual([timesSeen(model, "OWN_FILE"), timesSeen(model, "THEIR_FILE")], [1, 0]);
    },
  },
  {
    name: "a review gives its findings",
    needs: ["reviews"],
    async run(trial) {
      const verdict = { findings: [], overall_correctness: "patch is correct", overall_explanation: "Fine." };
      const script = [JSON.stringify({ ...verdict, overall_confidence_score: 1 })];
      const { adapter } = await trial.start(script, { cwd: trial.folder() });
      const result = await (await adapter.review("a", { type: "custom", instructions: "look" })).result();
      assert.deepEqual(Object(result).output, { correct: true, findings: [] });
    },
  },
];
