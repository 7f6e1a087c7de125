import { readFileSync } from "node:fs";
import { join } from "node:path";
import fc from "fast-check";
import { expect, test } from "vitest";
import { parseDelta } from "../../src/dialects/codex/deltas.js";
import { onCodex } from "../support/open.js";
import { scratch } from "../support/scratch.js";

test("the shortcut gives what JSON.parse gives, or nothing", () => {
  const id = fc.oneof(fc.constantFrom("01a2ac00-4fb6-7832-9b32-000000000001", "a"), fc.uuid(), fc.string());
  const line = fc
    .record({ threadId: id, turnId: id, itemId: id, delta: fc.oneof(fc.string(), fc.string({ unit: "binary" })) })
    .map((params) => JSON.stringify({ method: "item/agentMessage/delta", params, emittedAtMs: 1798234219054 }));
  const damage = fc.option(fc.tuple(fc.nat(260), fc.nat(2), fc.constantFrom("", '"', "\\", "\t", "0", "}", ",")));
  let taken = 0;
  const property = fc.property(line, damage, (whole, harm) => {
    const [at, cut, put] = harm ?? [0, 0, ""];
    for (const text of [whole, whole.slice(0, at) + put + whole.slice(at + cut)]) {
      const message = parseDelta(text);
      if (message && ++taken) expect(message).toStrictEqual(JSON.parse(text));
    }
  });
  fc.assert(property, { seed: 20_240_607, numRuns: 4000 });
  expect(taken).toBeGreaterThan(1000);
});

test("it knows the server's own spelling", async () => {
  const transcript = join(scratch(), "wire.ndjson");
  const text = ["Hi ", 'a "quoted"\nline', " ø😀"];
  const { adapter } = await onCodex([{ text }], { transcript });
  await adapter.run("alpha", "go");
  const sent = readFileSync(transcript, "utf8")
    .trim()
    .split("\n")
    .map((line) => JSON.parse(line).msg);
  expect(sent.flatMap((msg) => (msg && parseDelta(JSON.stringify(msg))?.params.delta) ?? [])).toEqual(text);
});
