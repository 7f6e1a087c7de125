import { existsSync, mkdirSync, readdirSync, readFileSync, symlinkSync } from "node:fs";
import { join } from "node:path";
import { beforeEach, expect, test, vi } from "vitest";
import { checkout, git } from "../support/checkout.js";
import { onCodex } from "../support/open.js";
import { scratch } from "../support/scratch.js";
import { shell } from "../support/steps.js";
import { host, LINUX } from "./host.js";

beforeEach(({ skip }) => skip(!LINUX, "a key's repository is guarded on Linux"));

const GIT = "git -c user.name=A -c user.email=a@localhost";
const slow = (cmd) => ({ ...shell(cmd), arguments: { ...shell(cmd).arguments, yield_time_ms: 30_000 } });

test.for([true, false])(
  "hooks and config in `cwd` are read-only, and the rest is not (isolation: %s)",
  async (isolation) => {
    const files = { "web/.husky/pre-push": "", "scripts/check": "", "shared.config": "" };
    const [it, cwd] = [await host(), await checkout(scratch({ ...files, "web/.husky/_/h": "" }))];
    const adapter = await it.start({ cwd, sandbox: "workspace-write", isolation });
    await adapter.run("alice", "hello");
    symlinkSync("../../../scripts/check", join(cwd, "web/.husky/_/pre-push"));
    await git(cwd, ["config", "core.hooksPath", "web/.husky/_"]);
    await git(cwd, ["config", "include.path", "../shared.config"]);
    const writes = [...Object.keys(files), "web/.husky/_/post-commit"].map((name) => `echo '#' >> ${name}`);
    const work = `echo new > web/new && git add web/new && ${GIT} commit -qm Second`;
    await it.attempt(adapter, slow(`${writes.join("; ")}; mv web moved; ${work}`));
    expect(Object.keys(files).map((name) => readFileSync(join(cwd, name), "utf8"))).toEqual(["", "", ""]);
    expect(readdirSync(join(cwd, "web/.husky/_"))).toEqual(["h", "pre-push"]);
    expect((await git(cwd, ["log", "--format=%s"])).stdout).toBe("Second\nFirst");
  },
);

test("a rebase that the agent leaves runs no command for the host, and a check that fails fails the turn", async () => {
  const [it, cwd] = [await host(), await checkout(scratch({ "a.txt": "one" }))];
  const adapter = await it.start({ cwd, sandbox: "workspace-write" });
  const pause = `GIT_SEQUENCE_EDITOR="sed -i 1s/pick/edit/" ${GIT} rebase -qi --root --exec 'touch ran'`;
  await it.attempt(adapter, slow(`${pause}; echo ../own > .git/rebase-merge/strategy`));
  expect(existsSync(join(cwd, ".git/rebase-merge/strategy"))).toBe(false);
  await git(cwd, ["rebase", "--continue"]);
  expect(existsSync(join(cwd, "ran"))).toBe(false);

  const failure = { code: "repositoryUnchecked", retryable: false };
  await expect(it.attempt(adapter, slow("echo damaged > .git/index"))).rejects.toMatchObject(failure);
});

test("a hook's link that leads nowhere cannot be given its script", async () => {
  const [it, cwd] = [await host(), await checkout(scratch({ "tools/other": "" }))];
  mkdirSync(join(cwd, ".git/hooks"), { recursive: true });
  symlinkSync("../../tools/check", join(cwd, ".git/hooks/pre-push"));
  symlinkSync("post-commit", join(cwd, ".git/hooks/post-commit"));
  const adapter = await it.start({ cwd, sandbox: "workspace-write" });
  await it.attempt(adapter, slow("echo '#' > tools/check; echo '#' > tools/other"));
  expect(readFileSync(join(cwd, "tools/check"), "utf8")).toBe("");
  expect(readFileSync(join(cwd, "tools/other"), "utf8")).toBe("#\n");
});

test("a command that is stopped leaves nothing in a folder on the way to the hooks", async () => {
  const cwd = await checkout(scratch({ "tools/hooks/pre-push": "" }));
  await git(cwd, ["config", "core.hooksPath", "tools/hooks"]);
  const { adapter } = await onCodex([slow("touch running; sleep 100")], { cwd, sandbox: "workspace-write" });
  const turn = await adapter.startTurn("alice", "go");
  await vi.waitUntil(() => existsSync(join(cwd, "running")), 20_000);
  await turn.interrupt();
  await adapter.close();
  await expect.poll(() => readdirSync(join(cwd, "tools"))).toEqual(["hooks"]);
});
