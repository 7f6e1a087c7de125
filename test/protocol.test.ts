import { expect, test } from "vitest";
import { raw } from "../src/protocol.js";
import { onCodex } from "./support/open.js";

test("raw access sends any request, and hears a notification until it is told to stop", async () => {
  const { adapter } = await onCodex(["One", "Two"]);
  const heard = [];
  raw(adapter).on("turn/completed", () => Promise.reject(new Error("a listener's fault harms nobody")));
  const stop = raw(adapter).on("turn/completed", ({ turn }) => heard.push(turn.id));
  const { threadId, turnId } = await adapter.run("alpha", "one");
  stop();
  await adapter.run("alpha", "two");
  expect(heard).toEqual([turnId]);

  await raw(adapter).request("thread/name/set", { threadId, name: "Named" });
  expect((await raw(adapter).request("thread/read", { threadId })).thread.name).toBe("Named");
  await expect(raw(adapter).request("thread/read", {})).rejects.toMatchObject({ kind: "Server", rpcCode: -32600 });
  await adapter.close();
  await expect(raw(adapter).request("model/list", {})).rejects.toMatchObject({ kind: "Unavailable" });
});

test("a notification that the adapter opts out of can be asked for at open, and is refused otherwise", async () => {
  const { adapter } = await onCodex(["Hi"], { notifications: ["thread/settings/updated"] });
  expect(() => raw(adapter).on("skills/changed", () => {})).toThrow('notifications: ["skills/changed"]');
  const heard = new Promise((resolve) => raw(adapter).on("thread/settings/updated", resolve));
  await adapter.run("alpha", "one", { model: "gpt-5.5" });
  expect(await heard).toHaveProperty("threadSettings");
});
