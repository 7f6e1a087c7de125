// A thread is a file of JSON lines, its rollout. We read it only for what the protocol does not show.

import { createReadStream, existsSync } from "node:fs";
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
    dynamic_tools: maybe(z.array(z.record(z.string(), z.unknown()))),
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
    const name = names.map((each) => each.replace(/\.zst$/, "")).find((each) => each.endsWith(`${id}.jsonl`));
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

/**
 * What the model would be sent of a thread, less the instructions and reasoning that belong to its settings. A remote
 * compaction is encrypted for its provider, so another provider gets what was compacted in its place.
 */
export async function memoryOf(path: string, sameProvider: boolean): Promise<object[]> {
  const isSealed = ({ type }: Record<string, unknown>): boolean => !sameProvider && String(type).includes("compaction");
  let items: Record<string, unknown>[] = [];
  for await (const { type, payload } of linesOf(path)) {
    const replacement = type === "compacted" && payload?.replacement_history;
    if (type === "response_item" && payload) items.push(payload);
    else if (Array.isArray(replacement) && !replacement.some(isSealed)) items = replacement;
  }
  if (items.some(isSealed)) {
    const message =
      "this conversation holds a summary that only its present provider can read, so it cannot move to another. Keep the provider, or call closeConversation to start afresh";
    throw new AdapterError("Unsupported", message, { code: "encryptedHistory" });
  }
  return items
    .filter((item) => item.type !== "reasoning" && !isSetting(item) && (sameProvider || item.type !== "agent_message"))
    .map(({ id, internal_chat_message_metadata_passthrough, ...item }) =>
      sameProvider ? item : { ...item, encrypted_content: undefined, encrypted_function_args: undefined },
    );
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
  if (item.type === "configuration_update") return true;
  if (item.role !== "user") return item.role === "developer" || item.role === "system";
  return textsOf(item.content).some((said) => /^(<environment_context>|# AGENTS\.md instructions for )/.test(said));
}

async function* linesIn({ path, bytes }: Segment): AsyncGenerator<RolloutLine> {
  const lines: RolloutLine[] = [];
  // A line that a crash cut short is passed over, as the server does.
  const sinks = { noise: ignore, overflowing: ignore, overflowed: ignore };
  const reader = new Reader(Number.POSITIVE_INFINITY, { ...sinks, message: (line) => lines.push(line) });
  try {
    let left = bytes ?? Number.POSITIVE_INFINITY;
    for await (const chunk of chunksOf(path)) {
      reader.write(chunk.subarray(0, left));
      yield* lines.splice(0);
      left -= chunk.length;
      if (left <= 0) break;
    }
  } catch (error) {
    throw asAdapterError(error, "Server", "the thread's file could not be read");
  }
  reader.end();
  yield* lines;
}

/** The server may compress the file of a thread that has been idle for long, and goes on naming the plain one. */
async function* chunksOf(path: string): AsyncGenerator<Buffer> {
  if (existsSync(path) || !existsSync(`${path}.zst`)) return yield* createReadStream(path);
  const { Decompress } = await import("fzstd");
  const plain: Buffer[] = [];
  const decompress = new Decompress((chunk) => plain.push(Buffer.from(chunk)));
  for await (const chunk of createReadStream(`${path}.zst`)) {
    decompress.push(chunk);
    yield* plain.splice(0);
  }
  decompress.push(new Uint8Array(), true);
  yield* plain;
}
