import type { Schema } from "./schema.js";

/** Rejects as a turn with this `outputSchema` would, for a host that stores one for later. `name` is for the message. */
export async function checkOutputSchema(schema: Schema, name?: string): Promise<void> {
  await (await import("./answer-format.js")).answerFormat(schema, name);
}
