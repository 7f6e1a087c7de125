import { once } from "node:events";
import { createReadStream, existsSync } from "node:fs";
import { join, resolve } from "node:path";
import { text } from "node:stream/consumers";
import { pathToFileURL } from "node:url";
import { execa, execaSync } from "execa";
import { describe, expect, onTestFinished, test } from "vitest";
import { locateCodex, thisMachine } from "../../src/process/locate.js";
import { killChild } from "../support/child.js";
import { onCodex, open, startCodex } from "../support/open.js";
import { scratch } from "../support/scratch.js";
import { shell } from "../support/steps.js";

/** A named pipe that processes hold open. `released` gives what they wrote, once the last of them is gone. */
function lifeline() {
  const path = join(scratch(), "lifeline");
  execaSync("mkfifo", [path]);
  const stream = createReadStream(path);
  return { hold: `exec 9>'${path}'; echo held >&9`, held: once(stream, "open"), released: text(stream) };
}

const HANDSHAKE = `read -r line; echo '{"id":0,"result":{}}'`;

describe.skipIf(process.platform === "win32")("no process is left", () => {
  test.each([
    ["ignores its stdin and SIGTERM, as its children do", "trap '' TERM; sleep 100 & sleep 100 &", "wait"],
    ["exits and leaves a grandchild", "(sleep 100 &);", "cat >/dev/null"],
  ])("by close, when the child %s", async (_, before, after) => {
    const { hold, released } = lifeline();
    const args = ["-c", `${hold}; ${before} ${HANDSHAKE}; ${after}`, "sh"];
    const adapter = await open({ executable: "/bin/sh", args, timeouts: { closeMs: 100 } });
    await adapter.close();
    expect(await released).toBe("held\n");
  });

  // As pyenv does, in the login shell that the server starts for a thread. A lock that stays holds up every shell.
  test.runIf(process.platform === "linux").each(["", "setsid"])(
    "but one may first free its lock, after %j",
    async (start) => {
      const { hold, held, released } = lifeline();
      const lock = join(scratch(), "lock");
      const work = `trap "rm ${lock}" EXIT; touch ${lock}; ${hold.replaceAll("'", "")}; sleep 100`;
      const args = ["-c", `${start} bash -c '${work}' >/dev/null 2>&1 & ${HANDSHAKE}; cat >/dev/null`, "sh"];
      const adapter = await open({ executable: "/bin/sh", args });
      await held;
      await adapter.close();
      await released;
      expect(existsSync(lock)).toBe(false);
    },
  );

  test.each([
    ["closed", (adapter) => adapter.close()],
    ["killed", killChild],
  ])("of a running command when the real server is %s", async (_, end) => {
    const { hold, held, released } = lifeline();
    const script = [shell(`${hold}; exec sleep 100`), { stall: true }];
    const { adapter } = await onCodex(script, { sandbox: "danger-full-access" });
    await adapter.startTurn("alpha", "go");
    await held;
    await end(adapter);
    expect(await released).toMatch(/^(held\n)?$/);
  });

  test("of the real server or its command when the host is killed", async () => {
    const [server, command] = [lifeline(), lifeline()];
    const codex = await startCodex([shell(`${command.hold}; exec sleep 100`), { stall: true }]);
    const options = {
      ...codex.options,
      executable: "/bin/sh",
      args: ["-c", `${server.hold}; exec "$0" app-server "$@"`, locateCodex(thisMachine())],
      sandbox: "danger-full-access",
      config: { "features.shell_snapshot": false },
    };
    const source = `
      import { Adapter } from ${JSON.stringify(pathToFileURL(resolve("dist/index.js")))};
      await (await Adapter.open(${JSON.stringify(options)})).run("alpha", "go");
    `;
    const host = execa(process.execPath, ["--input-type=module", "-e", source], { reject: false });
    onTestFinished(() => void host.kill("SIGKILL"));
    await command.held;
    host.kill("SIGKILL");
    expect(await server.released).toBe("held\n");
    await command.released;
  });
});
