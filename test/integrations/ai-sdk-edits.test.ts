import { join } from "node:path";
import { describe, expect, test } from "vitest";
import { sqliteStore } from "../../src/store/sqlite/index.js";
import { scratch } from "../support/scratch.js";
import { assistant, copies, numbered, provide, seen, user, VERSIONS } from "./ai-sdk-support.js";

const REFUSED = { kind: "InvalidArgument", message: expect.stringContaining('messages: "all"') };

/** A caller who writes messages as "Q-…" and "A-…", or passes them whole. */
async function begin() {
  const [, ai] = VERSIONS[1];
  const path = join(scratch(), "store.sqlite");
  let { host, model, reopen } = await provide(numbered, { store: sqliteStore(path) });
  const toMessage = (text) => (typeof text !== "string" ? text : text.startsWith("Q") ? user(text) : assistant(text));
  const say = (texts, messages?) =>
    ai.generateText({ model: host("alpha", { messages }), messages: texts.map(toMessage) });
  async function restart() {
    await host.close();
    host = await reopen({ store: sqliteStore(path) });
  }
  return { host, model, say, restart };
}

test("a lone message from a caller who has been sending the history is refused until it says what it means", async () => {
  const { model, say } = await begin();
  await say(["Q-one"]);
  await say(["Q-one", "A-1.", "Q-two"]);
  await expect(say(["Q-edited"])).rejects.toMatchObject(REFUSED);
  expect(model.requests).toHaveLength(2);
  await say(["Q-edited"], "all");
  expect(seen(model)).toBe("Q-edited");
});

test("a chat that begins after the key's first turn is refused, by any process", async () => {
  const { model, say, restart } = await begin();
  await say(["Q-one"]);
  const { response } = await say(["Q-edited"]);
  await expect(say(["Q-edited", "A-2.", "Q-two"])).rejects.toMatchObject(REFUSED);
  await restart();
  const chat = ["Q-edited", ...response.messages, "Q-two"];
  await expect(say(chat)).rejects.toMatchObject(REFUSED);
  await say(chat, "all");
  expect(seen(model)).toBe("Q-edited A-2 Q-two");
});

test("a question that is edited or deleted under later answers is not left in the model's view", async () => {
  const { model, say } = await begin();
  const { response } = await say(["Q-one"]);
  await expect(say(["Q-edited", "A-1.", "Q-two"])).rejects.toMatchObject(REFUSED);
  await expect(say(["Q-edited", ...response.messages, "Q-two"])).rejects.toMatchObject(REFUSED);
  await say(["Q-one", "A-1.", "Q-two"]);
  const edited = ["Q-edited", "A-1.", "Q-two", "A-2.", "Q-three"];
  await expect(say(edited)).rejects.toMatchObject(REFUSED);
  await say(edited, "all");
  expect(seen(model)).toBe("Q-edited A-1 Q-two A-2 Q-three");
  await say([...edited, "A-3.", "Q-four"], "all");
  await say([...edited, "A-3.", "Q-four", "A-4.", "Q-five"], "all");
  await say([...edited, "A-3.", "Q-five", "A-5.", "Q-six"], "all");
  expect(seen(model)).toBe("Q-edited A-1 Q-two A-2 Q-three A-3 Q-five A-5 Q-six");
});

test("after a restart, a turn that the messages leave out is neither dropped nor kept on a guess", async () => {
  const { model, say, restart } = await begin();
  await say(["Q-one"]);
  await say(["Q-one", "A-1.", "Q-two"]);
  await restart();
  await expect(say(["Q-one", "A-1.", "Q-edited"])).rejects.toMatchObject(REFUSED);
  await say(["Q-one", "A-1.", "Q-two"]);
  expect(seen(model)).toBe("Q-one A-1 Q-two");
});

test("exchanges that another model had reach this one, once", async () => {
  const { model, say } = await begin();
  await say(["Q-one"]);
  await say(["Q-one", "A-1.", "Q-elsewhere", "A-elsewhere", "Q-back"]);
  await say(["Q-example", "A-example", "Q-shot"], "new");
  await say(["Q-example", "A-example", "Q-again"], "new");
  expect(seen(model)).toBe("Q-one A-1 Q-elsewhere A-elsewhere Q-back A-2 Q-example A-example Q-shot A-3 Q-again");
});

describe.each(VERSIONS)("%s", (_, ai) => {
  const PNG = "iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAYAAAAfFcSJAAAADUlEQVR42mP8z8BQDwAEhQGAhKmMIQAAAABJRU5ErkJggg==";
  const WAV = "UklGRiwAAABXQVZFZm10IBAAAAABAAEAQB8AAIA+AAACABAAZGF0YQgAAAAAAAAAAAAAAA==";
  const file = (mediaType, base64) => ({ type: "file", mediaType, data: Buffer.from(base64, "base64") });

  test("a file reaches the model, or is refused before the turn", async () => {
    const { host, model } = await provide(() => "Ok");
    const send = (part, model?) => ai.generateText({ model: host("alpha", { model }), messages: [user([part])] });
    await send(file("image/*", PNG));
    expect(copies(model, "input_image")).toBe(1);
    await send(file("text/csv", btoa("id,total")));
    expect(model.requests[1].lastUserText).toContain("id,total");
    await send(file("audio/x-wav", WAV));
    expect(copies(model, `data:audio/wav;base64,${WAV}`)).toBe(1);
    const refused = [file("image/*", btoa("<svg/>")), file("application/pdf", btoa("%PDF")), file("audio/*", "AAAA")];
    for (const part of refused) await expect(send(part)).rejects.toMatchObject({ kind: "InvalidArgument" });
    await expect(send(file("audio/wav", WAV), "gpt-5.5")).rejects.toThrow("gpt-5.5 takes no audio");
    expect(model.requests).toHaveLength(3);
  });
});
