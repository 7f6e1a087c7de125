import { expect, test } from "vitest";
import { memoryStore } from "../../src/index.js";
import { twoHosts } from "../processes/two-hosts.js";
import { gate } from "../support/gate.js";
import { open, startCodex } from "../support/open.js";

const echo = ({ lastUserText }) => `re: ${lastUserText}`;
const inMs = (ms) => new Date(Date.now() + ms);

test("a reminder fires after a restart, not before its time, with its context, and can be listed and removed", async () => {
  const codex = await startCodex(echo);
  const options = { ...codex.options, store: memoryStore() };
  const first = await open(options);
  const tomorrow = inMs(86_400_000);
  await first.inbox("alpha").add("later", { id: "later", at: tomorrow });
  await first.run("alpha", "hello");
  expect(await first.inbox("alpha").list()).toEqual([{ id: "later", input: ["later"], deliver: "wake", at: tomorrow }]);
  const soon = inMs(1500);
  await first.inbox("alpha").add("soon", { at: soon, context: { user: 7 } });
  await first.close();

  const heard = gate();
  const second = await open({ ...options, onUsage: (it) => heard.open([it.context, Date.now()]) });
  const [context, when] = await heard.opened;
  expect([context, when >= soon.getTime()]).toEqual([{ user: 7 }, true]);
  expect(codex.model.requests.map(({ lastUserText }) => lastUserText)).toEqual(["hello", "soon"]);
  expect([await second.inbox("alpha").remove("later"), await second.inbox("alpha").remove("later")]).toEqual([
    true,
    false,
  ]);
});

test("an id is taken once, by two processes at once and after delivery, and a reminder outlives the process that set it", async () => {
  const { here, other, model } = await twoHosts(echo);
  const addThere = (text, id, inMs) =>
    other.run(
      ({ state }, [text, id, inMs]) =>
        state.adapter.inbox("alpha").add(text, inMs ? { id, at: new Date(Date.now() + inMs) } : { id }),
      [text, id, inMs],
    );
  await Promise.all([here.inbox("alpha").add("webhook", { id: "w1" }), addThere("webhook", "w1")]);
  await here.run("alpha", []);
  await addThere("webhook", "w1");
  expect(await here.inbox("alpha").size()).toBe(0);

  await addThere("from both", "r1", 1);
  await model.nextRequest(({ lastUserText }) => lastUserText.includes("from both"));
  await addThere("orphan", "r2", 1000);
  await other.kill();
  const { userTexts } = await model.nextRequest(({ lastUserText }) => lastUserText.includes("orphan"));
  expect(userTexts.filter((text) => !text.startsWith("<"))).toEqual(["webhook", "from both", "orphan"]);
});

test("a reminder that is imported with its conversation fires there", async () => {
  const { options, model } = await startCodex(echo);
  const [here, there] = [await open(options), await open(options)];
  await here.run("alpha", "hello");
  await here.inbox("alpha").add("soon", { at: inMs(3000) });
  const snapshot = await here.exportConversation("alpha");
  await here.close();
  await there.importConversation("beta", snapshot);
  const { userTexts } = await model.nextRequest(({ lastUserText }) => lastUserText === "soon");
  expect(userTexts).toContain("hello");
});
