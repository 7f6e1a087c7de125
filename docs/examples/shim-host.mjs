// A host that runs slow work outside the turn: `node shim-host.mjs "Make me a 512-bit prime"`.
import { generatePrime } from "node:crypto";
import { promisify } from "node:util";
import { Adapter, Shim } from "codex-host";
import { z } from "zod";

const inputSchema = z.object({ bits: z.int().min(16).max(4096) });
const adapter = await Adapter.open({
  builtinTools: false,
  // With no `execute`, each call goes to the Shim.
  tools: [{ name: "make_prime", description: "Starts a search for a random prime", inputSchema }],
});

// Stands for your job queue.
const running = [];
const shim = new Shim(adapter, "primes", {
  codec: {
    toolCallBox: (call) => ({ id: call.callId, input: call.arguments }),
    boxText: (box) => `Result of ${box.id}: ${box.result}`,
  },
  launch(box) {
    running.push(work(box));
  },
});

try {
  await infer(process.argv[2] ?? "Make me a 256-bit prime and a 512-bit one.");
  // The model may answer results with more work, so the rounds are capped.
  for (let round = 0; round < 5 && running.length > 0; round++) {
    await shim.recordBoxes(await Promise.all(running.splice(0)));
    await infer("Report the results.");
  }
} finally {
  await adapter.close();
}

async function infer(prompt) {
  const { items } = await shim.infer(prompt);
  for (const item of items) {
    // Quoted, so that the model's text cannot drive the terminal.
    if (item.type === "box") console.log("launched", JSON.stringify(item.box.input));
    else console.log("said", JSON.stringify(item.text));
  }
}

async function work(box) {
  try {
    // The arguments of a tool without `execute` arrive unchecked.
    const { bits } = inputSchema.parse(box.input);
    return { ...box, result: await promisify(generatePrime)(bits, { bigint: true }) };
  } catch (error) {
    return { ...box, result: `failed: ${error.message}` };
  }
}
