// A thread is a file of JSON lines, its rollout. We read it only for what the protocol does not show.

import { createReadStream } from "node:fs";
import { readdir } from "node:fs/promises";
import { basename, join, resolve } from "node:path";
import { z } from "zod";
import { AdapterError, asAdapterError } from "../../errors.js";
import { Reader } from "../../rpc/reader.js";
import { ignore } from "../../waiting.js";
import { maybe, text } from "../wire.js";

/** One line of a rollout. */
export interface RolloutLine {
  type?: string;
  timestamp?: string;
  payload?: Record<string, unknown>;
}

/** A file, and how much of it belongs to the thread. */
interface Segment {
  path: string;
  bytes?: number;
}

const metaShape = z
  .object({
    model_provider: text,
    base_instructions: maybe(z.object({ text })),
    dynamic_tools: maybe(z.array(z.object({ name: text, description: text, inputSchema: z.unknown().optional() }))),
    history_base: maybe(z.object({ thread_id: z.string(), end_byte_offset: z.number() })),
  })
  .catch({});

/** The files that hold a thread, oldest first. A fork's file, or a reverted thread's, continues another. */
async function segmentsOf(path: string): Promise<Segment[]> {
  const segments: Segment[] = [{ path }];
  // The layout is sessions/year/month/day/file.
  const root = resolve(path, "../../../..");
  let names: string[] | undefined;
  for (let base = (await metaOf(path)).history_base; base; ) {
    const { thread_id: id, end_byte_offset: bytes } = base;
    names ??= await readdir(root, { recursive: true });
    const name = names.find((each) => each.endsWith(`${id}.jsonl`));
    if (!name || segments.some((each) => each.path === join(root, name))) {
      throw new AdapterError("Server", `${basename(path)} continues the history of ${id}, whose file is gone`);
    }
    segments.unshift({ path: join(root, name), bytes });
    base = (await metaOf(join(root, name))).history_base;
  }
  return segments;
}

/** What a thread was made with. */
export async function metaOf(path: string): Promise<z.output<typeof metaShape>> {
  for await (const line of linesIn({ path })) return metaShape.parse(line.payload);
  return {};
}

/** Every line of a thread, oldest first. */
export async function* linesOf(path: string): AsyncGenerator<RolloutLine> {
  for (const segment of await segmentsOf(path)) yield* linesIn(segment);
}

/** What the model would be sent of a thread, less the instructions and reasoning that belong to its settings. */
export async function memoryOf(path: string): Promise<object[]> {
  let items: Record<string, unknown>[] = [];
  for await (const { type, payload } of linesOf(path)) {
    if (type === "response_item" && payload) items.push(payload);
    else if (type === "compacted" && Array.isArray(payload?.replacement_history)) items = payload.replacement_history;
  }
  return items
    .filter((item) => item.type !== "reasoning" && !isSetting(item))
    .map(({ id, internal_chat_message_metadata_passthrough, ...item }) => item);
}

/** The texts in a message's content or a call's output. */
export function textsOf(content: unknown): string[] {
  if (typeof content === "string") return [content];
  return Array.isArray(content) ? content.flatMap((part) => (typeof part?.text === "string" ? part.text : [])) : [];
}

/** Whether an item is a message from the user, and not one that the server wrote in the user's name. */
export function isFromUser(item: Record<string, unknown>): boolean {
  const kinds = Object(item.internal_chat_message_metadata_passthrough).content_item_kinds;
  return item.role === "user" && (!Array.isArray(kinds) || kinds.some((kind) => String(kind).startsWith("user.")));
}

function isSetting(item: Record<string, unknown>): boolean {
  if (item.role !== "user") return item.role === "developer" || item.role === "system";
  return textsOf(item.content).some((said) => /^(<environment_context>|# AGENTS\.md instructions for )/.test(said));
}

async function* linesIn({ path, bytes }: Segment): AsyncGenerator<RolloutLine> {
  const lines: RolloutLine[] = [];
  // A line that a crash cut short is passed over, as the server does.
  const sinks = { noise: ignore, overflowing: ignore, overflowed: ignore };
  const reader = new Reader(Number.POSITIVE_INFINITY, { ...sinks, message: (line) => lines.push(line) });
  try {
    for await (const chunk of createReadStream(path, { end: bytes && bytes - 1 })) {
      reader.write(chunk);
      yield* lines.splice(0);
    }
  } catch (error) {
    throw asAdapterError(error, "Server", "the thread's file could not be read");
  }
  reader.end();
  yield* lines;
}
