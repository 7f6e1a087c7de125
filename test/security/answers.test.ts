import { expect, test } from "vitest";
import { onFake } from "../support/open.js";

test("an answer to an approval that says both yes and no is a no", async () => {
  const { start } = await onFake({ onApproval: () => ({ decision: "accept", decline: "no" }) });
  const { server } = await start();
  expect((await server.request("item/commandExecution/requestApproval", { command: "rm x" })).result).toEqual({
    decision: "decline",
  });
});

test.for([{ decision: "decline" }, { declined: true }, { action: "decline" }])(
  "%j does not accept an elicitation",
  async (answer) => {
    const { start } = await onFake({ onUserInput: () => answer });
    const { server } = await start();
    const requestedSchema = { type: "object", properties: {} };
    expect((await server.request("mcpServer/elicitation/request", { requestedSchema })).result.action).toBe("decline");
  },
);
