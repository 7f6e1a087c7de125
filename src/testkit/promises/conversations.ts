import assert from "node:assert/strict";
import { type Adapter, memoryStore } from "../../index.js";
import { failureOf, type PromiseCase, timesSeen, workTool } from "./trial.js";

async function said(adapter: Adapter, key: string): Promise<string[][]> {
  const { turns } = await adapter.history(key);
  return turns.map(({ items }) => items.flatMap((item) => (item.type === "message" ? item.text : [])));
}

/** What holds from one turn to the next. */
export const conversationCases: PromiseCase[] = [
  {
    name: "an inbox entry reaches the model once",
    needs: [],
    async run(trial) {
      const { adapter, model } = await trial.start(() => "ok");
      await adapter.inbox("a").add("FROM_INBOX");
      await adapter.run("a", "go");
      await adapter.run("a", "more");
      assert.equal(timesSeen(model, "FROM_INBOX"), 1);
    },
  },
  {
    name: "a restart during a turn loses no input and repeats no call",
    needs: ["resume", "host tools"],
    async run(trial) {
      const { tools, calls } = workTool();
      const { adapter, model } = await trial.start([{ toolCall: "work" }, { stall: true }, "back"], { tools });
      await adapter.inbox("a").add("FROM_INBOX");
      const turn = await adapter.startTurn("a", "ACCEPTED");
      await model.nextRequest(({ lastToolOutput }) => lastToolOutput !== undefined);
      await adapter.restart();
      assert.equal((await failureOf(turn.result())).kind, "Unavailable");
      assert.equal((await adapter.run("a", "more")).text, "back");
      assert.deepEqual([timesSeen(model, "FROM_INBOX"), timesSeen(model, "ACCEPTED"), calls.length], [1, 1, 1]);
    },
  },
  {
    name: "another adapter on the same store goes on with the conversation, with other tools",
    needs: ["resume", "host tools"],
    async run(trial) {
      const { adapter, model, open } = await trial.start(() => "ok", { store: memoryStore() });
      await adapter.run("a", "EARLIER");
      await adapter.close();
      await (await open({ tools: workTool().tools, onSettingsChange: "migrate" })).run("a", "more");
      assert.equal(timesSeen(model, "EARLIER"), 1);
      assert.ok(model.requests.at(-1)?.toolNames.some((name) => name.endsWith("work")));
    },
  },
  {
    name: "history has each turn under its id, with what was said",
    needs: ["history"],
    async run(trial) {
      const { adapter } = await trial.start(["1", "2"]);
      const ids = [(await adapter.run("a", "one")).turnId, (await adapter.run("a", "two")).turnId];
      assert.deepEqual(await said(adapter, "a"), [
        ["one", "1"],
        ["two", "2"],
      ]);
      const { turns } = await adapter.history("a", { order: "newest", limit: 1 });
      assert.deepEqual(
        turns.map(({ id, status }) => [id, status]),
        [[ids[1], "completed"]],
      );
    },
  },
  {
    name: "after a compaction the model has the summary",
    needs: ["compaction"],
    async run(trial) {
      const { adapter, model } = await trial.start(["OLD_ANSWER", { compaction: "THE_SUMMARY" }, "ok"]);
      await adapter.run("a", "go");
      await adapter.compact("a");
      assert.equal((await adapter.run("a", "more")).text, "ok");
      assert.ok(model.requests.at(-1)?.userTexts.join().includes("THE_SUMMARY"));
    },
  },
  {
    name: "a fork has the history before a turn, and leaves its source as it is",
    needs: ["fork"],
    async run(trial) {
      const { adapter, model } = await trial.start(() => "ok");
      await adapter.run("a", "FIRST_TURN");
      const { turnId } = await adapter.run("a", "SECOND_TURN");
      await adapter.fork("a", "b", { beforeTurnId: turnId });
      await adapter.run("b", "IN_THE_FORK");
      assert.deepEqual([timesSeen(model, "FIRST_TURN"), timesSeen(model, "SECOND_TURN")], [1, 0]);
      await adapter.run("a", "more");
      assert.deepEqual([timesSeen(model, "SECOND_TURN"), timesSeen(model, "IN_THE_FORK")], [1, 0]);
    },
  },
  {
    name: "a rewind drops a turn and those after it",
    needs: ["rewind"],
    async run(trial) {
      const { adapter, model } = await trial.start(() => "ok");
      await adapter.run("a", "FIRST_TURN");
      await adapter.rewind("a", (await adapter.run("a", "SECOND_TURN")).turnId);
      await adapter.run("a", "more");
      assert.deepEqual([timesSeen(model, "FIRST_TURN"), timesSeen(model, "SECOND_TURN")], [1, 0]);
    },
  },
  {
    name: "an exported conversation goes on in another home",
    needs: ["export and import"],
    async run(trial) {
      const source = await trial.start(["ok"]);
      await source.adapter.run("a", "EARLIER");
      const snapshot = await source.adapter.exportConversation("a");
      const { adapter, model } = await trial.start(["ok"]);
      await adapter.importConversation("b", JSON.parse(JSON.stringify(snapshot)));
      await adapter.run("b", "more");
      assert.equal(timesSeen(model, "EARLIER"), 1);
    },
  },
];
