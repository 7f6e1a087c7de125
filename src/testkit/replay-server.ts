import { readFile } from "node:fs/promises";
import { TRANSCRIPT_FORMAT } from "../rpc/transcript.js";
import { ignore } from "../waiting.js";
import { type FakeMessage, type FakePeer, type FakeRequest, fakePeer } from "./fake-peer.js";

/** A fake server that plays the server's side of a transcript. */
export interface ReplayServer extends Pick<FakePeer, "options" | "received" | "close"> {
  /** Resolves once every line has been played. */
  readonly finished: Promise<void>;
}

type Line = { dir: "send" | "recv"; msg: FakeMessage } | { dir: "exit" };

/**
 * Replays a file that the `transcript` option wrote. Each message of the server's is sent once the adapter has sent
 * all that came before it. A request that the transcript has no more of is refused, so a test fails and does not hang.
 */
export async function replayServer(path: string | URL): Promise<ReplayServer> {
  const lines = parse(await readFile(path), String(path));
  const left = new Map<string, number>();
  for (const line of lines) {
    if (line.dir === "send" && line.msg.method) left.set(line.msg.method, (left.get(line.msg.method) ?? 0) + 1);
  }
  const hold = (method: string) => (request: FakeRequest) => {
    const count = left.get(method) ?? 0;
    if (count > 0) left.set(method, count - 1);
    else
      request.refuse(
        -32600,
        `the transcript has no more ${method}: the test does something that the recorded host did not`,
      );
  };
  const handlers = Object.fromEntries(Array.from(left.keys(), (method) => [method, hold(method)]));
  const peer = await fakePeer({ defaults: {}, handlers, record: true });
  const finished = play(lines, peer);
  finished.catch(ignore);
  return { options: peer.options, received: peer.received, close: peer.close, finished };
}

async function play(lines: Line[], peer: FakePeer): Promise<void> {
  // What the adapter makes up differs from run to run: its request ids, and the receipts that the server quotes.
  const ids = new Map<unknown, unknown>();
  const receipts = new Map<string, string>();
  for (const line of lines) {
    if (line.dir === "exit") await peer.exit(1);
    else if (line.dir === "recv") {
      const { id, method } = line.msg;
      const text = JSON.stringify(method === undefined && ids.has(id) ? { ...line.msg, id: ids.get(id) } : line.msg);
      await peer.write(`${text.replace(UUID, (uuid) => receipts.get(uuid) ?? uuid)}\n`);
    } else {
      const { id, method, params } = line.msg;
      const actual = await peer.next(
        (other) => other.method === method && (method ? other.params?.threadId === params?.threadId : other.id === id),
      );
      if (method) ids.set(id, actual.id);
      const [before, now] = [receiptOf(line.msg), receiptOf(actual)];
      if (before && now) receipts.set(before, now);
    }
  }
}

const UUID = /[0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12}/g;

function receiptOf({ params }: FakeMessage): string | undefined {
  return JSON.stringify(params?.clientUserMessageId ?? params?.toolOutput ?? "").match(UUID)?.[0];
}

function parse(bytes: Uint8Array, name: string): Line[] {
  const rows = new TextDecoder().decode(bytes).split(/\r\n?|\n/);
  const lines = rows.flatMap((row, index): Line[] => {
    if (row.trim() === "") return [];
    const line = parseLine(row);
    if (Number(line?.transcript) > TRANSCRIPT_FORMAT)
      throw new Error(`${name} is a transcript in format ${line?.transcript}. Upgrade codex-host`);
    // A crash may have cut the last line short.
    if (line?.transcript !== undefined || (!line && index > 0 && index === rows.length - 1)) return [];
    const sound =
      line?.dir === "exit" || ((line?.dir === "send" || line?.dir === "recv") && Object(line.msg) === line.msg);
    if (sound) return [line as Line];
    throw new Error(
      `line ${index + 1} of ${name} is not a transcript's. Pass the UTF-8 file that the \`transcript\` option wrote`,
    );
  });
  if (lines.length === 0) throw new Error(`${name} holds no message. Record one with the \`transcript\` option`);
  return lines;
}

function parseLine(row: string): Record<string, unknown> | undefined {
  try {
    return Object(JSON.parse(row));
  } catch {
    return undefined;
  }
}
