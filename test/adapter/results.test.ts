import { expect, test } from "vitest";
import { z } from "zod";
import { gate } from "../support/gate.js";
import { onCodex, onFake } from "../support/open.js";
import { failureOf, nextEvent } from "../support/outcomes.js";

test.for(["final", undefined])(
  "with a steer after an answer of phase %s, the result has both answers",
  async (phase) => {
    const never = gate();
    const first = [{ text: '{"n":1}', phase }, { reasoning: "…" }, { waitFor: never.opened }];
    const { adapter } = await onCodex(({ lastUserText }) =>
      lastUserText === "more" ? { text: '{"n":2}', phase } : first,
    );
    const steered = async (key, options) => {
      const turn = await adapter.startTurn(key, "go", options);
      const events = turn[Symbol.asyncIterator]();
      await nextEvent(events, "reasoning");
      await turn.steer("more");
      return (await nextEvent(events, "done")).result;
    };
    expect((await steered("alpha", {})).text).toBe('{"n":1}\n\n{"n":2}');
    expect((await steered("beta", { outputSchema: z.object({ n: z.number() }) })).output).toEqual({ n: 2 });
  },
);

test("a turn's warnings are in its result", async () => {
  const { start } = await onFake();
  const { turn, server } = await start();
  server.notify("model/rerouted", { fromModel: "a", toModel: "b" });
  server.complete();
  expect((await turn.result()).warnings).toEqual([
    { code: "modelRerouted", message: expect.stringContaining("from a to b") },
  ]);
});

test("a queued turn that a closing host drops may be tried again", async () => {
  const { adapter, start } = await onFake();
  await start();
  const queued = failureOf(adapter.run("alpha", "later", { whenBusy: "queue" }));
  await adapter.close();
  expect(await queued).toMatchObject({ kind: "Interrupted", retryable: true });
});

test("a repeat with other input is refused, while the first turn runs and after it, and runs nothing", async () => {
  const { adapter, start, fake } = await onFake();
  const options = { idempotencyKey: "once" };
  const { turn, server } = await start("alpha", "pay 5", options);
  const mismatch = { kind: "InvalidArgument", code: "idempotencyMismatch" };
  await expect(adapter.run("alpha", "pay 500", options)).rejects.toMatchObject(mismatch);
  const checked = failureOf(adapter.run("alpha", "pay 5", { ...options, outputSchema: z.object({ n: z.number() }) }));
  server.text("paid");
  server.complete();
  await turn.result();
  expect(await checked).toMatchObject({ kind: "InvalidOutput" });
  await expect(adapter.run("alpha", "pay 500", options)).rejects.toMatchObject(mismatch);
  expect((await adapter.run("alpha", ["pay 5"], options)).text).toBe("paid");
  expect(fake.received.filter(({ method }) => method === "turn/start")).toHaveLength(1);
});

test("a tool that runs a turn on another key does not wait for its own caller's place", async () => {
  const ask = {
    name: "ask",
    description: "",
    inputSchema: {},
    execute: async () => (await adapter.run("expert", "why?")).text,
  };
  const script = ({ lastUserText, lastToolOutput }) =>
    lastToolOutput ?? (lastUserText === "why?" ? "because" : { toolCall: "ask" });
  const { adapter } = await onCodex(script, { tools: [ask], limits: { maxConcurrentTurns: 1 } });
  expect((await adapter.run("alpha", "go")).text).toBe("because");
});
