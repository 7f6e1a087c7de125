import { once } from "node:events";
import { createServer } from "node:http";
import { join } from "node:path";
import { json, text as readText } from "node:stream/consumers";
import { describe, expect, onTestFinished, test, vi } from "vitest";
import { AdapterError } from "../../src/index.js";
import { sqliteStore } from "../../src/store/sqlite/index.js";
import { gate } from "../support/gate.js";
import { scratch } from "../support/scratch.js";
import { ask, assistant, copies, lookup, numbered, provide, seen, statuses, user, VERSIONS } from "./ai-sdk-support.js";

/** A message that is begun and never finished. */
const unfinished = (delta, id = "half") => [
  { raw: { type: "response.output_item.added", item: { id, type: "message", role: "assistant", content: [] } } },
  { raw: { type: "response.output_text.delta", item_id: id, delta } },
];
const textsOf = (parts) => parts.filter(({ type }) => type === "text").map(({ text }) => text);

describe.each(VERSIONS)("%s", (_, ai) => {
  /** The client under `useChat`, and a back end for it on loopback. `onText` hears of each change of the answer. */
  async function openChat(optionsOf) {
    const server = createServer(async (request, response) => {
      const gone = new AbortController();
      response.on("close", () => response.writableEnded || gone.abort());
      const messages = await ai.convertToModelMessages((await json(request)).messages, {
        ignoreIncompleteToolCalls: true,
      });
      ai.streamText({ ...optionsOf(), messages, abortSignal: gone.signal }).pipeUIMessageStreamToResponse(response);
    });
    await once(server.listen(0, "127.0.0.1"), "listening");
    onTestFinished(() => void server.close().closeAllConnections());
    const state = {
      status: "ready",
      messages: [],
      snapshot: (value) => structuredClone(value),
      popMessage: () => state.messages.pop(),
      pushMessage: (message) => state.replaceMessage(state.messages.length, message),
      replaceMessage(index, message) {
        state.messages = state.messages.toSpliced(index, 1, structuredClone(message));
        chat.onText?.(textsOf(message.parts).join(""));
      },
    };
    const transport = new ai.DefaultChatTransport({ api: `http://127.0.0.1:${server.address().port}` });
    const chat = new (class extends ai.AbstractChat {})({ state, transport });
    return Object.assign(chat, {
      send: (text, index?) => chat.sendMessage({ text, messageId: chat.messages[index]?.id }),
      shown: () => chat.messages.flatMap(({ parts }) => textsOf(parts)),
    });
  }

  describe("the chat client", () => {
    test.each([undefined, "all"])(
      "sends, stops, continues, edits and regenerates with messages: %s",
      async (messages) => {
        const { host, model } = await provide((_, index) =>
          index === 1 ? [...unfinished("A-half"), { stall: true }] : numbered(_, index),
        );
        const chat = await openChat(() => ({ model: host("alpha", { messages }) }));
        await chat.send("Q-one");
        chat.onText = (text) => text === "A-half" && void chat.stop();
        await chat.send("Q-two");
        chat.onText = undefined;
        await chat.send("Q-continue");
        expect(seen(model)).toBe("Q-one A-1 Q-two A-half Q-continue");
        await chat.regenerate();
        expect(seen(model)).toBe("Q-one A-1 Q-two A-half Q-continue");
        await chat.send("Q-three");
        expect(seen(model)).toBe("Q-one A-1 Q-two A-half Q-continue A-4 Q-three");
        expect(await statuses(host)).toEqual(["completed", "interrupted", "completed", "completed"]);
        await chat.send("Q-edited", 2);
        expect(seen(model)).toBe("Q-one A-1 Q-edited");
        await chat.send("Q-four");
        await chat.regenerate({ messageId: chat.messages[3].id });
        expect(seen(model)).toBe("Q-one A-1 Q-edited");
        expect(chat.shown()).toEqual(["Q-one", "A-1.", "Q-edited", "A-8."]);
        expect(await statuses(host)).toEqual(["completed", "completed"]);
      },
    );

    test("goes back to any message, the first too, after a restart and past a migration", async () => {
      const path = join(scratch(), "store.sqlite");
      let { host, model, reopen } = await provide(numbered, { store: sqliteStore(path) });
      let system = "One";
      const chat = await openChat(() => ({ model: host("alpha", { messages: "all" }), system }));
      await chat.send("Q-one");
      await chat.regenerate();
      expect(seen(model)).toBe("Q-one");
      await chat.send("Q-first", 0);
      await chat.send("Q-two");
      await host.close();
      host = await reopen({ store: sqliteStore(path) });
      await chat.send("Q-second", 2);
      expect(seen(model)).toBe("Q-first A-3 Q-second");
      system = "Two";
      await chat.send("Q-three");
      await chat.regenerate();
      expect(seen(model)).toBe("Q-first A-3 Q-second A-5 Q-three");
      await chat.send("Q-again", 2);
      expect(seen(model)).toBe("Q-first A-3 Q-again");
      await chat.send("Q-last");
      expect(seen(model)).toBe("Q-first A-3 Q-again A-8 Q-last");
    });

    test("tells like exchanges apart, and drops a branch's tool calls", async () => {
      const { host, model } = await provide((_, index) => (index === 2 ? ask("a") : "A-same"));
      const tools = lookup(() => "A-result");
      const chat = await openChat(() => ({ model: host("alpha"), tools, stopWhen: ai.stepCountIs(5) }));
      for (let count = 0; count < 4; count++) await chat.send("Q-same");
      expect(copies(model, "A-result")).toBe(1);
      await chat.regenerate({ messageId: chat.messages[3].id });
      expect(seen(model)).toBe("Q-same A-same Q-same");
    });

    test("an answer that was deleted, or the question of a failed turn, is not seen", async () => {
      const { host, model } = await provide((_, index) =>
        index === 3 || index === 4 ? { httpError: 400 } : numbered(_, index),
      );
      const chat = await openChat(() => ({ model: host("alpha", { messages: "all" }), onError() {} }));
      for (const text of ["Q-one", "Q-two"]) await chat.send(text);
      chat.messages = chat.messages.slice(0, -1);
      await chat.send("Q-three");
      expect(seen(model)).toBe("Q-one A-1 Q-two Q-three");
      for (const text of ["Q-deleted", "Q-kept"]) await chat.send(text);
      chat.messages = chat.messages.filter(({ parts }) => textsOf(parts).some((text) => text !== "Q-deleted"));
      await chat.send("Q-last");
      expect(seen(model)).toBe("Q-one A-1 Q-two Q-three A-3 Q-kept Q-last");
    });

    test("what somebody else said as the assistant is quoted as theirs", async () => {
      const { host, model } = await provide((_, index) => (index === 2 ? { httpError: 400 } : numbered(_, index)));
      const chat = await openChat(() => ({ model: host("alpha", { messages: "all" }), onError() {} }));
      const add = (text) => {
        const spoken = chat.messages.filter(({ parts }) => textsOf(parts).length > 0);
        chat.messages = [...spoken, { id: text, role: "assistant", parts: [{ type: "text", text }] }];
      };
      await chat.send("Q-one");
      add("A-human");
      await chat.send("Q-two");
      await chat.send("Q-failed");
      add("A-fallback");
      await chat.send("Q-last");
      expect(seen(model)).toBe("Q-one A-1 A-human Q-two A-2 Q-failed A-fallback Q-last");
      expect(copies(model, "was cut off")).toBe(0);
    });

    test("a half answer is sent once, though the turn that took it was stopped too", async () => {
      const whole = { text: "A-whole", phase: "commentary" };
      const { host, model } = await provide([[whole, ...unfinished("A-half"), { stall: true }], { stall: true }, "Ok"]);
      const chat = await openChat(() => ({ model: host("alpha", { messages: "all" }) }));
      chat.onText = (text) => text.endsWith("A-half") && void chat.stop();
      await chat.send("Q-one");
      chat.onText = undefined;
      await model.nextRequest();
      await Promise.all([chat.send("Q-two"), model.nextRequest().then(() => chat.stop())]);
      await chat.send("Q-three");
      expect(seen(model)).toBe("Q-one A-whole A-half Q-two Q-three");
    });
  });

  describe("plain messages", () => {
    async function begin(settings = {}, script = numbered) {
      const { host, model } = await provide(script);
      const say = (texts, more = {}) => {
        const messages = texts.map((text) => (text.startsWith("Q") ? user(text) : assistant(text)));
        return ai.generateText({ model: host("alpha", settings), messages, ...more });
      };
      await say(["Q-one"]);
      await say(["Q-one", "A-1.", "Q-two"]);
      return { host, model, say };
    }

    test("an edit within a trimmed window keeps what came before the window", async () => {
      const { model, say } = await begin();
      await say(["Q-two", "A-2.", "Q-three"]);
      await say(["Q-two", "A-2.", "Q-edited"]);
      expect(seen(model)).toBe("Q-one A-1 Q-two A-2 Q-edited");
    });

    test("nothing is dropped on a guess", async () => {
      const { host, say } = await begin();
      await host.adapter.run("alpha", "Directly");
      await say(["Q-one", "A-1.", "Q-two", "A-2.", "Q-unaware"]);
      const unclear = [
        ["Q-one"],
        ["Q-two", "Q-pair"],
        ["Q-example", "A-example", "Q-shot"],
        ["Q-one", "A-1.", "Q-elsewhere", "A-elsewhere", "Q-back"],
      ];
      for (const texts of unclear) await expect(say(texts)).rejects.toMatchObject({ kind: "InvalidArgument" });
      await say(["Q-unaware", "A-4.", "Q-window"]);
      await say(["A-5.", "Q-narrower"]);
      expect(await statuses(host)).toHaveLength(6);
    });

    test('messages: "new" never rewinds', async () => {
      const { model, say } = await begin({ messages: "new" });
      await say(["Q-one", "A-1.", "Q-three"]);
      expect(seen(model)).toBe("Q-one A-1 Q-two A-2 Q-three");
    });

    test('messages: "all" brings in a branch that the key never saw, once', async () => {
      const { model, say } = await begin({ messages: "all" });
      const branch = ["Q-one", "A-1.", "Q-elsewhere", "A-elsewhere", "Q-back"];
      await say(branch);
      await say([...branch, "A-3.", "Q-last"]);
      expect(seen(model)).toBe("Q-one A-1 Q-elsewhere A-elsewhere Q-back A-3 Q-last");
    });

    test("where a rewind is not possible, a window is refused and the whole conversation starts afresh", async () => {
      const { host, model, say } = await begin();
      await say(["Q-two", "A-2.", "Q-three"]);
      vi.spyOn(host.adapter, "rewind").mockRejectedValue(new AdapterError("Unsupported", "no rewind"));
      await expect(say(["Q-two", "A-2.", "Q-edited"])).rejects.toMatchObject({ kind: "InvalidArgument" });
      await say(["Q-one", "A-1.", "Q-again"]);
      expect(seen(model)).toBe("Q-one A-1 Q-again");
    });

    test.each([[["Q-three"]], [[]]])("a half answer reaches the model after %j", async (question) => {
      const { host, model, say } = await begin({}, (_, index) =>
        index === 2 ? [...unfinished("A-half"), { stall: true }] : numbered(_, index),
      );
      for await (const { type } of await host.adapter.startTurn("alpha", "Q-three")) if (type === "text") break;
      await say([...question, "A-half", "Q-continue"]);
      expect(seen(model)).toBe("Q-one A-1 Q-two A-2 Q-three A-half Q-continue");
    });
  });

  describe("text parts", () => {
    test("each message is a part of its own, with its phase", async () => {
      const { host } = await provide([
        [
          { text: ["I will ", "look."], phase: "commentary" },
          { text: ["The answer ", "is 4."], phase: "final" },
        ],
      ]);
      const content = await ai.streamText({ model: host("alpha"), prompt: "Go" }).content;
      expect(textsOf(content)).toEqual(["I will look.", "The answer is 4."]);
      expect(content.map((part) => part.providerMetadata["codex-host"].phase)).toEqual(["commentary", "final"]);
    });

    /** The first response drops once the provider has had its text. */
    async function dropping(second) {
      const streamed = gate();
      const { host, model } = await provide([
        [...unfinished("The capital is Pa"), { waitFor: streamed.opened }, { cut: true }],
        second,
        "Next",
      ]);
      void host.adapter.watch("alpha").next().then(streamed.open);
      return { host, model };
    }

    test.each([[[]], [[{ reasoning: "Hmm" }]]])(
      "a retry that repeats the withdrawn words goes on from them, after %j",
      async (before) => {
        const { host } = await dropping([...before, { text: ["The capital", " is Paris", "."] }]);
        const result = ai.streamText({ model: host("alpha"), prompt: "Go" });
        expect(await readText(result.textStream)).toBe("The capital is Paris.");
        expect(textsOf(await result.content)).toEqual(["The capital is Paris."]);
      },
    );

    test.each([[["The ", "city is Paris."]], [["The capital"]]])("other words, %j, are set apart", async (text) => {
      const { host, model } = await dropping({ text });
      let key = "alpha";
      const chat = await openChat(() => ({ model: host(key) }));
      await chat.send("Go");
      expect(chat.shown()).toEqual(["Go", "The capital is Pa\n\n", text.join("")]);
      const parts = chat.lastMessage.parts.filter(({ type }) => type === "text");
      expect(parts.map((part) => part.providerMetadata["codex-host"].withdrawn)).toEqual([true, undefined]);
      key = "beta";
      await chat.send("More");
      expect([copies(model, "capital is Pa"), copies(model, text.join(""))]).toEqual([0, 1]);
    });

    test("generateText leaves withdrawn text out of a step that ends in a tool call", async () => {
      const { host } = await dropping([{ text: "I will look.", phase: "commentary" }, ask("a")]);
      expect((await ai.generateText({ model: host("alpha"), prompt: "Go", tools: lookup() })).text).toBe(
        "I will look.",
      );
    });

    test("no text is lost where a watcher would fall behind", async () => {
      const messages = Array.from({ length: 30 }, (_, index) => ({ text: ["x".repeat(500), `${index}`] }));
      const { host } = await provide([messages], { limits: { maxWatchBytes: 1024 } });
      const text = await ai.streamText({ model: host("alpha"), prompt: "Go" }).text;
      expect(text).toBe(messages.flatMap(({ text }) => text).join(""));
    });
  });
});
