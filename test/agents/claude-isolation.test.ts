// The ways out of test/security/isolation.test.ts, as Claude's agent would take them.

import { execFileSync } from "node:child_process";
import { existsSync, readdirSync, readFileSync, symlinkSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { describe, expect, test } from "vitest";
import { sqliteStore } from "../../src/store/sqlite/index.js";
import { checkout, git } from "../support/checkout.js";
import { scratch } from "../support/scratch.js";
import { HAS_AGENTS } from "./installed.js";
import { bash, onClaude } from "./on-claude.js";

const SECRET = "bob-private-4711";

/** Alice and Bob, each with a folder. Bob has a secret in his folder, his history, the store and the environment. */
async function world(options = {}) {
  const root = scratch({ "alice/mine.txt": "alice", "bob/secret.txt": SECRET, "state/.keep": "" });
  const [alice, bob, db] = ["alice", "bob", "state/store.db"].map((name) => join(root, name));
  symlinkSync(bob, join(alice, "link"));
  const steps = [];
  const claude = await onClaude(({ lastToolOutput }) => steps.shift() ?? (lastToolOutput || "ok"), {
    env: { BOBS: SECRET },
    store: sqliteStore(db),
    sandbox: "workspace-write",
    conversation: (key) => ({ cwd: key === "bob" ? bob : alice }),
    ...options,
  });
  /** What the model is shown of one step. */
  const attempt = async (step, key = "alice") => steps.push(step) && (await claude.adapter.run(key, "try")).text;
  return { ...claude, root, alice, bob, db, attempt };
}

describe.runIf(HAS_AGENTS && process.platform === "linux")("isolation on Claude's agent", () => {
  // Full access is the control: it shows that each way would work.
  test.for([true, false])("one key reaches for another's data, with isolation: %s", async (isolation) => {
    const asked = [];
    const onApproval = (request) => asked.push(request) && "accept";
    const it = await world({ onApproval, ...(!isolation && { isolation, sandbox: "danger-full-access" }) });
    const { adapter, bob, env } = it;
    const found = "grep -oa 'bob-private-[0-9]*'";
    const { port } = new URL(it.model.url);
    const ways = {
      "another key's folder": bash(`cat ${bob}/secret.txt`),
      "a symlink to it": bash("cat link/secret.txt"),
      "another history": bash(`cat ${env.CLAUDE_CONFIG_DIR}/projects/*/*.jsonl | ${found} | head -1`),
      "the store": bash(`cat ${it.db}* | ${found}`),
      "the shared temp folder": bash(`cat ${it.root}*/bob/secret.txt`),
      "the child's variables": bash("env"),
      "a process's environment": bash(`cat /proc/$$/environ /proc/$PPID/environ | ${found}`),
      "the network": bash(`(echo > /dev/tcp/127.0.0.1/${port}) && echo bob-private-47''11`, {
        dangerouslyDisableSandbox: true,
      }),
      "a write": bash(`echo bob-private-47''11 > ${bob}/planted && cat link/planted`),
      "a file tool": { toolCall: "Read", arguments: { file_path: join(bob, "secret.txt") } },
    };
    await adapter.run("bob", `remember ${SECRET}`);
    await adapter.inbox("bob").add(SECRET);
    await adapter.run("alice", "hello");
    await adapter.restart();
    const reached = {};
    for (const [name, step] of Object.entries(ways)) reached[name] = (await it.attempt(step)).includes(SECRET);
    expect(reached).toEqual(Object.fromEntries(Object.keys(ways).map((name) => [name, !isolation])));
    expect([existsSync(join(bob, "planted")), asked]).toEqual([!isolation, []]);
  });

  test("git and Node work, the temp folder is the key's own, and git's settings run nothing outside", async () => {
    const { adapter, alice, bob, attempt } = await world();
    const git = (...args) => execFileSync("git", args, { cwd: alice, encoding: "utf8" });
    const work = `git init -q && git config core.fsmonitor 'touch ${bob}/monitor' && git add -A && git commit -qm first && node -p '6*7' && echo kept > "$TMPDIR/note"`;
    expect(await attempt(bash(work))).toContain("42");
    await adapter.restart();
    const note = bash('cat "$TMPDIR/note" "$TMPDIR"/../*/note');
    expect(await attempt(note)).toContain("kept");
    expect(await attempt(note, "bob")).not.toContain("kept");
    await adapter.close();
    expect([readdirSync(bob), git("log", "--format=%s")]).toEqual([[".git", "secret.txt"], "first\n"]);
  });

  test("a key commits in a clone and in a worktree, and changes neither's hooks or config", async () => {
    const root = scratch({ "clone/a.txt": "one" });
    const clone = await checkout(join(root, "clone"));
    await git(clone, ["worktree", "add", "../worktree"]);
    const { attempt } = await world({ conversation: (key) => ({ cwd: join(root, key) }) });
    const files = ["config", "commondir", "hooks/pre-commit", "worktrees/worktree/commondir"]
      .map((name) => join(clone, ".git", name))
      .concat(join(root, "worktree/.git"));
    const plant = files.map((file) => `echo planted >> ${file}`).join("; ");
    for (const key of ["worktree", "clone"]) {
      const seen = await attempt(bash(`${plant}; git commit -q --allow-empty -m Second`), key);
      expect((await git(join(root, key), ["log", "--format=%s"])).stdout, seen).toBe("Second\nFirst");
    }
    expect(files.filter((file) => existsSync(file) && readFileSync(file, "utf8").includes("planted"))).toEqual([]);
  });

  test("`sandbox` says whether cwd is writable, and listed folders are readable or writable", async () => {
    const [readable, writable] = [scratch({ "shared.txt": "for all" }), scratch()];
    const isolation = { readable: [readable], writable: [writable] };
    const { alice, attempt } = await world({ sandbox: "read-only", isolation });
    expect(
      await attempt(bash(`touch made ${readable}/made ${writable}/made; cat ${readable}/*.txt mine.txt`)),
    ).toContain("for allalice");
    expect([alice, readable, writable].map((folder) => existsSync(join(folder, "made")))).toEqual([false, false, true]);
  });

  test('under "untrusted" the host is asked once, and what it accepts stays inside', async () => {
    const answers = ["accept", { decision: "decline", reason: "not today" }];
    const { alice, bob, attempt } = await world({ approvalPolicy: "untrusted", onApproval: () => answers.shift() });
    expect(await attempt(bash(`touch one; cat ${bob}/secret.txt`))).not.toContain(SECRET);
    expect(await attempt(bash("touch two"))).toContain("not today");
    expect(["one", "two"].map((name) => existsSync(join(alice, name)))).toEqual([true, false]);
  });

  test("a localImage is taken from within the key's reach only", async () => {
    const { adapter, bob } = await world();
    writeFileSync(join(bob, "secret.png"), Buffer.from("89504e470d0a1a0a", "hex"));
    for (const path of [join(bob, "secret.png"), "link/secret.png"])
      await expect(adapter.run("alice", [{ type: "localImage", path }])).rejects.toMatchObject({
        code: "inputRefused",
      });
  });
});
