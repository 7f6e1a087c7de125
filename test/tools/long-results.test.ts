import { expect, test, vi } from "vitest";
import { memoryStore } from "../../src/index.js";
import { onCodex, open, startCodex } from "../support/open.js";
import { lookup } from "../support/tools.js";

const long = `${"a".repeat(60_000)}NEEDLE${"é".repeat(60_000)}`;

/** The model calls the tool that the user names, and answers with its output. */
function script({ lastUserText, lastToolOutput }) {
  const [toolCall, given] = lastUserText.split(" ");
  if (lastToolOutput !== undefined) return lastToolOutput;
  return { toolCall, arguments: given, callId: given ? undefined : toolCall };
}
const read = async (adapter, key, query) => (await adapter.run(key, `read_result ${JSON.stringify(query)}`)).text;

test("a long result is read whole, after a restart, a fork and an import too", async () => {
  const codex = await startCodex(script);
  const tools = [
    { ...lookup, execute: () => long },
    { ...lookup, name: "slow", background: true, execute: () => long },
  ];
  const options = { ...codex.options, store: memoryStore(), tools };
  const first = await open(options);
  const { text } = await first.run("alpha", "lookup");
  expect(text).toMatch(/^a+\n.*read_result.*\né+$/);
  let whole = "";
  for (let part = ""; !part.endsWith("[the end]"); whole += part.slice(0, part.lastIndexOf("\n")))
    part = await read(first, "alpha", { callId: "lookup", offset: whole.length });
  expect(whole === long).toBe(true);
  await first.run("job", "slow");
  await vi.waitUntil(() => first.jobs().length === 0, 30_000);
  expect(await read(first, "job", { callId: "slow", search: "NEEDLE" })).toContain("[at offset 60000]");
  await first.close();

  const second = await open(options);
  await second.fork("alpha", "fork");
  const snapshot = await second.exportConversation("alpha");
  await second.importConversation("copy", snapshot);
  await second.importConversation("job", snapshot, { replace: true });
  for (const key of ["alpha", "fork", "copy", "job"])
    expect(await read(second, key, { callId: "lookup", search: "NEEDLE" })).toContain("[at offset 60000]");
  await second.closeConversation("alpha");
  expect(await read(second, "alpha", { callId: "lookup" })).toContain("no result of the call");
}, 120_000);

test("a host's own read_result takes the place of ours, and a result that is cut is then warned of", async () => {
  const tools = [
    { ...lookup, execute: () => long },
    { ...lookup, name: "read_result", execute: () => "the host's" },
  ];
  const { adapter } = await onCodex(script, { tools });
  expect((await adapter.run("alpha", "lookup")).warnings.at(-1)).toMatchObject({ code: "toolOutputCut" });
  expect(await read(adapter, "alpha", { callId: "lookup" })).toBe("the host's");
});
