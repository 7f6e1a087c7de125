import { existsSync, readFileSync } from "node:fs";
import { join } from "node:path";
import { describe, expect, test } from "vitest";
import { gate } from "../../support/gate.js";
import { failureOf } from "../../support/outcomes.js";
import { scratch } from "../../support/scratch.js";
import { outage, shell } from "../../support/steps.js";
import { eventually, HAS_SERVERS, notesIn, saidIn, startFleet, textOf, upTo } from "./fleet.js";

/** A model that calls `pay` when told to, and that never answers "…stall" the first time. */
function stalling() {
  const seen = new Set();
  return ({ lastUserText, lastToolOutput }) => {
    const text = lastUserText.split("\n").at(-1);
    if (text.includes("pay") && !lastToolOutput) return { toolCall: "pay", arguments: { sum: 5 } };
    if (text.endsWith("stall") && !seen.has(text) && seen.add(text)) return { stall: true };
    return `re: ${text}`;
  };
}

const asked = (model, text) => model.nextRequest(({ lastUserText }) => lastUserText.endsWith(text));

describe.skipIf(!HAS_SERVERS)("a fleet", { timeout: 180_000 }, () => {
  test("finishes every key of a killed worker on another, with its history and nothing repeated", async () => {
    const { on, model, launches, sql, addWorker } = await startFleet(stalling());
    const first = await addWorker();
    const [idle, midTurn, fresh, steered, cutOff, unsaved] = ["idle", "mid", "fresh", "steered", "cut", "unsaved"].map(
      on,
    );
    await Promise.all([idle, midTurn, steered, cutOff, unsaved].map((chat) => chat.run("hello")));
    await idle.run("pay once");
    await fresh.send("fresh stall", { id: "lost" });
    await asked(model, "fresh stall");
    const second = await addWorker();

    await midTurn.send("mid stall", { id: "lost" });
    await midTurn.send("queued", { id: "queued" });
    await steered.steer("keep this");
    await steered.send("steered stall", { id: "lost" });
    await cutOff.send("pay and stall", { id: "lost" });
    await Promise.all([asked(model, "mid stall"), asked(model, "steered stall")]);
    await model.nextRequest(({ lastUserText, lastToolOutput }) => lastUserText === "pay and stall" && !!lastToolOutput);
    await eventually(async () => (await sql("SELECT FROM codex_host_records WHERE kind = 'inbox'")).length === 0);
    await first.order("dieBeforeReport", "unsaved");
    await unsaved.send("pay the rent", { id: "lost" });
    await first.exited;

    expect(await midTurn.result("lost")).toMatchObject({ text: "re: mid stall" });
    expect(await midTurn.result("queued")).toMatchObject({ text: "re: queued" });
    expect(await fresh.result("lost")).toMatchObject({ text: "re: fresh stall" });
    expect(await steered.result("lost")).toMatchObject({ text: "re: steered stall" });
    expect(await unsaved.result("lost")).toMatchObject({ text: "re: pay the rent" });
    expect(await failureOf(cutOff.result("lost"))).toMatchObject({ code: "cutOff", retryable: false });

    const heard = async (chat) => {
      await chat.run("and now?");
      expect(await chat.status()).toMatchObject({ worker: second.id });
      return saidIn(model.requests.at(-1));
    };
    expect(await heard(idle)).toEqual(["hello", "pay once", "and now?"]);
    expect(Object.values(model.requests.at(-1).toolOutputs)).toEqual(["pay done"]);
    expect(await heard(midTurn)).toEqual(["hello", "mid stall", "queued", "and now?"]);
    expect(await heard(fresh)).toEqual(["fresh stall", "and now?"]);
    expect(await heard(steered)).toEqual(["hello", "keep this\nsteered stall", "and now?"]);
    expect(await heard(unsaved)).toEqual(["hello", "pay the rent", "and now?"]);
    expect(await heard(cutOff)).toEqual(["hello", "and now?"]);
    expect(notesIn(model.requests.at(-1))).toMatch(/pay and stall.*pay {.*sum.*5}: completed.*cut off/s);
    expect(JSON.stringify(await second.order("history", "cut"))).not.toMatch(/"role":"user"[^}]*pay and stall/);
    expect(launches.map(({ key }) => key).sort()).toEqual(["cut", "idle", "unsaved"]);
    expect(model.requests.filter(({ lastUserText }) => lastUserText === "pay the rent")).toHaveLength(2);
  });

  test("hands a turn on when its worker closes, and does not trust a restarted worker's copy", async () => {
    const { on, model, addWorker } = await startFleet(stalling());
    const [chat, ended] = [on("alpha"), on("ended")];
    const first = await addWorker();
    await Promise.all([chat.run("one"), ended.run("forget this")]);
    await first.order("closeConversation", "ended");
    const id = await chat.send("two stall");
    const [second] = await Promise.all([addWorker(), asked(model, "two stall")]);
    await first.order("close");
    expect(await first.exited).toEqual([0, null]);
    expect(await chat.result(id)).toMatchObject({ text: "re: two stall" });
    await chat.run("three");

    await second.kill();
    await addWorker(first);
    await chat.run("four");
    expect(saidIn(model.requests.at(-1))).toEqual(["one", "two stall", "three", "four"]);
    await ended.run("anew");
    expect(saidIn(model.requests.at(-1))).toEqual(["anew"]);
  });

  test("keeps a first turn that finished, and tells the model of one that was interrupted as it moved", async () => {
    const { on, model, addWorker } = await startFleet(stalling());
    const [finished, stopped] = [on("finished"), on("stopped")];
    const first = await addWorker();
    const cut = await stopped.send("pay and stall");
    await model.nextRequest(({ lastToolOutput }) => lastToolOutput !== undefined);
    await first.order("dieBeforeReport", "finished");
    const id = await finished.send("my name is Ann");
    await first.exited;
    await stopped.interrupt();
    await addWorker();

    expect(await finished.result(id)).toMatchObject({ text: "re: my name is Ann" });
    await finished.run("who am I?");
    expect(saidIn(model.requests.at(-1))).toEqual(["my name is Ann", "who am I?"]);
    expect(await failureOf(stopped.result(cut))).toMatchObject({ kind: "Interrupted" });
    await stopped.run("and now?");
    expect(notesIn(model.requests.at(-1))).toMatch(/pay {.*sum.*5}: completed.*cut off/s);
  });

  test("with no hook set, never runs a turn again once one of its commands has started", async () => {
    const cwd = scratch();
    const { on, model, addWorker } = await startFleet(
      ({ lastUserText, lastToolOutput }) => {
        if (lastUserText !== "build") return "ok";
        return lastToolOutput === undefined ? shell("echo ran >> runs; sleep 5") : { stall: true };
      },
      { adapter: { cwd, sandbox: "workspace-write" } },
    );
    const chat = on("alpha");
    const first = await addWorker();
    await chat.run("hello");
    await addWorker();
    const id = await chat.send("build");
    await eventually(() => existsSync(join(cwd, "runs")) && readFileSync(join(cwd, "runs"), "utf8"));
    await first.kill();

    expect(await failureOf(chat.result(id))).toMatchObject({ code: "cutOff", retryable: false });
    await chat.run("and now?");
    expect(notesIn(model.requests.at(-1))).toMatch(/echo ran.*unknown/s);
    expect(readFileSync(join(cwd, "runs"), "utf8")).toBe("ran\n");
  });

  test("keeps a key to its own folder on the worker that it moves to", async () => {
    const root = scratch({ "alice/note": "alice's note", "bob/note": "bob's note" });
    const folders = { alice: join(root, "alice"), bob: join(root, "bob") };
    const look = shell(`cat note ${folders.bob}/note; touch ${folders.bob}/planted; touch mine`);
    const { on, addWorker } = await startFleet(
      ({ lastUserText, lastToolOutput }) => (lastUserText === "look" ? (lastToolOutput ?? look) : "ok"),
      { folders, adapter: { isolation: true, sandbox: "workspace-write" } },
    );
    const chat = on("alice");
    const first = await addWorker();
    await chat.run("hello");
    const [second] = await Promise.all([addWorker(), first.kill()]);

    const { text } = await chat.run("look");
    expect(await chat.status()).toMatchObject({ worker: second.id });
    expect(text).toContain("alice's note");
    expect(text).not.toContain("bob's note");
    expect([join(folders.alice, "mine"), join(folders.bob, "planted")].map(existsSync)).toEqual([true, false]);
  });

  test("keeps an approval past its worker, under the same id, and runs its action once", async () => {
    const { on, model, launches, addWorker } = await startFleet((request) => {
      const { lastUserText, lastToolOutput } = request;
      if (notesIn(request).includes("not today")) return "left alone";
      if (lastUserText === "hello" || lastToolOutput === "deploy done") return `re: ${lastToolOutput}`;
      if (lastUserText === "pay first" && !lastToolOutput) return { toolCall: "pay" };
      return { toolCall: "deploy" };
    });
    const keys = ["asked again", "decided meanwhile", "cut off", "declined", "stopped"];
    const chats = keys.map((key) => on(key));
    const [again, meanwhile, cutOff, declined, stopped] = chats;
    const first = await addWorker();
    await again.run("hello");
    const watched = upTo("done", again.watch());
    // A turn that has paid cannot be tried again.
    for (const [n, chat] of chats.entries()) await chat.send(n < 2 ? "go" : "pay first", { id: "1", context: n });
    const open = (chat) => eventually(async () => (await chat.status()).approvals[0]?.id);
    const ids = await Promise.all(chats.map(open));
    const second = await addWorker();
    await first.kill();
    await meanwhile.decide(ids[1], "accept");

    await model.nextRequest((request) => saidIn(request).join() === "hello,go");
    await model.nextRequest((request) => saidIn(request).join() === "hello,go");
    expect(await meanwhile.result("1")).toMatchObject({ text: "re: deploy done" });
    for (const chat of [cutOff, declined, stopped])
      expect(await failureOf(chat.result("1"))).toMatchObject({ code: "cutOff" });
    expect(await Promise.all([again, cutOff, declined, stopped].map(open))).toEqual(ids.toSpliced(1, 1));

    await again.decide(ids[0], "accept");
    expect(await again.result("1")).toMatchObject({ text: "re: deploy done" });
    const entries = await watched;
    expect(entries.filter(({ event }) => event.type === "failed")).toMatchObject([
      { turnId: entries[0].turnId, event: { error: { code: "ownerLost" } } },
    ]);
    expect(textOf(entries)).toBe("re: deploy done");
    await cutOff.decide(ids[2], "accept");
    expect(await cutOff.result(ids[2])).toMatchObject({ text: "re: deploy done" });
    await declined.decide(ids[3], { decision: "decline", reason: "not today" });
    expect(await declined.result(ids[3])).toMatchObject({ text: "left alone" });
    await stopped.interrupt();
    await eventually(async () => (await second.order("pendingApprovals"))[0].length === 0);

    for (const chat of chats) expect(await chat.status()).toMatchObject({ pending: [], approvals: [] });
    const deployed = launches.filter(({ name }) => name === "deploy").map(({ key, context }) => [context, key]);
    expect(deployed.sort()).toEqual([...keys.entries()].slice(0, 3));
  });

  test("hands on a command that waits for approval when its worker closes", async () => {
    const cwd = scratch();
    const { on, addWorker } = await startFleet(
      () => (existsSync(join(cwd, "runs")) ? "built" : shell("echo ran >> runs")),
      { adapter: { cwd, sandbox: "workspace-write", approvalPolicy: "untrusted" } },
    );
    const chat = on("alpha");
    const first = await addWorker();
    const id = await chat.send("build");
    const request = await eventually(async () => (await chat.status()).approvals[0]);
    await eventually(async () => (await first.order("pendingApprovals"))[0].length > 0);
    await Promise.all([addWorker(), first.order("close")]);
    await first.exited;
    await chat.decide(request.id, "accept");

    // The turn is tried again, or else the decision gets one of its own.
    expect(await chat.result(id).catch(() => chat.result(request.id))).toMatchObject({ text: "built" });
    await eventually(async () => (await chat.status()).pending.length === 0);
    expect(readFileSync(join(cwd, "runs"), "utf8")).toBe("ran\n");
  });

  test("lets a turn finish on SIGTERM, and gives up on one that keeps failing", async () => {
    const held = gate();
    const { on, model, addWorker } = await startFleet(({ lastUserText }) =>
      lastUserText === "doomed" ? outage : [{ waitFor: held.opened }, "done"],
    );
    const chat = on("alpha");
    const first = await addWorker();
    const id = await chat.send("one");
    await asked(model, "one");
    first.signal("SIGTERM");
    await addWorker();
    held.open();
    expect(await first.exited).toEqual([0, null]);
    expect(await chat.result(id)).toMatchObject({ text: "done" });
    expect(model.requests).toHaveLength(1);

    expect(await failureOf(chat.run("doomed"))).toMatchObject({ kind: "Server", retryable: true });
    await chat.run("two");
    expect(saidIn(model.requests.at(-1))).toEqual(["one", ...Array(5).fill("doomed"), "two"]);
  });

  test("waits for a worker that was only paused, and for one whose connection to the store was cut", async () => {
    const held = gate();
    const { on, client, model, addWorker } = await startFleet(({ lastUserText }) => [
      { waitFor: held.opened },
      `re: ${lastUserText}`,
    ]);
    const chat = on("alpha");
    const first = await addWorker();
    const id = await chat.send("one");
    await Promise.all([addWorker(), asked(model, "one")]);
    first.signal("SIGSTOP");
    const handle = client.workflow.getHandle(chat.workflowId);
    await eventually(async () =>
      (await handle.fetchHistory()).events.some((e) => e.activityTaskTimedOutEventAttributes),
    );
    first.signal("SIGCONT");
    held.open();
    expect(await chat.result(id)).toMatchObject({ status: "completed", text: "re: one" });

    await first.loseStore();
    await chat.run("two");
    expect(model.requests.map(saidIn)).toEqual([["one"], ["one", "two"]]);
  });
});
