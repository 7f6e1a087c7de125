import { expect, test } from "vitest";
import { startShell } from "./shell.js";

test("messages are told apart, and only the answer is on stdout", async () => {
  const { run, list, lines } = await startShell([
    [
      { text: ["Look", "ing"], phase: "commentary" },
      { text: "Nearly", phase: "commentary" },
      { text: "Found", phase: "final" },
    ],
  ]);
  const spawned = await run(["spawn", "go"]);
  const [{ task }] = await list();
  for (const { stdout, stderr } of [spawned, await run(["watch", task])]) {
    expect(stdout).toBe("Found");
    expect(stderr).toContain("\nLooking\nNearly\n");
    expect(stderr).not.toContain("Found");
  }
  const messages = new Map();
  for (const { type, messageId, phase, delta } of await lines(["watch", task]))
    if (type === "text") messages.set(messageId, (messages.get(messageId) ?? `${phase}: `) + delta);
  expect([...messages.values()]).toEqual(["commentary: Looking", "commentary: Nearly", "final: Found"]);
});

test("text that a retry takes back is not shown as said", async () => {
  const item = { type: "message", id: "half", role: "assistant", content: [] };
  const { run, list, lines } = await startShell([
    [
      { raw: { type: "response.output_item.added", item } },
      { raw: { type: "response.output_text.delta", item_id: "half", delta: "Wrong sta" } },
      { cut: true },
    ],
    "Right",
  ]);
  const spawned = await run(["spawn", "go"]);
  const [{ task }] = await list();
  for (const { stdout, stderr } of [spawned, await run(["watch", task])]) {
    expect(stdout).toBe("Right");
    expect(stderr).not.toContain("Wrong");
  }
  const events = await lines(["watch", task]);
  const { messageId } = events.find(({ delta }) => delta === "Wrong sta");
  expect(events.filter(({ withdrawn }) => withdrawn)).toMatchObject([{ withdrawn: messageId }]);
});
