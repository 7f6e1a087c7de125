// A thread is a file of JSON lines, its rollout.

import { createReadStream, existsSync, statSync } from "node:fs";
import { readdir } from "node:fs/promises";
import { basename, dirname, join, resolve } from "node:path";
import * as z from "zod";
import { AdapterError, asAdapterError } from "../../../errors.js";
import { Reader } from "../../../rpc/reader.js";
import { ignore } from "../../../waiting.js";
import { maybe, text } from "../../wire.js";

const ARCHIVE = "archived_sessions";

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

/** The first line of a file in a format that we know. */
const openingShape = z.object({
  type: z.literal("session_meta"),
  payload: z.object({
    id: z.string(),
    timestamp: text,
    history_mode: z.enum(["legacy", "paginated"]).optional(),
    history_base: z.object({ thread_id: z.string(), end_byte_offset: z.number() }).nullish(),
    parent_thread_id: text,
    model_provider: text,
    multi_agent_version: text,
    base_instructions: maybe(z.object({ text })),
    dynamic_tools: maybe(z.array(z.record(z.string(), z.unknown()))),
  }),
});
type Meta = z.output<typeof openingShape>["payload"];

/** The files that hold a thread, oldest first. A fork's file, or a reverted thread's, continues another. */
async function segmentsOf(path: string): Promise<Segment[]> {
  const segments: Segment[] = [{ path }];
  // The layout is sessions/year/month/day/file, or archived_sessions/file.
  const home = resolve(path, basename(dirname(path)) === ARCHIVE ? "../.." : "../../../../..");
  let names: string[] | undefined;
  for (let base = (await metaOf(path)).history_base; base; ) {
    const { thread_id: id, end_byte_offset: bytes } = base;
    names ??= await filesIn(home);
    const name = names.find((each) => each.endsWith(`${id}.jsonl`));
    if (!name || segments.some((each) => each.path === name)) {
      throw new AdapterError("Server", `${basename(path)} continues the history of ${id}, whose file is gone`);
    }
    segments.unshift({ path: name, bytes });
    base = (await metaOf(name)).history_base;
  }
  return segments;
}

/** What a thread was made with. An empty file says nothing. */
export async function metaOf(path: string): Promise<Partial<Meta>> {
  for await (const line of linesIn({ path })) return readOpening(line, basename(path));
  if (!statSync(path, { throwIfNoEntry: false })?.size) return {};
  // A crash can cut the first line short, but then it is still the start of an object.
  for await (const chunk of chunksOf(path))
    return chunk.toString("utf8", 0, 1) === "{" ? {} : readOpening({}, basename(path));
  return {};
}

/** Reads a thread's first line. It refuses a format that we don't know, of which any reading would be a guess. */
export function readOpening(line: unknown, what: string): Meta {
  const opening = openingShape.safeParse(line);
  if (opening.success) return opening.data.payload;
  const message = `${what} is in a format that this codex-host does not know. Upgrade codex-host, or use the server's pinned release`;
  throw new AdapterError("Unsupported", message, { code: "unknownThreadFormat" });
}

/** Whether the model was given these developer instructions. */
export async function hasInstructions(path: string, instructions: string): Promise<boolean> {
  for await (const { payload } of linesOf(path))
    if (payload?.role === "developer" && textsOf(payload.content).includes(instructions)) return true;
  return false;
}

/** The paths of all thread files in a home, archived ones too. */
export async function filesIn(home: string): Promise<string[]> {
  const folders = ["sessions", ARCHIVE].map(async (folder) =>
    (await readdir(join(home, folder), { recursive: true }).catch(() => [])).map((name) =>
      join(home, folder, name.replace(/\.zst$/, "")),
    ),
  );
  return (await Promise.all(folders)).flat().filter((path) => path.endsWith(".jsonl"));
}

/** Every line of a thread, oldest first. */
export async function* linesOf(path: string): AsyncGenerator<RolloutLine> {
  for (const segment of await segmentsOf(path)) yield* linesIn(segment);
}

/** Whether an item is a message from the user, and not one that the server wrote in the user's name. */
export function isFromUser(item: Record<string, unknown>): boolean {
  const kinds = Object(item.internal_chat_message_metadata_passthrough).content_item_kinds;
  return item.role === "user" && (!Array.isArray(kinds) || kinds.some((kind) => String(kind).startsWith("user.")));
}

/** The texts in a message's content or a call's output. */
export function textsOf(content: unknown): string[] {
  if (typeof content === "string") return [content];
  return Array.isArray(content) ? content.flatMap((part) => (typeof part?.text === "string" ? part.text : [])) : [];
}

/** The lines of one file. */
export async function* linesIn({ path, bytes }: Segment): AsyncGenerator<RolloutLine> {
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

/** Whether a path of the server's is on this machine. A thread's file may have been compressed. */
export function isHere(path: string): boolean {
  return existsSync(path) || existsSync(`${path}.zst`);
}
