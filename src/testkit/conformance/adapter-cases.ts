import assert from "node:assert/strict";
import { AdapterError, type Turn } from "../../index.js";
import type { Case } from "./case.js";

/** What an Adapter must do against a minimal server. */
export const adapterCases: Record<string, Case> = {
  start: {
    options: {
      model: "conformance-model",
      reasoningEffort: "high",
      config: { "features.goals": false, "conformance.text": 'a "b" $c\n', "conformance.number": 7 },
    },
    async run(adapter) {
      assert.deepEqual(await eventsOf(await adapter.startTurn("a", "first")), ["one ", "two", "completed: one two"]);
      const { threadId, turnId, usage } = await adapter.run("a", "second");
      assert.deepEqual({ threadId, turnId, usage }, { threadId: "thread-a", turnId: "2", usage: undefined });
    },
  },

  keys: {
    async run(adapter) {
      const [alpha] = await Promise.all([
        adapter.startTurn("a", "alpha"),
        assert.rejects(adapter.startTurn("a", "same tick"), { kind: "Busy" }),
      ]);
      await assert.rejects(adapter.startTurn("a", "later"), { kind: "Busy" });
      await assert.rejects(adapter.closeConversation("a"), { kind: "Busy" });
      const beta = await adapter.startTurn("b", "beta");
      assert.deepEqual(await eventsOf(beta), ["b1", "b2", "completed: b1b2"]);
      assert.deepEqual(await eventsOf(alpha), ["a1", "a2", "completed: a1a2"]);
      for (const key of ["a", "a", "never used"]) await adapter.closeConversation(key);
      assert.equal((await adapter.run("a", "again")).threadId, "thread-fresh");
    },
  },

  ids: {
    async run(adapter) {
      const turn = await adapter.startTurn("a", "go");
      const calls = [];
      for await (const event of turn) {
        if (event.type !== "toolCall" || calls.push(event.call) < 2) continue;
        await turn.respond("string", { success: false, output: "for string" });
        for (const callId of ["string", "unknown"]) {
          await assert.rejects(turn.respond(callId, { success: true, output: "" }), { kind: "InvalidToolResult" });
        }
        await turn.respond("number", { success: true, output: "for number" });
      }
      const sent = ["number", "string"].map((job) => ({ callId: job, name: "work", arguments: { job } }));
      assert.deepEqual(calls, sent);
    },
  },

  duplicate_call: {
    async run(adapter) {
      const bystander = await adapter.startTurn("other", "bystander");
      const turn = await adapter.startTurn("a", "go");
      let calls = 0;
      const answerAll = async (): Promise<void> => {
        for await (const event of turn) {
          if (event.type !== "toolCall") continue;
          calls++;
          await turn.respond(event.call.callId, { success: true, output: "once" });
        }
      };
      await assert.rejects(answerAll, { kind: "Protocol", message: /duplicate dynamic tool call id/ });
      assert.equal(calls, 1);
      assert.equal((await bystander.result()).text, "unharmed");
    },
  },

  duplicate_request: {
    async run(adapter) {
      const bystander = await adapter.startTurn("other", "bystander");
      const turns = [await adapter.startTurn("a", "go"), await adapter.startTurn("b", "go")];
      const seen: string[] = [];
      for (const turn of turns) {
        await assert.rejects(eventsOf(turn, seen), { kind: "Protocol", message: /duplicate app-server request id/ });
      }
      assert.ok(!seen.includes("call repeat"), "the repeated request reached the host");
      assert.equal((await bystander.result()).text, "unharmed");
    },
  },

  refusals: {
    async run(adapter) {
      assert.equal((await adapter.run("a", "go")).status, "completed");
      const seen: string[] = [];
      await assert.rejects(eventsOf(await adapter.startTurn("a", "malformed"), seen), { kind: "Protocol" });
      assert.deepEqual(seen, []);
      assert.equal((await adapter.run("a", "after", { whenBusy: "queue" })).status, "completed");
    },
  },

  leave: {
    async run(adapter) {
      for await (const event of await adapter.startTurn("a", "go")) if (event.type === "toolCall") break;
      assert.equal((await adapter.run("a", "after", { whenBusy: "queue" })).status, "completed");
    },
  },

  leave_before_start: {
    async run(adapter) {
      const turn = await adapter.startTurn("a", "go");
      await turn[Symbol.asyncIterator]().return?.();
      assert.equal((await adapter.run("a", "after", { whenBusy: "queue" })).status, "completed");
    },
  },

  stderr: {
    async run(adapter) {
      const error = await adapter.run("a", "go").catch((thrown: unknown) => thrown);
      assert.ok(error instanceof AdapterError, "a failed turn must reject with an AdapterError");
      assert.equal(error.kind, "Server");
      assert.match(error.message, /the model gave up/);
      assert.doesNotMatch(error.message, /stderr line/);
      // Stderr is a pipe of its own, so only the child's end says that all of it has been read.
      await adapter.close();
      const whole = Array.from({ length: 50_000 }, (_, n) => `stderr line ${String(n).padStart(7, "0")}\n`).join("");
      assert.ok(adapter.diagnostics() === whole, "diagnostics() must be the whole of stderr");
      assert.ok(error.diagnostics === whole, "the error's diagnostics must be the whole of stderr");
    },
  },
};

/** Reads a turn to its end, with one short line for each event. */
async function eventsOf(turn: Turn, seen: string[] = []): Promise<string[]> {
  for await (const event of turn) {
    if (event.type === "text") seen.push(event.delta);
    else if (event.type === "toolCall") seen.push(`call ${event.call.callId}`);
    else if (event.type === "done") seen.push(`${event.result.status}: ${event.result.text}`);
    else seen.push(event.type);
  }
  return seen;
}
