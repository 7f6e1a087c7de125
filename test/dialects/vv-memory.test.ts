import { expect, test } from "vitest";
import { open } from "../support/open.js";
import { onVv, startVv } from "./vv.js";

test("the stock command's model is told each earlier turn once, and the history has only what was said", async () => {
  const told = [];
  const fake = await startVv({}, { onTurn: (turn) => turn.complete(`A${told.push(turn.input.join("\n"))}`) });
  const adapter = await open({ ...fake.options, args: [...fake.options.args, "app-server", "--settings=s.py"] });
  await adapter.run("alpha", "Q1");
  await Promise.all(["Q2", "Q3"].map((input) => adapter.run("alpha", input, { whenBusy: "queue" })));
  expect(told.map((text) => text.match(/[QA]\d/g).join(" "))).toEqual(["Q1", "Q1 A1 Q2", "Q1 A1 Q2 A2 Q3"]);
  const { turns } = await adapter.history("alpha");
  expect(turns.map(({ items }) => items[0].text)).toEqual(["Q1", "Q2", "Q3"]);
});

test("the history has a steer, which the server does not record", async () => {
  const { adapter, start } = await onVv();
  const { turn, server } = await start();
  await turn.steer("turn left");
  server.complete("done");
  await turn.result();
  expect((await adapter.history("alpha")).turns[0].items.map(({ text }) => text)).toEqual(["go", "turn left", "done"]);
});

test("a conversation with the stock command goes on once its recaps add up to more than a line may hold", async () => {
  const fake = await startVv({}, { onTurn: (turn) => turn.complete("A".repeat(1000)) });
  const args = [...fake.options.args, "app-server", "--settings=s.py"];
  const adapter = await open({ ...fake.options, args, limits: { maxLineBytes: 100_000, maxLoadedThreads: 1 } });
  for (let count = 0; count < 15; count++) for (const key of ["alpha", "beta"]) await adapter.run(key, `Q${count}`);
  const { turns } = await adapter.history("alpha");
  expect(turns).toHaveLength(15);
  expect(turns[14]).toMatchObject({ status: "completed", items: [{ text: "Q14" }, { text: "A".repeat(1000) }] });
});
