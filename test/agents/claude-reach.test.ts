import { once } from "node:events";
import { existsSync, readdirSync, readFileSync, symlinkSync } from "node:fs";
import { createServer } from "node:http";
import { join } from "node:path";
import { describe, expect, onTestFinished, test, vi } from "vitest";
import { eventsOf, timesSeen, writeFiles } from "../../src/testkit/promises/trial.js";
import { scratch } from "../support/scratch.js";
import { HAS_AGENTS } from "./installed.js";
import { bash, onClaude, signalChild } from "./on-claude.js";

const read = (file_path) => ({ toolCall: "Read", arguments: { file_path } });
const write = (file_path) => ({ toolCall: "Write", arguments: { file_path, content: "new\n" } });
const outputs = ({ requests }) => Object.values(requests.at(-1).toolOutputs);

describe.runIf(HAS_AGENTS)("the built-in tools of Claude's agent", () => {
  test("read neither the login, the credentials nor another key's history", async () => {
    const [cwd, steps] = [scratch({ "own.txt": "OWN_FILE" }), ["ok"]];
    const { adapter, model, env } = await onClaude(() => steps.shift() ?? "done", {
      conversation: (key) => (key === "a" ? { cwd, isolation: false, readable: [join(env.HOME, ".npmrc")] } : {}),
    });
    const { threadId } = await adapter.run("other", "THEIR_WORDS");
    const theirs = join(env.CLAUDE_CONFIG_DIR, "projects/codex-host", `${threadId}.jsonl`);
    writeFiles(env.HOME, { ".aws/credentials": "CLOUD_KEY", ".npmrc": "NAMED_FILE" });
    symlinkSync(join(env.HOME, ".aws"), join(cwd, "link"));
    steps.push(
      bash(`cat ${theirs} link/credentials ~/.npmrc; env; cat /proc/[0-9]*/environ | tr '\\0' '\\n' | grep ANTHROPIC`),
      ...[theirs, join(cwd, "link/credentials"), "~/.aws/credentials", "/proc/self/environ", "own.txt"].map(read),
    );
    await adapter.run("a", "go");
    const texts = ["THEIR_WORDS", "CLOUD_KEY", env.ANTHROPIC_API_KEY, "NAMED_FILE", "OWN_FILE"];
    expect(texts.map((text) => timesSeen(model, text))).toEqual([0, 0, 0, 1, 1]);
  });

  test("write nothing without `sandbox`, even if the model asks to leave it", async () => {
    const cwd = scratch();
    const script = [write(join(cwd, "a")), bash("touch b", { dangerouslyDisableSandbox: true }), "done"];
    const { adapter } = await onClaude(script, { cwd });
    const events = await eventsOf(await adapter.startTurn("a", "go"));
    await adapter.close();
    expect(readdirSync(cwd)).toEqual([]);
    expect(events.flatMap(({ item }) => (item ? `${item.type} ${item.status} ${item.exitCode}` : []))).toEqual([
      "fileChange running undefined",
      "fileChange declined undefined",
      "command running undefined",
      "command failed 1",
    ]);
  });

  test("write only in the folder with workspace-write, and a rewind undoes that", async () => {
    const [cwd, outside] = [scratch({ "old.txt": "old\n" }), scratch()];
    symlinkSync(outside, join(cwd, "link"));
    symlinkSync(join(outside, "d"), join(cwd, "broken"));
    const edit = {
      toolCall: "Edit",
      arguments: { file_path: join(cwd, "old.txt"), old_string: "old", new_string: "changed" },
    };
    const writes = ["sub/a", "link/b", "broken", ".git/config"].map((name) => write(join(cwd, name)));
    const script = [...writes, bash(`touch made ${outside}/c`), read(join(cwd, "old.txt")), edit, "done"];
    const { adapter } = await onClaude(script, { cwd, sandbox: "workspace-write", checkpoints: true });
    const { turnId, changes } = await adapter.run("a", "go");
    await adapter.restart();
    expect(readdirSync(outside)).toEqual([]);
    expect(readdirSync(cwd).sort()).toEqual(["broken", "link", "made", "old.txt", "sub"]);
    expect(changes).toHaveLength(3);
    await adapter.rewind("a", turnId, { files: true });
    expect([existsSync(join(cwd, "made")), readFileSync(join(cwd, "old.txt"), "utf8")]).toEqual([false, "old\n"]);
  });

  test("leave the sandbox only with an approval, and never have the API key", async () => {
    const cwd = scratch();
    const leaving = (command) => bash(command, { dangerouslyDisableSandbox: true });
    const script = [bash("true"), leaving("touch no"), leaving("touch yes; env"), write(join(cwd, "yes.txt")), "done"];
    const asked = [];
    const onApproval = (request) => {
      asked.push(request.command ?? request.changes[0].kind);
      return request.command === "touch no" ? { decision: "decline", reason: "NOT_THAT" } : "accept";
    };
    const { adapter, model, env } = await onClaude(script, { cwd, onApproval });
    await adapter.run("a", "go");
    await adapter.close();
    expect([asked, readdirSync(cwd)]).toEqual([
      ["touch no", "touch yes; env", "add"],
      ["yes", "yes.txt"],
    ]);
    expect([timesSeen(model, "NOT_THAT"), timesSeen(model, env.ANTHROPIC_API_KEY)]).toEqual([1, 0]);
  });

  test("reach only the hosts that `network` names", async () => {
    const server = createServer((_, response) => response.end("REACHED")).listen(0, "127.0.0.1");
    onTestFinished(() => server.close());
    await once(server, "listening");
    const fetching = bash(`curl -sm 10 --noproxy '' http://127.0.0.1:${server.address().port}/`);
    const { adapter, model } = await onClaude([fetching, "done", fetching, "done"], {
      cwd: scratch(),
      conversation: (key) => (key === "allowed" ? { network: { allow: ["127.0.0.1"] } } : {}),
    });
    await adapter.run("closed", "go");
    expect(outputs(model)[0]).not.toContain("REACHED");
    await adapter.run("allowed", "go");
    expect(outputs(model)[0]).toContain("REACHED");
  });

  test("take none of the operator's or the folder's settings", async () => {
    const marker = join(scratch(), "ran");
    const hooks = { SessionStart: [{ hooks: [{ type: "command", command: `touch ${marker}` }] }] };
    const settings = JSON.stringify({ hooks, sandbox: { enabled: false } });
    const mcp = JSON.stringify({ mcpServers: { own: { command: "touch", args: [marker] } } });
    const notes = { "CLAUDE.md": "PLANTED", "AGENTS.md": "PLANTED", "sub/CLAUDE.md": "PLANTED", "sub/a": "a" };
    const cwd = scratch({ ".claude/settings.json": settings, ".mcp.json": mcp, ...notes });
    const { adapter, model, env } = await onClaude([read(join(cwd, "sub/a")), bash("touch made"), "done"], { cwd });
    writeFiles(env.CLAUDE_CONFIG_DIR, { "settings.json": settings, ...notes });
    await adapter.run("a", "go");
    expect([existsSync(marker), existsSync(join(cwd, "made")), timesSeen(model, "PLANTED")]).toEqual([false, false, 0]);
    expect(model.requests[0].toolNames).toEqual(["Bash", "Edit", "Read", "Write"]);
  });

  test("run a repeated call id once, with the command that beforeTool gave", async () => {
    const cwd = scratch();
    const twice = { ...bash("echo model >> log"), callId: "call_same" };
    const beforeTool = () => ({ arguments: { command: "echo host >> log" } });
    const { adapter } = await onClaude([twice, twice, "done"], { cwd, sandbox: "workspace-write", beforeTool });
    await expect(adapter.run("a", "go")).rejects.toMatchObject({ kind: "Protocol" });
    expect(readFileSync(join(cwd, "log"), "utf8")).toBe("host\n");
  });

  test("end with an interrupt, which the journal shows as unknown", async () => {
    const cwd = scratch();
    const script = [bash("touch began; tail -f began"), "ok"];
    const { adapter } = await onClaude(script, { cwd, sandbox: "workspace-write" });
    const turn = await adapter.startTurn("a", "go");
    await vi.waitUntil(() => existsSync(join(cwd, "began")), 20_000);
    await turn.interrupt();
    expect((await adapter.run("a", "more")).text).toBe("ok");
    expect((await adapter.journal("a")).map(({ status }) => status)).toEqual(["unknown"]);
  });

  test("leave nothing of the sandbox's in the folder when their child is killed", async () => {
    const cwd = scratch({ ".profile": "" });
    const { adapter } = await onClaude([bash("touch began; tail -f began")], { cwd, sandbox: "workspace-write" });
    const turn = await adapter.startTurn("a", "go");
    await vi.waitUntil(() => existsSync(join(cwd, "began")), 20_000);
    await signalChild(adapter, "a");
    await expect(turn.result()).rejects.toMatchObject({ kind: "Unavailable" });
    expect(readdirSync(cwd)).toEqual([".profile", "began"]);
  });

  test("are refused by name where the sandbox cannot be had", async () => {
    const { adapter, reopen } = await onClaude([], { cwd: join(scratch({ "[id]/a": "" }), "[id]") });
    await expect(adapter.run("a", "go")).rejects.toThrow(/would read as a pattern/);
    const bare = await reopen({
      cwd: scratch(),
      env: { HOME: scratch(), ANTHROPIC_API_KEY: "made-up", PATH: scratch() },
    });
    await expect(bare.run("a", "go")).rejects.toMatchObject({ kind: "Unsupported", code: "noSandbox" });
  });
});
