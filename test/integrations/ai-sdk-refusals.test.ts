import { describe, expect, test } from "vitest";
import { ask, assistant, lookup, numbered, provide, seen, user, VERSIONS } from "./ai-sdk-support.js";

describe.each(VERSIONS)("%s", (_, ai) => {
  test("an edit of a chat's only question is refused, and prompts that follow each other are added", async () => {
    const { host, model } = await provide(numbered);
    const chat = async (text, messages?) =>
      ai.generateText({
        model: host("chat", { messages }),
        messages: await ai.convertToModelMessages([{ role: "user", parts: [{ type: "text", text }] }]),
      });
    await chat("Q-one");
    await expect(chat("Q-edited")).rejects.toMatchObject({ kind: "InvalidArgument" });
    await chat("Q-edited", "all");
    expect(seen(model)).toBe("Q-edited");

    const warned = [];
    for (const prompt of ["Q-a", "Q-b", "Q-c"])
      warned.push((await ai.generateText({ model: host("script"), prompt })).warnings.length);
    expect([seen(model), warned]).toEqual(["Q-a A-3 Q-b A-4 Q-c", [0, 1, 0]]);
  });

  test("a PDF in a tool's result or in a quoted transcript is refused, and the key keeps its turns", async () => {
    const { host, model } = await provide(({ lastUserText }) => (lastUserText === "fetch" ? ask("a7") : "A-1."));
    const refused = { kind: "InvalidArgument", message: expect.stringContaining("application/pdf") };
    const pdf = { mediaType: "application/pdf", data: btoa("%PDF") };
    const messages = [user([{ type: "file", ...pdf }]), assistant("Read."), user("Q-two")];
    await expect(ai.generateText({ model: host("alpha"), messages })).rejects.toMatchObject(refused);
    await ai.generateText({ model: host("alpha"), prompt: "Q-one" });
    await expect(ai.generateText({ model: host("alpha", { messages: "all" }), messages })).rejects.toMatchObject(
      refused,
    );
    expect((await host.adapter.history("alpha")).turns).toHaveLength(1);

    const toModelOutput = () => ({ type: "content", value: [{ type: "file-data", ...pdf }] });
    const tools = lookup(() => "found", { toModelOutput });
    const fetching = ai.generateText({ model: host("beta"), prompt: "fetch", tools, stopWhen: ai.stepCountIs(3) });
    await expect(fetching).rejects.toMatchObject(refused);
    expect(model.requests).toHaveLength(2);
  });
});
