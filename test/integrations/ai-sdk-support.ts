import * as ai7 from "ai";
import * as ai6 from "ai6";
import { onTestFinished } from "vitest";
import { z } from "zod";
import { createCodexHost } from "../../src/integrations/ai-sdk/index.js";
import { startCodex } from "../support/open.js";

globalThis.AI_SDK_LOG_WARNINGS = false;

export const VERSIONS = [
  ["ai 6", ai6],
  ["ai 7", ai7],
];

export const user = (content) => ({ role: "user", content });
export const assistant = (content) => ({ role: "assistant", content });
export const ask = (id) => ({ toolCall: "lookup", arguments: { id }, callId: `call-${id}` });
export const lookup = (execute?, more = {}) => ({
  lookup: { description: "Finds an order", inputSchema: z.object({ id: z.string() }), execute, ...more },
});
/** How often the model's latest request has some text. */
export const copies = (model, text) => JSON.stringify(model.requests.at(-1).body.input).split(text).length - 1;
export const numbered = (_, index) => `A-${index + 1}.`;
/** The questions and answers in the model's latest request, in order. */
export const seen = (model) =>
  JSON.stringify(model.requests.at(-1).body.input)
    .match(/(?<="|\\n)[QA]-\w+/g)
    .join(" ");
export const statuses = async (host) => (await host.adapter.history("alpha")).turns.map(({ status }) => status);

export async function provide(script, options = {}) {
  const codex = await startCodex(script);
  async function reopen(more = {}) {
    const config = { "features.shell_snapshot": false };
    const host = await createCodexHost({ ...codex.options, config, ...options, ...more });
    onTestFinished(() => host.close());
    return host;
  }
  return { host: await reopen(), model: codex.model, reopen };
}
