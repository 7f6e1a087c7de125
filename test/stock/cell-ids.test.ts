import { expect, test, vi } from "vitest";
import { onCodex } from "../support/open.js";

test("in code mode, a repeated id of the server's own cell fails the turn, and its calls do not run again", async () => {
  const execute = vi.fn(() => "paid");
  const cell = (callId) => ({ cell: "await tools.pay({}); text(await tools.pay({}))", callId });
  const { adapter } = await onCodex([cell("one"), cell("two"), "done", cell("one"), cell("one"), "done"], {
    tools: [{ name: "pay", description: "Pays", inputSchema: { type: "object" }, execute }],
    toolMode: "code",
  });
  await adapter.run("alpha", "go");
  expect(execute).toHaveBeenCalledTimes(4);
  await expect(adapter.run("alpha", "go")).rejects.toMatchObject({
    kind: "Protocol",
    message: expect.stringContaining('call id "one"'),
  });
  expect(execute).toHaveBeenCalledTimes(6);
});
