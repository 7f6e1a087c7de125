// The work that is measured on the replaying fake, where the client's own cost is all there is.
import { fileURLToPath } from "node:url";
import { defineTool } from "codex-host";
import { z } from "zod";
import * as floor from "./clients/floor.mjs";
import * as host from "./clients/host.mjs";
import { interleave, timed } from "./measure.mjs";

const server = { executable: process.execPath, args: [fileURLToPath(new URL("replay-server.mjs", import.meta.url))] };
const next = defineTool({
  name: "next",
  description: "",
  inputSchema: z.object({ n: z.number() }),
  execute: ({ n }) => n + 1,
});
const BIG = 32 * 2 ** 20;

/** Thousands of deltas a second: a million, over 100 keys. */
export async function deltas(rounds) {
  const sample = async (client) => {
    const turns = () => Array.from({ length: 100 }, (_, key) => turn(client, `key ${key}`, "deltas 100 10000", 50_000));
    return 1_000_000 / (await timed(() => Promise.all(turns())));
  };
  const watched = await host.open({ ...server, watched: true });
  return both(rounds, sample, { "host watched": () => sample(watched) }).finally(watched.close);
}

/** Microseconds for one call, in a turn of 2,000. */
export function toolCalls(rounds) {
  return both(rounds, async (client) => (await timed(() => turn(client, "key", "tools 2000", 5))) / 2);
}

/** A 32 MiB line, through the pipe to the consumer. */
export function bigLine(rounds) {
  return both(rounds, (client) => timed(() => turn(client, "key", `big ${BIG}`, BIG), globalThis.gc()));
}

/** Microseconds for each of 1,000 and of 10,000 things that `work` does. */
function bySize(rounds, work) {
  const sized = (count) => async () => {
    const client = await openRoomy();
    const ms = await timed(() => work(client, count));
    await client.close();
    return (1000 * ms) / count;
  };
  return interleave(rounds, { "1,000": sized(1000), "10,000": sized(10_000) });
}

/** Entries that are added to one inbox, one by one, and then drained. */
export function entries(rounds) {
  return bySize(rounds, async (client, count) => {
    for (let index = 0; index < count; index++) await client.adapter.inbox("key").add("entry");
    await turn(client, "key", "plain", 5);
  });
}

/** Watchers of one turn with 100 deltas, and for comparison as many loops over an iterator that does nothing. */
export async function watchers(rounds) {
  const watched = await bySize(rounds, (client, count) => {
    const watching = Array.from({ length: count }, () => host.watchOneTurn(client.adapter, "key"));
    return Promise.all([...watching, turn(client, "key", "deltas 1 100", 500)]);
  });
  const empty = await bySize(rounds, (_, count) => Promise.all(Array.from({ length: count }, emptyLoop)));
  return { ...watched, "1,000 empty loops": empty["1,000"], "10,000 empty loops": empty["10,000"] };
}

async function emptyLoop() {
  let steps = 0;
  const iterator = { next: () => Promise.resolve({ done: steps++ > 100 }) };
  for await (const _ of { [Symbol.asyncIterator]: () => iterator });
}

/** Microseconds for a turn, with 1,000 and with 10,000 keys, or turns on one key. All threads stay loaded. */
export function growth(rounds, keyOf) {
  return bySize(rounds, (client, count) => play(client, count, keyOf));
}

/** Bytes of heap for each of 10,000 idle keys, on the memory store, with all their threads loaded. */
export function idleKeys(rounds) {
  const heap = () => process.memoryUsage(globalThis.gc()).heapUsed;
  return interleave(rounds, {
    async host() {
      const client = await openRoomy();
      await play(client, 100, () => "warm-up");
      const before = heap();
      await play(client, 10_000, (index) => `key ${index}`);
      const bytes = (heap() - before) / 10_000;
      await client.close();
      return bytes;
    },
  });
}

function openRoomy() {
  return host.open({ ...server, limits: { maxLoadedThreads: Number.POSITIVE_INFINITY } });
}

async function play(client, count, keyOf) {
  for (let index = 0; index < count; index++) await turn(client, keyOf(index), "plain", 5);
}

async function both(rounds, sample, others = {}) {
  const clients = { floor: await floor.open(server), host: await host.open({ ...server, tools: [next] }) };
  try {
    return await interleave(rounds, {
      ...others,
      floor: () => sample(clients.floor),
      host: () => sample(clients.host),
    });
  } finally {
    await Promise.all([clients.floor.close(), clients.host.close()]);
  }
}

async function turn(client, key, play, characters) {
  let received = 0;
  await client.turn(key, play, (delta) => {
    received += delta.length;
  });
  if (received !== characters) throw new Error(`"${play}" gave ${received} characters, not ${characters}`);
}
