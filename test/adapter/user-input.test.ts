import { expect, test, vi } from "vitest";
import { onCodex, onFake } from "../support/open.js";

// An MCP server whose one tool asks for a name and returns what came of it.
const FORMS = `
const send = (message) => console.log(JSON.stringify({ jsonrpc: "2.0", ...message }));
const tools = [{ name: "greet", inputSchema: { type: "object" }, annotations: { readOnlyHint: true } }];
const requestedSchema = { type: "object", properties: { name: { type: "string" } } };
let call;
require("node:readline").createInterface({ input: process.stdin }).on("line", (line) => {
  const { id, method, params, result } = JSON.parse(line);
  if (method === "initialize") {
    const serverInfo = { name: "forms", version: "1" };
    send({ id, result: { protocolVersion: params.protocolVersion, capabilities: { tools: {} }, serverInfo } });
  } else if (method === "tools/list") send({ id, result: { tools } });
  else if (method === "tools/call") {
    call = id;
    send({ id: "form", method: "elicitation/create", params: { message: "Who?", requestedSchema } });
  } else if (id === "form") send({ id: call, result: { content: [{ type: "text", text: JSON.stringify(result) }] } });
  else if (id !== undefined) send({ id, error: { code: -32601, message: "unknown" } });
});`;

test("the agent's question reaches onUserInput, and the answer reaches the model", async () => {
  const onUserInput = vi.fn(() => ({ colour: "<teal>" }));
  const options = ["Red", "Blue"].map((label) => ({ label, description: label }));
  const question = { id: "colour", header: "Colour", question: "Which?" };
  const { adapter, model } = await onCodex(
    [{ toolCall: "request_user_input", arguments: { questions: [{ ...question, options }] } }, "ok"],
    { builtinTools: true, onUserInput, config: { "features.default_mode_request_user_input": true } },
  );
  await adapter.run("alpha", "go", { context: "ada" });
  expect(onUserInput.mock.calls).toMatchObject([
    [{ type: "questions", key: "alpha", questions: [{ ...question, options: ["Red", "Blue"] }] }, { context: "ada" }],
  ]);
  expect(model.requests[1].lastToolOutput).toContain("<teal>");
});

test.each([
  [{ name: "<ada>" }, "<ada>"],
  ["decline", "decline"],
])("an MCP server's form reaches onUserInput, and %j reaches that server", async (answer, heard) => {
  const onUserInput = vi.fn(() => answer);
  const { adapter, model } = await onCodex([{ toolCall: "greet", namespace: "mcp__forms" }, "ok"], {
    onUserInput,
    config: { "mcp_servers.forms": { command: process.execPath, args: ["-e", FORMS], required: true } },
  });
  await adapter.run("alpha", "go");
  expect(model.requests[1].lastToolOutput).toContain(heard);
  expect(onUserInput.mock.calls).toMatchObject([
    [{ type: "elicitation", server: "forms", message: "Who?", schema: { properties: { name: {} } } }, {}],
  ]);
});

test("an answer that is no text, or to a question that was not asked, is left out", async () => {
  const onUserInput = () => ({ a: ["x", 2], b: null, c: { some: "object" }, other: "x" });
  const { server } = await (await onFake({ onUserInput })).start();
  const questions = ["a", "b", "c"].map((id) => ({ id, question: "?" }));
  const { result } = await server.request("item/tool/requestUserInput", { questions });
  expect(result).toEqual({ answers: { a: { answers: ["x", "2"] } } });
});
