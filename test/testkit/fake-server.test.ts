import { spawn } from "node:child_process";
import { once } from "node:events";
import { createInterface } from "node:readline";
import { expect, test } from "vitest";
import { startFake } from "../support/open.js";

/** A bare client, so that these tests see the wire itself. */
async function connect(fake, ...extra) {
  const child = spawn(fake.options.executable, [...fake.options.args, ...extra]);
  const lines = createInterface(child.stdout)[Symbol.asyncIterator]();
  const read = async () => JSON.parse((await lines.next()).value);
  const send = (message) => child.stdin.write(`${JSON.stringify(message)}\n`);
  const call = (method, params) => {
    send({ id: 0, method, params });
    return read();
  };
  await call("initialize");
  return { child, read, send, call, exited: once(child, "close") };
}

test("the fake answers the minimum, refuses what it doesn't know, and exits when stdin closes", async () => {
  const fake = await startFake();
  const { child, call, exited } = await connect(fake, "-c", "a=1");
  expect(await call("thread/start", { model: "m" })).toEqual({ id: 0, result: { thread: { id: "thread-1" } } });
  expect((await call("model/list")).error.code).toBe(-32601);
  expect(fake.paramsOf("thread/start")).toEqual([{ model: "m" }]);
  expect(fake.children).toMatchObject([{ pid: child.pid, args: ["-c", "a=1"] }]);
  child.stdin.end();
  expect(await exited).toEqual([0, null]);
});

test("a handler that throws becomes an error reply that says so", async () => {
  const { call } = await connect(await startFake({ "thread/start": () => Promise.reject(new Error("my mistake")) }));
  expect((await call("thread/start")).error.message).toContain("my mistake");
});

test("the last lines come before the exit code, and a new child takes over", async () => {
  const fake = await startFake();
  const first = await connect(fake);
  fake.notify("last/words");
  await fake.exit(3);
  expect(await first.read()).toEqual({ method: "last/words" });
  expect(await first.exited).toEqual([3, null]);

  const second = await connect(fake);
  const answer = fake.request("are/you/there");
  second.send({ id: (await second.read()).id, result: "yes" });
  expect(await answer).toEqual({ id: 0, result: "yes" });
});

test("after closeStdin the child lives on, and writing to it fails", async () => {
  const fake = await startFake();
  const { child, send, read } = await connect(fake);
  await fake.closeStdin();
  send({ method: "anyone" });
  expect((await once(child.stdin, "error"))[0].code).toBe("EPIPE");
  fake.notify("still/here");
  expect(await read()).toEqual({ method: "still/here" });
});

test("with recording off, onTurn plays each turn and nothing is kept", async () => {
  const fake = await startFake({}, { record: false, onTurn: (turn) => turn.text(...turn.input) });
  const { call, read } = await connect(fake);
  await call("turn/start", { threadId: "t", input: [{ type: "text", text: "echo" }] });
  expect((await read()).params).toEqual({ threadId: "t", turnId: "turn-1", delta: "echo" });
  expect(fake.received).toEqual([]);
});

test("closing the fake ends its child", async () => {
  const fake = await startFake();
  const { exited } = await connect(fake);
  await fake.close();
  expect(await exited).toEqual([1, null]);
});

test("speaking before there is a child says what to do", async () => {
  const fake = await startFake();
  expect(() => fake.notify("too/early")).toThrow("Adapter.open");
});
