// The work that is measured on the stock server, over WebSocket. Each client has a home of its own, and all share one scripted model.

import { spawn } from "node:child_process";
import { once } from "node:events";
import { mkdtempSync, rmSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { fileURLToPath } from "node:url";
import { offlineHome, scriptedModel } from "codex-host/testkit";
import { childEnvironment, locateCodex, NO_BUILT_INS, SHELL_ONLY, thisMachine } from "../../dist/internals.js";
import { interleave, timed } from "./measure.mjs";

const MODULES = {
  floor: "clients/floor.mjs",
  host: "clients/host.mjs",
  provider: "peers/provider.mjs",
  sdk: "peers/sdk.mjs",
};
// Some clients pass this process's environment on, and what the server spends depends on these.
delete process.env.SSL_CERT_FILE;
delete process.env.SSL_CERT_DIR;
// With this set, Node reads certificates as it starts, which would flatter every ratio.
delete process.env.NODE_EXTRA_CA_CERTS;
const DELTAS = Array(20).fill("word ");

/** A later turn on a key. A key has ten turns at most, so that its history stays short. */
export function laterTurn(names, rounds) {
  return withClients(names, rounds, async ({ turn }, round) => {
    const key = `key ${Math.floor(round / 10)}`;
    if (round % 10 === 0) await turn(key);
    return (await turn(key)).total;
  });
}

/** The first token of a new key's first turn, of its second, and of the first turn of a key that was prepared. */
export async function firstToken(rounds) {
  const { host: samples } = await withClients(["host"], rounds, async ({ turn, adapter }, round) => {
    await adapter.prepare(`prepared ${round}`);
    const [fresh, later] = [await turn(`key ${round}`), await turn(`key ${round}`)];
    return [fresh.first, later.first, (await turn(`prepared ${round}`)).first];
  });
  const names = ["new key", "later turn", "prepared key"];
  return Object.fromEntries(names.map((name, index) => [name, samples.map((sample) => sample[index])]));
}

/** Turns a second, for 50 keys of 4 turns each, on a child that has just warmed up. */
export function manyKeys(names, rounds) {
  return withSetups(names, rounds, async (setup, round) => {
    // The SDK takes half a minute for a round, and is far from the others.
    if (round > 3 && setup.module.endsWith(MODULES.sdk)) return undefined;
    const { turn, close } = await open(setup);
    await turn("warm-up");
    const converse = async (_, key) => {
      for (let step = 0; step < 4; step++) await turn(`key ${key}`);
    };
    const ms = round === 0 ? 0 : await timed(() => Promise.all(Array.from({ length: 50 }, converse)));
    await close();
    return 200_000 / ms;
  });
}

/** From spawning Node to the first token. */
export function coldStart(names, rounds) {
  const script = fileURLToPath(new URL("first-token.mjs", import.meta.url));
  return withSetups(names, rounds, async ({ module, options }) => {
    const start = performance.now();
    const child = spawn(process.execPath, [script, module, JSON.stringify(options)], {
      stdio: ["ignore", "pipe", "inherit"],
    });
    const exited = once(child, "exit");
    await Promise.race([
      once(child.stdout, "data"),
      exited.then(() => Promise.reject(new Error(`${module} gave no token`))),
    ]);
    const ms = performance.now() - start;
    await exited;
    return ms;
  });
}

async function withClients(names, rounds, sample) {
  const clients = new Map();
  const measure = async (setup, round) => {
    if (!clients.has(setup)) clients.set(setup, await open(setup));
    return sample(clients.get(setup), round);
  };
  return withSetups(names, rounds, measure, () => Promise.all([...clients.values()].map(({ close }) => close())));
}

/**
 * A name is a client, and then any of these words: "shell" for the built-in tools, which are otherwise off in every
 * client; "hiding" for a bare client that hides the server's histories from commands, as we do; "sqlite" for that store.
 */
async function withSetups(names, rounds, sample, cleanUp) {
  const model = await scriptedModel(() => ({ text: DELTAS }), { record: false, stock: true });
  const homes = await Promise.all(names.map(() => offlineHome(model.url, { stock: true })));
  const scratch = mkdtempSync(join(tmpdir(), "codex-host-bench-"));
  const contenders = names.map((name, index) => {
    const [client, ...words] = name.split(" ");
    const [shell, hiding, sqlite] = ["shell", "hiding", "sqlite"].map((word) => words.includes(word) || undefined);
    const { path, env: offline } = homes[index];
    const cwd = mkdtempSync(join(scratch, "work-"));
    // The test kit trusts one root certificate, and users have all of theirs.
    const certificates = { SSL_CERT_FILE: undefined, SSL_CERT_DIR: undefined };
    const env = JSON.parse(JSON.stringify(childEnvironment({ ...offline, ...certificates }, false)));
    const options = {
      executable: locateCodex(thisMachine()),
      env,
      cwd,
      sqlite: sqlite && join(path, "store.sqlite"),
      lean: shell ? undefined : { ...SHELL_ONLY, ...NO_BUILT_INS },
      ...(hiding && { hidden: join(path, "sessions") }),
    };
    const setup = { module: new URL(MODULES[client], import.meta.url).href, options };
    return [name, (round) => sample(setup, round)];
  });
  try {
    return await interleave(rounds, Object.fromEntries(contenders));
  } finally {
    await cleanUp?.();
    await model.close();
    for (const home of homes) await home.remove();
    rmSync(scratch, { recursive: true });
  }
}

async function open({ module, options }) {
  const client = await (await import(module)).open(options);
  async function turn(key) {
    const start = performance.now();
    let [text, first] = ["", undefined];
    await client.turn(key, "go", (delta) => {
      first ??= performance.now() - start;
      text += delta;
    });
    if (text.trim() !== DELTAS.join("").trim()) throw new Error(`${module} gave ${JSON.stringify(text)}`);
    return { first, total: performance.now() - start };
  }
  return { ...client, turn };
}
