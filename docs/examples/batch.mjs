// Triages each file as a support ticket: `node batch.mjs tickets/*.txt > triage.ndjson`.
// Run it again after a failure or a kill, and only unfinished or changed tickets reach the model.
import { createHash } from "node:crypto";
import { readFileSync } from "node:fs";
import { Adapter } from "codex-host";
import { sqliteStore } from "codex-host/sqlite";
import { z } from "zod";

const files = process.argv.slice(2);
if (files.length === 0) {
  console.error("Usage: node batch.mjs FILE...");
  process.exit(2);
}

const outputSchema = z.object({ summary: z.string(), urgency: z.enum(["low", "normal", "high"]) });

const adapter = await Adapter.open({
  store: sqliteStore("batch.sqlite"),
  builtinTools: false, // Strangers write tickets, so the agent gets no shell.
  limits: { maxConcurrentTurns: Number(process.env.CONCURRENCY ?? 4) },
});

let finished = 0;
await Promise.all(
  files.map(async (file) => {
    let outcome = "ok";
    try {
      console.log(JSON.stringify({ file, ...(await triage(readFileSync(file, "utf8"))) }));
    } catch (error) {
      outcome = `failed: ${JSON.stringify(error.message)}`;
      process.exitCode = 1;
    }
    console.error(`[${++finished}/${files.length}] ${JSON.stringify(file)} ${outcome}`);
  }),
);
await adapter.close();

async function triage(ticket) {
  const prompt = `Triage this support ticket.\n\n${ticket}`;
  // A repeat's input is not compared, so the key covers all that decides the answer.
  const id = createHash("sha256")
    .update(JSON.stringify([prompt, z.toJSONSchema(outputSchema)]))
    .digest("hex");
  const result = await adapter.run(`ticket:${id}`, prompt, { outputSchema, idempotencyKey: id });
  if (result.status !== "completed") throw new Error("The turn was interrupted");
  return result.output;
}
