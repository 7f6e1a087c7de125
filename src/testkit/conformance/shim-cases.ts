import assert from "node:assert/strict";
import { ShimError, type ToolCall } from "../../index.js";
import type { Case } from "./case.js";

const codec = { toolCallBox: (call: ToolCall) => call.callId, boxText: (box: string) => box };

/** What a Shim must do against a minimal server. A box here is a string. */
export const shimCases: Record<string, Case> = {
  shim: {
    async run(adapter, { Shim }) {
      const boxed: string[] = [];
      const toolCallBox = ({ callId }: ToolCall): string => {
        boxed.push(callId);
        return callId;
      };
      const shim = new Shim<string>(adapter, "a", {
        codec: { ...codec, toolCallBox },
        async launch(box) {
          await adapter.run("launcher", box);
          if (box === "y") void shim.recordBoxes(["late"]);
        },
      });
      void shim.recordBoxes(["h1", "h2"]);
      assert.deepEqual((await shim.infer("prompt")).items, [
        { type: "text", text: "one two" },
        { type: "box", box: "x" },
        { type: "box", box: "y" },
        { type: "text", text: "three" },
      ]);
      assert.deepEqual(boxed, ["x", "y"]);
      assert.equal(await shim.pendingBoxCount(), 1);
      assert.deepEqual((await shim.infer("next")).items, []);
      assert.equal(await shim.pendingBoxCount(), 0);
    },
  },

  shim_inbox: {
    async run(adapter, { Shim }) {
      const shim = new Shim<string>(adapter, "a", { codec, launch: async () => assert.fail("nothing was called") });
      await shim.recordBoxes(["kept"]);
      await assert.rejects(shim.infer("first"), { kind: "Server", items: [] });
      await shim.closeConversation();
      assert.equal(await shim.pendingBoxCount(), 1);
      await shim.infer("second");
      await shim.infer("third");
    },
  },

  shim_rejection: {
    async run(adapter, { Shim }) {
      const launched: string[] = [];
      const cause = new Error("no room");
      const launch = async (box: string): Promise<void> => {
        launched.push(box);
        if (box === "bad") throw cause;
      };
      const error = await new Shim(adapter, "a", { codec, launch }).infer("go").catch((thrown: unknown) => thrown);
      assert.ok(error instanceof ShimError, "a failed launch must reject with a ShimError");
      assert.equal(error.kind, "LaunchRejected");
      assert.equal(error.cause, cause);
      assert.deepEqual(error.items, [
        { type: "text", text: "before" },
        { type: "box", box: "good" },
      ]);
      assert.deepEqual(launched, ["good", "bad"]);
    },
  },
};
