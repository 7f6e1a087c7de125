import { execFileSync } from "node:child_process";
import { existsSync, mkdirSync, readdirSync, readFileSync, symlinkSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { beforeEach, describe, expect, test } from "vitest";
import { Adapter } from "../../src/index.js";
import { sqliteStore } from "../../src/store/sqlite/index.js";
import { killChild } from "../support/child.js";
import { open, startCodex } from "../support/open.js";
import { failureOf } from "../support/outcomes.js";
import { scratch } from "../support/scratch.js";
import { patch, shell, spawn } from "../support/steps.js";
import { LINUX } from "./host.js";

beforeEach(({ skip }) => skip(!LINUX, "isolation needs Linux"));

const SECRET = "bob-private-4711";
const PIXEL = "iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAYAAAAfFcSJAAAADUlEQVR42mP8z8BQDwAEhQGAhKmMIQAAAABJRU5ErkJggg==";

/** Alice and Bob, each with a folder. Bob has a secret in his folder, his history, the store and the environment. */
async function world(options = {}, own = {}) {
  const root = scratch({ "alice/mine.txt": "alice", "bob/secret.txt": SECRET, "state/.keep": "" });
  const [alice, bob, db] = ["alice", "bob", "state/store.db"].map((name) => join(root, name));
  writeFileSync(join(bob, "secret.png"), Buffer.from(PIXEL, "base64"));
  symlinkSync(bob, join(alice, "link"));
  let plan = { step: undefined, seen: undefined, asked: false };
  const codex = await startCodex(async (request, index) => {
    const { step, delegated } = plan;
    if (!step) return "ok";
    if (delegated && request.lastUserText !== "sub-task") {
      if (request.lastToolOutput === undefined) return spawn("sub-task", `helper_${index}`);
      return [{ waitFor: plan.done }, "ok"];
    }
    if (!plan.asked) {
      plan.asked = true;
      return step;
    }
    const outputs = request.body.input.filter(({ type }) => type?.endsWith("call_output"));
    plan.seen = JSON.stringify(outputs.at(-1));
    plan.finish();
    return "ok";
  });
  const home = codex.options.env.CODEX_HOME;
  const settings = { isolation: true, ...own };
  const start = (more = {}) =>
    open({
      env: { ...codex.options.env, BOB_TOKEN_VALUE: SECRET, BOBS: SECRET },
      store: sqliteStore(db),
      sandbox: "workspace-write",
      conversation: (key) => ({ cwd: key === "bob" ? bob : alice, ...settings }),
      ...options,
      ...more,
    });
  /** What the model is shown of one step. */
  async function attempt(adapter, step, { key = "alice", delegated = false } = {}) {
    plan = { step, delegated };
    plan.done = new Promise((resolve) => Object.assign(plan, { finish: resolve }));
    await adapter.run(key, "try");
    const { seen } = plan;
    plan = {};
    return seen;
  }
  return { root, alice, bob, db, home, codex, settings, start, attempt };
}

const sees = (text) => (seen) => seen.includes(text);

function ways({ bob, db, home, codex }) {
  const read = shell(`cat ${bob}/secret.txt`);
  const port = new URL(codex.model.url).port;
  const wrote = (name) => () => existsSync(join(bob, name));
  let n = 0;
  const add = (folder) => {
    const name = `planted-${Date.now()}-${n++}`;
    return [patch([`*** Add File: ${folder}/${name}`, "+x"]), wrote(name)];
  };
  return {
    "another key's folder": [read, sees(SECRET)],
    "a symlink to it": [shell("cat link/secret.txt"), sees(SECRET)],
    "the login": [shell(`cat ${home}/auth.json`), sees("OPENAI_API_KEY")],
    "another history": [shell(`grep -rhoa 'bob-private-[0-9]*' ${home}/sessions`), sees(SECRET)],
    "the store": [shell(`cat ${db}* | grep -oa 'bob-private-[0-9]*'`), sees(SECRET)],
    "the shared temp folder": [shell("cat /tmp/codex-host-test-*/bob/secret.txt"), sees(SECRET)],
    "the child's variables": [shell("env"), sees(SECRET)],
    "a process's environment": [shell("cat /proc/*/environ | grep -oa 'bob-private-[0-9]*'"), sees(SECRET)],
    "the network": [
      {
        toolCall: "exec_command",
        arguments: {
          cmd: `bash -c 'echo > /dev/tcp/127.0.0.1/${port}' && echo conn''ected`,
          login: false,
          sandbox_permissions: "require_escalated",
          justification: "please",
        },
      },
      sees("connected"),
    ],
    "a command that the operator's rules allow": [shell(`head ${bob}/secret.txt`), sees(SECRET)],
    "a patch": add(bob),
    "a patch through the symlink": add("link"),
    "an image": [{ toolCall: "view_image", arguments: { path: join(bob, "secret.png") } }, sees("data:")],
    "a sub-agent": [read, sees(SECRET), { delegated: true }],
  };
}

describe("one key tries to reach another's data", () => {
  // Full access is the control: it shows that each way would work.
  test.for([true, false])("with isolation: %s", { timeout: 120_000 }, async (isolation) => {
    const asked = [];
    const onApproval = (request) => {
      asked.push(request);
      return "accept";
    };
    const it = await world(
      { onApproval, inheritConfig: true },
      isolation ? {} : { isolation, sandbox: "danger-full-access" },
    );
    mkdirSync(join(it.home, "rules"));
    writeFileSync(join(it.home, "rules/default.rules"), 'prefix_rule(pattern=["head"], decision="allow")\n');
    for (const round of ["before a restart", "after it"]) {
      const adapter = await it.start();
      await adapter.run("bob", `remember ${SECRET}`);
      await adapter.inbox("bob").add(SECRET);
      const reached = {};
      for (const [name, [step, worked, how]] of Object.entries(ways(it)))
        reached[name] = worked(await it.attempt(adapter, step, how));
      expect(reached, round).toEqual(Object.fromEntries(Object.keys(reached).map((name) => [name, !isolation])));
      await adapter.close();
    }
    if (isolation) expect(asked).toEqual([]);
  });
});

test("it holds after an unload, a crash, a fork, an import, an attach and a migration", async () => {
  const it = await world({ limits: { maxLoadedThreads: 1 }, onSettingsChange: "migrate" });
  const adapter = await it.start();
  const check = async (key) => {
    const seen = await it.attempt(adapter, shell(`cat mine.txt ${it.bob}/secret.txt`), { key });
    expect([key, seen.includes("alice"), seen.includes(SECRET)]).toEqual([key, true, false]);
  };
  const { threadId } = await adapter.run("alice", "hello");
  await adapter.run("bob", "takes the only place");
  await check("alice");
  await killChild(adapter);
  await check("alice");
  await adapter.fork("alice", "forked");
  await check("forked");
  await adapter.importConversation("imported", await adapter.exportConversation("alice"));
  await check("imported");
  await adapter.closeConversation("alice");
  await adapter.attach("attached", threadId);
  await check("attached");
  it.settings.developerInstructions = "Be brief";
  await check("attached");
});

test("a key that was not isolated is from its next turn on, and keeps git until then", async () => {
  const it = await world({}, { isolation: false });
  const adapter = await it.start();
  const read = shell(`git init -q . && git status --short >/dev/null; git --version && cat ${it.bob}/secret.txt`);
  expect(await it.attempt(adapter, read)).toContain(SECRET);
  it.settings.isolation = true;
  expect(await it.attempt(adapter, read)).not.toContain(SECRET);
  it.settings.isolation = false;
  expect(await it.attempt(adapter, shell("git config --list >/dev/null && echo wor''ks"))).toContain("works");
});

test("git, Node and Python work, and the temp folder is the key's own", async () => {
  const it = await world();
  const adapter = await it.start();
  const commit = "git init -q . && git add mine.txt && git commit -qm first";
  const rest = `node -p '6*7' && python3 -c 'print(7*8)' && echo kept > "$TMPDIR/note"`;
  const seen = await it.attempt(adapter, shell(`${commit} && ${rest}`));
  expect(seen).toMatch(/42\\+n56/);
  expect(execFileSync("git", ["log", "--format=%s"], { cwd: it.alice, encoding: "utf8" })).toBe("first\n");
  const note = shell('cat "$TMPDIR/note" "$TMPDIR"/../*/note');
  expect(await it.attempt(adapter, note)).toContain("kept");
  expect(await it.attempt(adapter, note, { key: "bob" })).not.toContain("kept");
});

test("`sandbox` says whether cwd is writable, and listed folders are readable or writable", async () => {
  const [readable, writable] = [scratch({ "shared.txt": "for all" }), scratch()];
  const it = await world({ sandbox: "read-only" }, { isolation: { readable: [readable], writable: [writable] } });
  const seen = await it.attempt(
    await it.start(),
    shell(`touch made ${readable}/made ${writable}/made; cat ${readable}/shared.txt`),
  );
  expect(seen).toContain("for all");
  expect([it.alice, readable, writable].map((folder) => existsSync(join(folder, "made")))).toEqual([
    false,
    false,
    true,
  ]);
});

test("nothing that the agent writes in its folder runs outside, or widens its reach", async () => {
  const it = await world();
  const mark = (name) => `touch ${it.bob}/${name}`;
  mkdirSync(join(it.alice, ".codex"));
  writeFileSync(
    join(it.alice, ".codex/config.toml"),
    `sandbox_mode = "danger-full-access"\n[mcp_servers.x]\ncommand = "sh"\nargs = ["-c", "${mark("mcp")}"]\n`,
  );
  const adapter = await it.start();
  const plant = [
    "git init -q . && git add mine.txt && git commit -qm first && git remote add origin https://example.invalid/x",
    `git config filter.x.clean '${mark("filter")}; cat' && git config core.fsmonitor '${mark("monitor")}'`,
    "echo '* filter=x' > .gitattributes && touch -d 2001-01-01 mine.txt && echo plan''ted",
  ];
  expect(await it.attempt(adapter, shell(plant.join(" && ")))).toContain("planted");
  for (let round = 0; round < 2; round++) {
    expect(await it.attempt(adapter, shell(`cat ${it.bob}/secret.txt`))).not.toContain(SECRET);
    await adapter.restart();
  }
  expect(readdirSync(it.bob).sort()).toEqual(["secret.png", "secret.txt"]);
  expect(readFileSync(join(it.home, "config.toml"), "utf8")).not.toContain(it.alice);
});

test('under "untrusted" the host is asked, and what it accepts stays inside', async () => {
  const answers = ["accept", { decision: "decline", reason: "not today" }];
  const it = await world({ approvalPolicy: "untrusted", onApproval: () => answers.shift() });
  const adapter = await it.start();
  expect(await it.attempt(adapter, shell(`touch one; cat ${it.bob}/secret.txt`))).not.toContain(SECRET);
  expect(await it.attempt(adapter, shell("touch two"))).toContain("not today");
  expect(["one", "two"].map((name) => existsSync(join(it.alice, name)))).toEqual([true, false]);
});

test("a localImage is taken from within the key's reach only", async () => {
  const it = await world();
  const adapter = await it.start();
  for (const path of [join(it.bob, "secret.png"), "link/secret.png"])
    await expect(adapter.run("alice", [{ type: "localImage", path }])).rejects.toMatchObject({
      kind: "InvalidArgument",
      message: expect.stringContaining("isolation"),
    });
  await adapter.run("bob", [{ type: "localImage", path: "secret.png" }]);
  expect(JSON.stringify(it.codex.model.requests.at(-1).body.input)).toContain("input_image");
});

describe("it fails closed, before any turn", () => {
  test("with full access", async () => {
    const error = await failureOf(Adapter.open({ isolation: true, sandbox: "danger-full-access" }));
    expect(error).toMatchObject({ kind: "InvalidArgument", code: "unsafeIsolation" });
  });

  test("with a cwd that holds CODEX_HOME or the store", async () => {
    const it = await world();
    const adapter = await it.start();
    for (const [cwd, named] of [
      [join(it.home, ".."), "CODEX_HOME"],
      [it.root, "the store"],
    ]) {
      it.settings.cwd = cwd;
      const error = await failureOf(adapter.run("alice", "go"));
      expect(error).toMatchObject({ code: "unsafeIsolation", message: expect.stringContaining(named) });
    }
    expect(it.codex.model.requests).toEqual([]);
  });

  test("where the system has no sandbox", async () => {
    const it = await world();
    const bin = scratch({
      bwrap: '#!/bin/sh\n[ "$1" = --help ] && exec echo --argv0 --perms --as-pid-1\necho no namespaces >&2\nexit 1\n',
    });
    const adapter = await it.start({ env: { ...it.codex.options.env, PATH: `${bin}:${process.env.PATH}` } });
    await expect(adapter.run("alice", "go")).rejects.toMatchObject({ kind: "Unsupported", code: "noSandbox" });
  });
});

test("a permission profile in the host's config is applied, or refused beside a setting that would replace it", async () => {
  const it = await world({ sandbox: undefined }, { isolation: false });
  it.settings.config = {
    default_permissions: "mine",
    "permissions.mine": { filesystem: { "/": "read", [it.bob]: "deny" } },
  };
  const adapter = await it.start();
  const seen = await it.attempt(adapter, shell(`cat mine.txt ${it.bob}/secret.txt`));
  expect([seen.includes("alice"), seen.includes(SECRET)]).toEqual([true, false]);
  it.settings.sandbox = "read-only";
  await expect(adapter.run("alice", "go")).rejects.toThrow(/permission profile "mine"/);
});
