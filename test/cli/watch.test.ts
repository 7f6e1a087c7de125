import { expect, test } from "vitest";
import { gate } from "../support/gate.js";
import { printed, startShell } from "./shell.js";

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

test("a watch that joins in the middle of a message gets each piece once, and ends when the driver is killed", async () => {
  const held = gate();
  const delta = (text) => ({ raw: { type: "response.output_text.delta", item_id: "half", delta: text } });
  const script = [[...HALF, delta("rt"), { waitFor: held.opened }, delta(", and more"), { stall: true }]];
  const { run, list, model } = await startShell(script);
  const driver = run(["spawn", "go"]);
  await model.nextRequest();
  const watching = run(["watch", (await list())[0].task, "--json"]);
  await printed(watching.stdout, /rt"/);
  held.open();
  await printed(watching.stdout, /and more/);
  driver.kill("SIGKILL");
  const lines = (await watching).stdout.split("\n").map((line) => JSON.parse(line));
  expect(lines.map((line) => line.delta ?? "").join("")).toBe("Wrong start, and more");
  expect(lines.at(-1)).toMatchObject({ state: "resumable" });
});

/** The start of a message that is never finished. */
const HALF = [
  {
    raw: { type: "response.output_item.added", item: { type: "message", id: "half", role: "assistant", content: [] } },
  },
  { raw: { type: "response.output_text.delta", item_id: "half", delta: "Wrong sta" } },
];

test("text that a retry takes back is not shown as said", async () => {
  const { run, list, lines } = await startShell([[...HALF, { cut: true }], "Right"]);
  const spawned = await run(["spawn", "go"]);
  const [{ task }] = await list();
  for (const { stdout, stderr } of [spawned, await run(["watch", task])]) {
    expect(stdout).toBe("Right");
    expect(stderr).not.toContain("Wrong");
  }
  const events = await lines(["watch", task]);
  const { messageId } = events.find(({ delta }) => delta === "Wrong sta");
  expect(events.filter(({ type }) => type === "withdrawn")).toMatchObject([{ messageId }]);
});

test("text that was printed before it was taken back is named as withdrawn", async () => {
  const held = gate();
  const { run, json } = await startShell((_, index) =>
    index === 0 ? [...HALF, { waitFor: held.opened }, { cut: true }] : "Right",
  );
  const { task } = await json(["spawn", "--detached", "go"]);
  await printed(run(["watch", task, "--json"]).stdout, /Wrong sta/);
  const watching = run(["watch", task]);
  await Promise.all([printed(watching.stderr, /Wrong sta\n> more/), run(["send", task, "more"])]);
  held.open();
  expect(await watching).toMatchObject({ stdout: "Right", stderr: expect.stringContaining("withdrawn: Wrong sta") });
});

test("a turn that ends in the middle of a message takes the text back", async () => {
  const { run, json, lines } = await startShell([["Whole", ...HALF]]);
  const { task } = await json(["spawn", "go"]);
  const events = await lines(["watch", task]);
  const { messageId } = events.find(({ delta }) => delta === "Wrong sta");
  expect(events.slice(-2)).toMatchObject([{ type: "withdrawn", messageId }, { answer: "Whole" }]);
  expect((await run(["watch", task])).stderr).not.toContain("Wrong");
});

test("a gap in the record is shown to scripts and to people", async () => {
  const { run, json, lines, sql } = await startShell();
  const { task } = await json(["spawn", "go"]);
  // No script can make a driver fall that far behind for certain.
  sql(`UPDATE task_events SET event = '{"type":"gap"}' WHERE event ->> 'type' = 'text'`);
  expect(await lines(["watch", task])).toContainEqual({ task, type: "gap" });
  expect((await run(["watch", task])).stderr).toContain("too fast to be recorded");
});
