// A server cuts a long tool result on its way to the model. So such a result is kept in the store, and the model is
// given its two ends and a tool that reads the rest.

import * as z from "zod";
import type { LateResult, ToolAnswer } from "../../conversations/input.js";
import { messageOf } from "../../errors.js";
import type { Feature } from "../../keys/feature.js";
import type { Key } from "../../keys/key.js";
import { decode, put, trim } from "../../store/record-store.js";
import type { Change } from "../../store/store.js";
import { READ_RESULT } from "../../tools/read-result.js";
import { ignore } from "../../waiting.js";

/** No server cuts a result this short. */
const SHORT = 64;
/** The share of the server's limit that we fill with a result's own text. The rest is for our words around it. */
const SHARE = 0.8;
const [MOST_MATCHES, AROUND_MATCH] = [20, 200];

const query = z.object({ callId: z.string(), offset: z.int().min(0).nullish(), search: z.string().nullish() });

/** Keeps long results whole, and answers `read_result`. */
export const longResults: Feature = {
  result: (key, result) => (result.output.length > SHORT ? shorten(key, result) : undefined),
  call: (key, { name, arguments: args }) =>
    name === READ_RESULT.name && key.thread.loaded?.thread.results?.offersReader
      ? read(key, args).catch((error) => ({ success: false, output: messageOf(error) }))
      : undefined,
  forked: async (source, fork) => withResults(fork, await resultsOf(source)),
  discard: ({ name }) => [trim("result", name, 0)],
};

/** A key's long results by call id, oldest first. They go wherever its history does. */
export async function resultsOf({ name, records, shared }: Key): Promise<[callId: string, text: string][]> {
  await records.flush();
  return (await shared.store.rows("result", name)).map(({ id, value }) => [id, decode("result", name, value).text]);
}

/** The changes that give a key these long results. */
export function withResults({ name }: Key, results: [callId: string, text: string][] = []): Change[] {
  return results.map(([callId, text]) => put("result", name, callId, { text }));
}

async function shorten(key: Key, { name, callId, output, note }: LateResult): Promise<string> {
  const { records, runner, thread, shared } = key;
  const limit = await limitOf(key);
  const bytes = Buffer.byteLength(output);
  if (!limit || bytes <= limit) return output;
  if (!thread.loaded?.thread.results?.offersReader) {
    const message = `the output of ${name} is ${bytes} bytes, and the server gives the model about ${limit} of them. This thread has no ${READ_RESULT.name}, so return less`;
    if (!note) shared.log("warn", { key: key.name, callId, bytes, limit, code: "toolOutputCut" }, message);
    if (!note) runner.active?.running?.emit({ type: "warning", code: "toolOutputCut", message });
    return output;
  }
  // If this fails, it is written later.
  await records
    .write("fact", [
      put("result", key.name, callId, { text: output }),
      trim("result", key.name, shared.limits.maxLongResults),
    ])
    .catch(ignore);
  const half = (SHARE * limit) / 2;
  const head = startOf(output, half);
  const tail = endOf(output, half);
  const how = JSON.stringify({ callId, offset: head.length });
  return `${head}\n[… characters ${head.length} to ${output.length - tail.length} of ${output.length} are left out. Read them with ${READ_RESULT.name}(${how}), or give it \`search\` …]\n${tail}`;
}

async function read(key: Key, args: unknown): Promise<ToolAnswer> {
  const parsed = query.safeParse(args);
  if (!parsed.success) throw new Error(`invalid arguments: ${z.prettifyError(parsed.error)}`);
  const { callId, search } = parsed.data;
  const offset = parsed.data.offset ?? 0;
  const { store, limits } = key.shared;
  await key.records.flush();
  const { text } = (await store.get("result", key.name, callId)) ?? {};
  if (text === undefined)
    throw new Error(
      `no result of the call ${callId} is kept. Only the last ${limits.maxLongResults} that were too long to show are`,
    );
  const room = SHARE * ((await limitOf(key)) ?? Number.POSITIVE_INFINITY);
  if (search) return { success: true, output: startOf(matchesOf(text, search, offset), room) };
  const part = startOf(text.slice(offset), room);
  const end = offset + part.length;
  return {
    success: true,
    output: `${part}\n[${end < text.length ? `goes on at offset ${end} of ${text.length}` : "the end"}]`,
  };
}

function matchesOf(text: string, search: string, from: number): string {
  const found: string[] = [];
  let at = text.indexOf(search, from);
  for (; at >= 0 && found.length < MOST_MATCHES; at = text.indexOf(search, at + search.length))
    found.push(`[at offset ${at}] ${text.slice(Math.max(0, at - AROUND_MATCH), at + search.length + AROUND_MATCH)}`);
  if (at >= 0) found.push(`[more matches from offset ${at}]`);
  return found.join("\n") || "[no match]";
}

/** How many bytes of a result reach the key's model. */
function limitOf({ runner, thread }: Key): Promise<number | undefined> | undefined {
  const own = thread.loaded?.thread;
  return own?.results?.outputLimit(runner.active?.running?.model ?? own.model)?.catch(() => undefined);
}

/** As much of a text's start as takes at most this many bytes. */
function startOf(text: string, bytes: number): string {
  if (3 * text.length <= bytes) return text;
  return text.slice(0, new TextEncoder().encodeInto(text, new Uint8Array(Math.floor(bytes))).read);
}

/** As much of a text's end as takes at most this many bytes. */
function endOf(text: string, bytes: number): string {
  const characters = [...text.slice(-Math.floor(bytes))].reverse().join("");
  return text.slice(text.length - startOf(characters, bytes).length);
}
