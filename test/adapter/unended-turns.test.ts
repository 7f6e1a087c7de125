import { expect, test } from "vitest";
import { onFake } from "../support/open.js";

const timeouts = { graceMs: 20, interruptMs: 100 };
const listing = (turn) => ({
  "thread/turns/list": ({ reply }) => reply({ data: [{ id: "turn-1", items: [], ...turn }] }),
});
const goIdle = (server) => server.notify("thread/status/changed", { status: { type: "idle" } });

test("a thread that goes idle with no turn/completed is asked, and its answer is the result", async () => {
  const items = [{ type: "agentMessage", id: "message", text: "All done" }];
  const { start } = await onFake({ timeouts }, listing({ status: "completed", items }));
  const { turn, server } = await start();
  goIdle(server);
  expect(await turn.result()).toMatchObject({ status: "completed", text: "All done" });
});

test.each([
  ["lists it as failed", listing({ status: "failed" })],
  ["lists it as running", listing({ status: "inProgress" })],
  ["cannot be asked", {}],
])("a final error with no turn/completed fails the turn when the server %s", async (_, handlers) => {
  const { start } = await onFake({ timeouts }, handlers);
  const { turn, server } = await start();
  server.notify("error", { error: { message: "no luck", codexErrorInfo: "badRequest" }, willRetry: false });
  await expect(turn.result()).rejects.toMatchObject({ kind: "Server", message: "no luck", code: "badRequest" });
  expect((await start("alpha", "next")).server.input).toEqual(["next"]);
});

test("an idle thread whose turn the server cannot account for fails it", async () => {
  const { start } = await onFake({ timeouts }, listing({ id: "another", status: "completed" }));
  const { turn, server } = await start();
  goIdle(server);
  await expect(turn.result()).rejects.toMatchObject({ kind: "Protocol" });
});

test("an idle thread whose turn is still listed as running is asked again", async () => {
  const statuses = ["inProgress", "completed"];
  const list = ({ reply }) => reply({ data: [{ id: "turn-1", items: [], status: statuses.shift() }] });
  const { start } = await onFake({ timeouts }, { "thread/turns/list": list });
  const { turn, server } = await start();
  goIdle(server);
  expect((await turn.result()).status).toBe("completed");
});

test.each([
  ["never answers", () => {}],
  ["only acknowledges", ({ reply }) => reply({})],
  ["keeps refusing", ({ refuse }) => refuse(-32600, "no active turn to interrupt")],
])("when the server %s an interrupt, the turn settles and cannot touch the next", async (_, interrupt) => {
  const { start } = await onFake({ timeouts }, { "turn/interrupt": interrupt });
  const first = await start();
  await first.turn.interrupt();
  expect((await first.turn.result()).status).toBe("interrupted");
  const second = await start();
  first.server.text("stale");
  first.server.complete();
  second.server.text("fresh");
  second.server.complete();
  expect((await second.turn.result()).text).toBe("fresh");
});
