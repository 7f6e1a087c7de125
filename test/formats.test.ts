import { readFileSync } from "node:fs";
import { expect, onTestFinished, test } from "vitest";
import { replayServer } from "../src/testkit/index.js";
import { onCodex, open } from "./support/open.js";

const fixture = (name) => new URL(`../fixtures/${name}`, import.meta.url);

test("a snapshot of format 1 is imported whole", async () => {
  const { adapter, model } = await onCodex(
    ["It was 7."],
    { builtinTools: false, baseInstructions: "Be brief." },
    { stock: false },
  );
  await adapter.importConversation("alpha", JSON.parse(readFileSync(fixture("snapshot-format-1.json"), "utf8")));
  expect((await adapter.run("alpha", "", { idempotencyKey: "first" })).text).toBe("Noted.");
  await adapter.run("alpha", "Which number?");
  expect(model.requests[0].userTexts.filter((text) => !text.startsWith("<"))).toEqual([
    "Remember the number 7.",
    "A waiting note.\nWhich number?",
  ]);
});

test("a transcript of format 1 is replayed", async () => {
  const server = await replayServer(fixture("transcript-format-1.ndjson"));
  onTestFinished(() => server.close());
  expect((await (await open(server.options)).run("alpha", "Remember the number 7.")).text).toBe("Noted.");
});
