import { onTestFinished } from "vitest";
import { Adapter } from "../../src/index.js";
import { fakeServer, offlineCodex } from "../../src/testkit/index.js";
import { copyDatabases } from "./databases.js";
import { scratch } from "./scratch.js";

/** Whether these tests run on the stock server. */
export const STOCK = process.env.CODEX_HOST_TEST_MODEL !== "unknown";

/** Opens an adapter that is closed when the test ends. */
export async function open(options) {
  const adapter = await Adapter.open(options);
  onTestFinished(() => adapter.close());
  return adapter;
}

/** Starts a fake server that is closed when the test ends. */
export async function startFake(handlers = {}, options = {}) {
  const fake = await fakeServer(handlers, options);
  onTestFinished(() => fake.close());
  return fake;
}

/**
 * Sets up a scripted model and its home, both gone when the test ends. The server is the stock one, but in the
 * project that runs some of the tests again on a model that it does not know.
 */
export async function startCodex(script, kind = { stock: STOCK }) {
  const codex = await offlineCodex(script, kind);
  onTestFinished(() => codex.close());
  if (!kind.home) copyDatabases(codex.home.path);
  // The server starts a login shell for each thread, which should not run the profile of whoever runs the tests.
  codex.options.env.HOME = scratch();
  return codex;
}

/** An adapter on a fake server. `start` begins a turn and gives both of its ends. */
export async function onFake(options = {}, handlers = {}) {
  const fake = await startFake(handlers);
  const adapter = await open({ ...fake.options, ...options });
  async function start(key = "alpha", input = "go", turnOptions = {}) {
    const turn = await adapter.startTurn(key, input, turnOptions);
    return { turn, server: await fake.nextTurn() };
  }
  /** Resolves once each side has read all that the other wrote before. */
  const roundTrip = () => fake.request("test/roundTrip", {}, "round-trip");
  return { adapter, fake, start, roundTrip };
}

/** An adapter on the real binary, with a scripted model. */
export async function onCodex(script, options = {}, kind = undefined) {
  const codex = await startCodex(script, kind);
  const adapter = await open({ ...options, env: { ...codex.options.env, ...options.env } });
  return { adapter, codex, model: codex.model };
}
