// What it costs to have several processes on one store, and several machines.
import { fork } from "node:child_process";
import { once } from "node:events";
import { mkdtempSync, rmSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { Adapter } from "codex-host";
import { postgresStore } from "codex-host/postgres";
import { sqliteStore } from "codex-host/sqlite";
import { offlineCodex, offlineHome } from "codex-host/testkit";
import { startPostgres } from "../chaos/postgres.mjs";
import { interleave, timed } from "./measure.mjs";

const DELTAS = Array(20).fill("word ");
const TOOLS = [{ name: "stay", description: "Stays", inputSchema: { type: "object" }, background: true, execute() {} }];
const KEYS = 12;

/** A turn on SQLite: on a key that is here, on one that moves here for it, and on one that stays with its owner. */
export function turnElsewhere(rounds) {
  return withTwo(
    () => ({ text: DELTAS }),
    (here, there) =>
      interleave(rounds, {
        local: () => timed(() => here.run("local", "go")),
        async moves() {
          await there.run(["moves"], "go");
          return timed(() => here.run("moves", "go"));
        },
        stays: () => timed(() => here.run("stays", "go")),
      }),
  );
}

/** How long a delta takes from the model to the turn's reader, on the same three keys. */
export function deltaElsewhere(rounds) {
  let release;
  const script = ({ lastUserText }) => {
    if (lastUserText !== "timed") return "ok";
    const waitFor = new Promise((resolve) => {
      release = resolve;
    });
    return [{ text: "first" }, { waitFor }, { text: "second" }];
  };
  return withTwo(script, (here, there) => {
    const delay = async (key) => {
      let [sentAt, ms] = [0, 0];
      for await (const { delta } of await here.startTurn(key, "timed")) {
        if (delta === "second") ms = performance.now() - sentAt;
        if (delta !== "first") continue;
        sentAt = performance.now();
        release();
      }
      return ms;
    };
    return interleave(rounds, {
      local: () => delay("local"),
      moves: () => there.run(["moves"], "go").then(() => delay("moves")),
      stays: () => delay("stays"),
    });
  });
}

/** Turns a second on PostgreSQL, with the same keys spread over one, two and three hosts that have a home each. */
export async function hosts(rounds) {
  const [database, codex] = await Promise.all([
    startPostgres(),
    offlineCodex(() => ({ text: DELTAS }), { record: false }),
  ]);
  const homes = await Promise.all([0, 1, 2].map(() => offlineHome(codex.model.url)));
  const all = await Promise.all(homes.map(({ env }) => startHost(env, database.config)));
  const spreadOver = (count) => async () => {
    const keysOf = (host) => Array.from({ length: KEYS / count }, (_, index) => `${count} ${host} ${index}`);
    const ms = await timed(() => Promise.all(all.slice(0, count).map((it, host) => it.run(keysOf(host), "go", 4))));
    return (1000 * 4 * KEYS) / ms;
  };
  try {
    return await interleave(rounds, { "1 host": spreadOver(1), "2 hosts": spreadOver(2), "3 hosts": spreadOver(3) });
  } finally {
    await Promise.all(all.map((host) => host.close()));
    await Promise.all([database.close(), codex.close(), ...homes.map((home) => home.remove())]);
  }
}

/** What each of the five turns up to the 10th, and up to the `last`, asks of PostgreSQL. */
export async function storeTraffic(last) {
  const [database, codex] = await Promise.all([
    startPostgres(),
    offlineCodex(() => ({ text: DELTAS }), { record: false }),
  ]);
  const inner = postgresStore(database.config);
  let used;
  const open = async () => {
    const session = await inner.open();
    const counted =
      (name) =>
      (...args) => {
        if (used) used.reads++;
        return session[name](...args);
      };
    const write = (changes, options) => {
      if (used) used.writes++;
      if (used) used.bytes += changes.reduce((sum, { value = "" }) => sum + Buffer.byteLength(value), 0);
      return session.write(changes, options);
    };
    return { ...session, write, get: counted("get"), list: counted("list"), count: counted("count") };
  };
  const adapter = await Adapter.open({ ...codex.options, store: { ...inner, open } });
  const samples = {};
  try {
    for (let turn = 1; turn <= last; turn++) {
      used = { writes: 0, reads: 0, bytes: 0 };
      used.ms = await timed(() => adapter.run("key", "go"));
      const mark = [10, last].find((each) => turn <= each && turn > each - 5);
      for (const [what, value] of mark ? Object.entries(used) : []) {
        const name = `${what} at turn ${mark.toLocaleString("en")}`;
        samples[name] = [...(samples[name] ?? []), value];
      }
    }
    return samples;
  } finally {
    await adapter.close();
    await Promise.all([database.close(), codex.close()]);
  }
}

/** Runs `work` with an adapter here and a host there, on one SQLite store and one home. The key "stays" is tied there. */
async function withTwo(script, work) {
  const folder = mkdtempSync(join(tmpdir(), "codex-host-bench-"));
  const path = join(folder, "store.sqlite");
  const reply = (request) =>
    request.lastUserText === "stay" && request.lastToolOutput === undefined ? { toolCall: "stay" } : script(request);
  const codex = await offlineCodex(reply, { record: false });
  const here = await Adapter.open({ ...codex.options, store: sqliteStore(path), tools: TOOLS });
  const there = await startHost(codex.options.env, path);
  try {
    await there.run(["stays"], "stay");
    return await work(here, there);
  } finally {
    await Promise.all([here.close(), there.close()]);
    await codex.close();
    rmSync(folder, { recursive: true });
  }
}

async function startHost(env, store) {
  const child = fork(new URL("other-host.mjs", import.meta.url), [JSON.stringify({ env, store })]);
  const exited = once(child, "exit");
  const answer = () =>
    Promise.race([once(child, "message"), exited.then(() => Promise.reject(new Error("a host died")))]);
  await answer();
  return {
    run: (keys, input, turns = 1) => child.send({ keys, input, turns }) && answer(),
    close() {
      if (child.connected) child.disconnect();
      return exited;
    },
  };
}
