import { join } from "node:path";
import { createInterface } from "node:readline";
import { Readable } from "node:stream";
import { execa } from "execa";
import { onTestFinished } from "vitest";
import { root } from "./pages.js";

/** Runs an example in the home of `codex`, until the test ends. */
export function run(example, codex, cwd, args = [], env = {}) {
  const options = { cwd, env: { ...codex.options.env, ...env }, reject: false };
  const child = execa(process.execPath, [join(root, "docs/examples", example), ...args], options);
  onTestFinished(async () => {
    child.kill();
    await child;
  });
  return child;
}

/** Starts the chat server. `as` gives a client for one conversation of a user. */
export async function chatServer(codex, cwd, { args = [], port = "0" } = {}) {
  const child = run("chat-server.mjs", codex, cwd, args, { PORT: port });
  const { value: url } = await child.iterable().next();
  if (!url) throw new Error((await child).stderr);
  function as(user, conversation) {
    const query = conversation ? `?conversation=${conversation}` : "";
    const headers = { "x-user": user };
    const get = (path) => fetch(url + path + query, { headers });
    const post = (path, body) => fetch(url + path + query, { method: "POST", headers, body: JSON.stringify(body) });
    return {
      post,
      send: async (id, text) => eventsOf(await post("/messages", { id, text })),
      watch: async () => eventsOf(await get("/events")),
      conversation: async () => (await get("/conversation")).json(),
      list: async () => (await get("/conversations")).json(),
    };
  }
  return { child, url, as };
}

/** Gives a function that reads the stream up to its next event of a type. */
async function eventsOf(response) {
  if (!response.ok) throw new Error(await response.text());
  // A kill breaks the streams that a test has left open.
  const reader = createInterface({ input: Readable.fromWeb(response.body) }).on("error", () => {});
  const lines = reader[Symbol.asyncIterator]();
  return async (type) => {
    for (let line = await lines.next(); !line.done; line = await lines.next()) {
      const event = line.value && JSON.parse(line.value.slice("data: ".length));
      if (event.type === type) return event;
      if (event.type === "error") throw new Error(event.message);
    }
    throw new Error(`The stream ended with no ${type} event`);
  };
}

export function jsonLines(text) {
  return text
    .trim()
    .split("\n")
    .map((line) => JSON.parse(line));
}
