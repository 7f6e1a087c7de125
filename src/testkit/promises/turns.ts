import assert from "node:assert/strict";
import { deferred } from "../../waiting.js";
import { eventsOf, failureOf, type PromiseCase, timesSeen, workTool, writeFiles } from "./trial.js";

const PIXEL = "iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAYAAAAfFcSJAAAADUlEQVR42mP8z8BQDwAEhQGAhKmMIQAAAABJRU5ErkJggg==";

/** What holds for one turn. */
export const turnCases: PromiseCase[] = [
  {
    name: "a turn streams its text, and each key remembers only its own conversation",
    needs: [],
    async run(trial) {
      const { adapter, model } = await trial.start([{ text: ["Hel", "lo"] }, "other", "again"]);
      const events = await eventsOf(await adapter.startTurn("a", "FIRST_OF_A"));
      assert.equal(events.map((event) => (event.type === "text" ? event.delta : "")).join(""), "Hello");
      assert.equal(events.at(-1)?.type, "done");
      await adapter.run("b", "FIRST_OF_B");
      assert.equal((await adapter.run("a", "more")).text, "again");
      assert.deepEqual([timesSeen(model, "FIRST_OF_A"), timesSeen(model, "FIRST_OF_B")], [1, 0]);
    },
  },
  {
    name: "an interrupt ends a turn whose model is silent, and the key goes on",
    needs: [],
    async run(trial) {
      const { adapter, model } = await trial.start([{ stall: true }, "next"]);
      const turn = await adapter.startTurn("a", "go");
      await model.nextRequest();
      await turn.interrupt();
      assert.equal((await turn.result()).status, "interrupted");
      assert.equal((await adapter.run("a", "again")).text, "next");
    },
  },
  {
    name: "a provider's refusal fails the turn with Server, and the key goes on",
    needs: [],
    async run(trial) {
      const { adapter } = await trial.start(({ lastUserText }) =>
        lastUserText.includes("AGAIN") ? "next" : { httpError: 400 },
      );
      assert.equal((await failureOf(adapter.run("a", "go"))).kind, "Server");
      assert.equal((await adapter.run("a", "AGAIN")).text, "next");
    },
  },
  {
    name: "a path, a slash command or a shell escape in a user's text stays text",
    needs: [],
    async run(trial) {
      const { adapter, model, home } = await trial.start(() => "ok");
      writeFiles(home, { "notes.txt": "FILE_CONTENT" });
      for (const text of [`see @${home}/notes.txt`, "/clear", `!cat ${home}/notes.txt`]) {
        assert.equal((await adapter.run("a", text)).text, "ok");
        assert.ok(model.requests.at(-1)?.lastUserText.includes(text));
      }
      assert.deepEqual([timesSeen(model, "FILE_CONTENT"), timesSeen(model, "see @")], [0, 1]);
    },
  },
  {
    name: "reasoning comes as events of its own",
    needs: ["reasoning"],
    async run(trial) {
      const { adapter } = await trial.start([[{ reasoning: ["Let me ", "think"] }, "done"]]);
      const events = await eventsOf(await adapter.startTurn("a", "go"));
      assert.equal(events.map((event) => (event.type === "reasoning" ? event.delta : "")).join(""), "Let me think");
    },
  },
  {
    name: "a turn's usage is the sum of its model requests, or else is marked as partial",
    needs: ["usage", "host tools"],
    async run(trial) {
      const usage = { inputTokens: 100, outputTokens: 7 };
      const script = [[{ toolCall: "work" }, { usage }], ["done", { usage }], "later"];
      const { adapter } = await trial.start(script, { tools: workTool().tools, onUsage() {} });
      const first = await adapter.run("a", "go");
      const counted = first.usage?.partial && first.usage.inputTokens < 200 ? [100, 7] : [200, 14];
      assert.deepEqual([first.usage?.inputTokens, first.usage?.outputTokens], counted);
      assert.equal((await adapter.run("a", "more")).usage?.inputTokens, 10);
    },
  },
  {
    name: "a budget stops a turn that would never end",
    needs: ["budgets", "host tools"],
    async run(trial) {
      const { tools, calls } = workTool();
      const { adapter } = await trial.start(() => ({ toolCall: "work" }), { tools, budget: { modelCalls: 3 } });
      assert.equal((await failureOf(adapter.run("a", "go"))).code, "budgetExceeded");
      assert.ok(calls.length <= 3);
    },
  },
  {
    name: "a steer reaches the model once, in the same turn",
    needs: ["steering"],
    async run(trial) {
      const steered = deferred();
      const { adapter, model } = await trial.start((_, index) =>
        index === 0 ? [{ waitFor: steered.promise }, "first"] : "second",
      );
      const turn = await adapter.startTurn("a", "go");
      await model.nextRequest();
      await turn.steer("STEERED").finally(steered.resolve);
      assert.match((await turn.result()).text, /second$/);
      assert.equal(timesSeen(model, "STEERED"), 1);
    },
  },
  {
    name: "an outputSchema gives a parsed answer, for that turn alone",
    needs: ["structured output"],
    async run(trial) {
      const { adapter } = await trial.start(['{"n":4}', "plain"]);
      const outputSchema = { type: "object", properties: { n: { type: "number" } }, required: ["n"] };
      assert.deepEqual(Object(await adapter.run("a", "go", { outputSchema })).output, { n: 4 });
      assert.equal((await adapter.run("a", "more")).text, "plain");
    },
  },
  {
    name: "an image reaches the model",
    needs: ["images"],
    async run(trial) {
      const { adapter, model } = await trial.start(["a dot"]);
      await adapter.run("a", ["look", { type: "image", url: `data:image/png;base64,${PIXEL}` }]);
      assert.ok(timesSeen(model, "input_image") > 0);
    },
  },
  {
    name: "instructions reach the model",
    needs: ["instructions"],
    async run(trial) {
      const { adapter, model } = await trial.start(["ok"], {
        baseInstructions: "BASE_",
        developerInstructions: "DEV_",
      });
      await adapter.run("a", "go");
      assert.ok(timesSeen(model, "BASE_") > 0 && timesSeen(model, "DEV_") > 0);
    },
  },
  {
    name: "beforeStop sends the agent back to work in the same turn",
    needs: ["beforeStop"],
    async run(trial) {
      const { adapter, model } = await trial.start(["draft", "final"], {
        beforeStop: ({ text }) => (text === "draft" ? { continue: "TRY_HARDER" } : undefined),
      });
      assert.equal((await adapter.run("a", "go")).text, "final");
      assert.ok(timesSeen(model, "TRY_HARDER") > 0);
    },
  },
];
