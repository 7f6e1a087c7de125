import { fork } from "node:child_process";
import { randomUUID } from "node:crypto";
import { once } from "node:events";
import { Client, Connection } from "@temporalio/client";
import { expect, onTestFinished } from "vitest";
import { temporalConversation } from "../../../src/integrations/temporal/index.js";
import { postgresStore } from "../../../src/store/postgres/index.js";
import { offlineHome, scriptedModel } from "../../../src/testkit/index.js";
import { emptySchema, POSTGRES } from "../../support/postgres.js";
import { scratch } from "../../support/scratch.js";

const address = process.env.CODEX_HOST_TEST_TEMPORAL;

/** Whether `.ci/with-servers` has started both servers. */
export const HAS_SERVERS = Boolean(address && POSTGRES);

/** A task queue, a store and a scripted model, with no worker yet. All of it is gone when the test ends. */
export async function startFleet(script, options = {}) {
  const { config, sql, disconnect } = await emptySchema();
  const model = await scriptedModel(script, { stock: true });
  onTestFinished(() => model.close());
  const connection = await Connection.connect({ address });
  onTestFinished(() => connection.close());
  const client = new Client({ connection });
  const taskQueue = randomUUID();
  const launches = [];

  /** Starts a worker process, in a new home or in that of an earlier one. */
  async function addWorker(former = undefined) {
    const home = former?.home ?? (await offlineHome(model.url, { stock: true }));
    if (!former) onTestFinished(() => home.remove());
    const database = { ...config, application_name: randomUUID() };
    const settings = {
      address,
      database,
      env: { ...home.env, HOME: scratch() },
      taskQueue,
      failoverMs: 3000,
      ...options,
    };
    const child = fork(new URL("worker.mjs", import.meta.url), {
      env: { ...process.env, WORKER: JSON.stringify(settings) },
      execArgv: [],
    });
    const exited = once(child, "exit");
    const kill = () => (child.kill("SIGKILL") ? exited : undefined);
    onTestFinished(async () => void (await kill()));
    child.on("message", ({ launch }) => launch && launches.push(launch));
    const said = (name) => new Promise((resolve) => child.on("message", (all) => name in all && resolve(all[name])));
    const id = await Promise.race([said("id"), exited.then(() => expect.unreachable("the worker did not start"))]);
    return {
      ...{ id, home, exited, kill },
      signal: (name) => child.kill(name),
      loseStore: () => disconnect(database.application_name),
      order: (order, argument = undefined) => Promise.all([said("done"), child.send({ order, argument })]),
    };
  }

  const store = postgresStore(config);
  const on = (key) => temporalConversation(client, taskQueue, key, { store });
  return { client, taskQueue, model, launches, sql, addWorker, on };
}

/** What the user said in a request, without what the server adds. */
export function saidIn(request) {
  return request.userTexts.filter((text) => !/^<(environment_context|turn_aborted)/.test(text));
}

/** The notes of our own in a request. */
export function notesIn({ body }) {
  return JSON.stringify(body.input.filter((item) => item.name === "host_note" || item.type === "function_call_output"));
}

/** A watcher's entries, up to the first event of this type. */
export async function upTo(type, watcher) {
  const entries = [];
  for await (const entry of watcher) if (entries.push(entry) && entry.event.type === type) break;
  return entries;
}

/** The text that entries carry. */
export function textOf(entries) {
  return entries.map(({ event }) => (event.type === "text" ? event.delta : "")).join("");
}

/** Resolves once `read` gives something. A workflow's state can only be asked for. */
export async function eventually(read) {
  await expect.poll(read, { timeout: 60_000 }).toBeTruthy();
  return read();
}
