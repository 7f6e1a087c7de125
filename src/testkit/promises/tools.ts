import assert from "node:assert/strict";
import type { ApprovalRequest } from "../../index.js";
import { deferred } from "../../waiting.js";
import { failureOf, type PromiseCase, timesSeen, workTool } from "./trial.js";

const CALL = { toolCall: "work", arguments: { n: 1 } };

/** What holds for the host's tools. */
export const toolCases: PromiseCase[] = [
  {
    name: "a host tool runs once, and the model reads its result",
    needs: ["host tools"],
    async run(trial) {
      const { tools, calls } = workTool();
      const { adapter, model } = await trial.start([CALL, "done"], { tools });
      assert.equal((await adapter.run("a", "go")).text, "done");
      assert.deepEqual(calls, [{ n: 1 }]);
      assert.match(model.requests[1]?.lastToolOutput ?? "", /WORKED/);
    },
  },
  {
    name: "a repeated call id runs once, and fails its turn with Protocol",
    needs: ["host tools"],
    async run(trial) {
      const { tools, calls } = workTool();
      const twice = { ...CALL, callId: "call_same" };
      const { adapter } = await trial.start([twice, twice, "done"], { tools });
      assert.equal((await failureOf(adapter.run("a", "go"))).kind, "Protocol");
      assert.equal(calls.length, 1);
    },
  },
  {
    name: "code mode calls the host's tools from a cell",
    needs: ["host tools"],
    async run(trial) {
      const { tools, calls } = workTool();
      const cell = { toolCall: "exec", arguments: { code: "return await tools.work({ n: 2 })" } };
      const { adapter } = await trial.start([cell, "done"], { tools, toolMode: "code" });
      await adapter.run("a", "go");
      assert.deepEqual(calls, [{ n: 2 }]);
    },
  },
  {
    name: "a background job's result wakes the key, and reaches the model once",
    needs: ["background jobs", "host tools"],
    async run(trial) {
      const [job, woken] = [deferred<string>(), deferred<unknown>()];
      const { tools } = workTool({ background: true, wake: true, execute: () => job.promise });
      const { adapter, model } = await trial.start([CALL, "started", "heard", "later"], {
        tools,
        onTurn: (turn) => woken.resolve(turn.result()),
      });
      await adapter.run("a", "go");
      job.resolve("LATE_RESULT");
      await woken.promise;
      await adapter.run("a", "more");
      assert.equal(timesSeen(model, "LATE_RESULT"), 1);
    },
  },
  {
    name: "a tool that needs approval waits for a deferred decision",
    needs: ["approvals", "host tools"],
    async run(trial) {
      const { tools, calls } = workTool({ needsApproval: true });
      const asked = deferred<ApprovalRequest>();
      const { adapter } = await trial.start([CALL, "done"], {
        tools,
        onApproval(request) {
          asked.resolve(request);
          return "defer";
        },
      });
      const result = adapter.run("a", "go");
      await Promise.race([asked.promise, result]);
      const { id } = await asked.promise;
      while ((await adapter.pendingApprovals("a")).length === 0) await new Promise(setImmediate);
      assert.equal(calls.length, 0);
      await adapter.decide(id, "accept");
      await result;
      assert.equal(calls.length, 1);
    },
  },
];
