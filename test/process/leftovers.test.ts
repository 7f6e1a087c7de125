import { mkdirSync, readdirSync } from "node:fs";
import { join } from "node:path";
import { fileURLToPath } from "node:url";
import { execa } from "execa";
import { describe, expect, onTestFinished, test, vi } from "vitest";
import { root } from "../docs/pages.js";
import { killChild } from "../support/child.js";
import { gate } from "../support/gate.js";
import { onCodex, startCodex } from "../support/open.js";
import { isRunning, pidIn, untilGone } from "../support/processes.js";
import { scratch } from "../support/scratch.js";
import { spawn } from "../support/steps.js";

const lingering = (cmd) => ({ toolCall: "exec_command", arguments: { cmd, login: false, yield_time_ms: 250 } });
const serving = (name) => lingering(`echo $$ > ${name}; exec sleep 100`);

/** A key whose first turn has left a command running, and a sub-agent with a command of its own. */
async function withLeftovers(options = {}, subAgent = { stall: true }) {
  const cwd = scratch({ own: "", helper: "" });
  const script = ({ lastUserText, lastToolOutput }) => {
    if (lastUserText === "help") return lastToolOutput === undefined ? serving("helper") : subAgent;
    return lastUserText === "start" && lastToolOutput === undefined ? [serving("own"), spawn("help")] : "Done";
  };
  const { adapter } = await onCodex(script, { cwd, sandbox: "danger-full-access", ...options });
  await adapter.run("alpha", "start");
  return { adapter, pids: [await pidIn(cwd, "own"), await pidIn(cwd, "helper")] };
}

describe.skipIf(process.platform !== "linux")("work that outlives its turn", () => {
  test.each(["interrupt", "closeConversation", "deleteConversation", "close"])(
    "is ended by %s, turns later",
    async (method) => {
      const { adapter, pids } = await withLeftovers();
      await adapter.run("alpha", "later");
      expect(pids.map(isRunning)).toEqual([true, true]);
      await (method === "close" ? adapter.close() : adapter[method]("alpha"));
      await untilGone(...pids);
    },
  );

  test("leaves no mount point of its sandbox in the folder when it is killed, and a user's empty folder stays", async () => {
    const cwd = scratch({ pid: "" });
    mkdirSync(join(cwd, ".agents"));
    const { adapter } = await onCodex([serving("pid"), "Done"], { cwd, sandbox: "workspace-write" });
    await adapter.run("alpha", "start");
    await pidIn(cwd, "pid");
    expect(readdirSync(cwd)).toContain(".codex");
    await adapter.close();
    expect(readdirSync(cwd).sort()).toEqual([".agents", "pid"]);
  });

  test("keeps its key loaded, and a sub-agent's tokens are reported as long as it runs", async () => {
    const [late, reported] = [gate(), gate()];
    const onUsage = (report) => report.usage.inputTokens === 777 && reported.open(report);
    const subAgent = [{ waitFor: late.opened }, "Helped", { usage: { inputTokens: 777 } }];
    const { adapter, pids } = await withLeftovers({ onUsage, timeouts: { idleMs: 1 } }, subAgent);
    await adapter.run("beta", "go");
    await vi.waitUntil(() => adapter.stats().loadedThreads < 2, 30_000);
    late.open();
    expect(await reported.opened).toMatchObject({ key: "alpha", source: "subAgent" });
    expect([adapter.stats().loadedThreads, ...pids.map(isRunning)]).toEqual([1, true, true]);
    for (const pid of pids) process.kill(pid);
    await vi.waitUntil(() => adapter.stats().loadedThreads === 0, 10_000);
  });

  test("does not survive a child that is killed, and nor does an MCP server", async () => {
    const cwd = scratch({ mcp: "", daemon: "" });
    const server = fileURLToPath(new URL("../tools/mcp-server.mjs", import.meta.url));
    // This one goes on after its stdin has closed.
    const args = ["-c", `echo $$ > '${cwd}/mcp'; "$0" "$1"; exec sleep 100`, process.execPath, server];
    const config = { "mcp_servers.x": { command: "/bin/sh", args, required: true } };
    const script = [lingering("setsid sh -c 'echo $$ > daemon; exec sleep 100' & exec sleep 100"), "Done"];
    const { adapter } = await onCodex(script, { cwd, config, sandbox: "danger-full-access" });
    await adapter.run("alpha", "go");
    const pids = [await pidIn(cwd, "mcp"), await pidIn(cwd, "daemon")];
    await killChild(adapter);
    await untilGone(...pids);
  });

  test("does not survive a host that is killed, though the child was frozen", async () => {
    const cwd = scratch({ child: "", daemon: "" });
    const codex = await startCodex([
      lingering("setsid sh -c 'echo $$ > daemon; exec sleep 100' & exec sleep 100"),
      "Done",
    ]);
    const source = `
      const adapter = await (await import("codex-host")).Adapter.open(JSON.parse(process.argv[1]));
      await adapter.run("alpha", "go");
      fs.writeFileSync(process.argv[2], String(adapter.stats().pid));`;
    const options = JSON.stringify({ ...codex.options, cwd, sandbox: "danger-full-access" });
    const host = execa(process.execPath, ["-e", `(async () => {${source}})()`, options, `${cwd}/child`], {
      cwd: root,
      reject: false,
    });
    onTestFinished(() => void host.kill("SIGKILL"));
    const pids = [await pidIn(cwd, "child"), await pidIn(cwd, "daemon")];
    process.kill(pids[0], "SIGSTOP");
    host.kill("SIGKILL");
    await untilGone(...pids);
  });
});
