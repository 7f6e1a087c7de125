import { spawnSync } from "node:child_process";
import { once } from "node:events";
import { existsSync, readFileSync, rmSync, symlinkSync } from "node:fs";
import { createServer } from "node:http";
import { join } from "node:path";
import { describe, expect, onTestFinished, test, vi } from "vitest";
import { sqliteStore } from "../../src/store/sqlite/index.js";
import { startShell } from "../cli/shell.js";
import { gate } from "../support/gate.js";
import { listening } from "../support/listening.js";
import { onCodex, open } from "../support/open.js";
import { failureOf } from "../support/outcomes.js";
import { toolsIn } from "../support/requests.js";
import { scratch } from "../support/scratch.js";
import { shell, spawn } from "../support/steps.js";
import { BINARY, escalated, host, LINUX, put } from "./host.js";

const skill = (name) => `---\nname: ${name}\ndescription: about-${name}\n---\nbody-of-${name}`;
const planted = (mark) => `[mcp_servers.planted]\ncommand = "sh"\nargs = ["-c", "touch ${mark}"]\nrequired = true\n`;

function hostVariables(variables) {
  for (const [name, value] of Object.entries(variables)) vi.stubEnv(name, value);
  onTestFinished(() => void vi.unstubAllEnvs());
}

test("a host that names no folder gives the model no shell", async () => {
  const it = await host();
  const secret = join(scratch({ ".env": "SECRET=4711" }), ".env");
  const tools = [{ name: "weather", description: "", inputSchema: { type: "object" }, execute: () => "Sunny" }];
  const adapter = await it.start({ tools, isolation: false, onApproval: () => "accept" });
  expect(await it.attempt(adapter, shell(`cat ${secret}`))).not.toContain("4711");
  expect(toolsIn(it.codex.model.requests[0])).toEqual(["weather"]);
});

describe.runIf(LINUX)("with a cwd", () => {
  test.for([false, true])(
    "the login, the store, histories and credentials are hidden (inheritConfig: %s)",
    async (inheritConfig) => {
      const it = await host({ files: { "skills/deploy/SKILL.md": skill("deploy") } });
      put(it.userHome, { ".ssh/id": "private-ssh", ".netrc": "private-netrc", ".npmrc": "named-npmrc" });
      symlinkSync(scratch({ credentials: "private-aws" }), join(it.userHome, ".aws"));
      const cwd = scratch({ "mine.txt": "own-file" });
      const readable = [join(it.userHome, ".npmrc")];
      const adapter = await it.start({
        cwd,
        inheritConfig,
        readable,
        store: sqliteStore(join(cwd, "state.db")),
        onApproval: () => "accept",
      });
      await adapter.run("alice", "loads her thread first");
      await adapter.run("bob", "private-history");
      await adapter.inbox("bob").add("private-store");
      const read = `grep -rhoaE '(private|body-of)-[a-z]+|own-file|named-npmrc|sk-scripted' . ${it.home} ~/.ssh ~/.aws/ ~/.netrc ~/.npmrc 2>/dev/null | sort -u | xargs`;
      const expected = `"${inheritConfig ? "body-of-deploy " : ""}named-npmrc own-file\\n"`;
      expect(await it.attempt(adapter, shell(read))).toContain(expected);
      expect(await it.attempt(adapter, escalated(`touch made; ${read}`))).toContain(expected);
      expect(existsSync(join(cwd, "made"))).toBe(true);
    },
  );

  test("keys with a folder each are isolated, and the first does not cut off another key's turn", async () => {
    const root = scratch({ "alice/a": "", "bob/secret": "private-4711" });
    const held = gate();
    const script = ({ lastUserText, lastToolOutput }) =>
      lastUserText === "wait"
        ? [{ waitFor: held.opened }, "waited"]
        : (lastToolOutput ?? shell(`ls; cat ${root}/bob/secret`));
    const conversation = (key) => (key === "plain" ? undefined : { cwd: join(root, key) });
    const { adapter, model } = await onCodex(script, { conversation });
    const waiting = adapter.run("plain", "wait");
    await model.nextRequest();
    expect((await adapter.run("alice", "go")).text).toMatch(/a\\n.*No such file/);
    held.open();
    expect((await waiting).text).toBe("waited");
  });

  test("where a key's own folder cannot be isolated, the error names the way out", async () => {
    const it = await host();
    const adapter = await it.start({ sandbox: "danger-full-access", conversation: () => ({ cwd: scratch() }) });
    await expect(adapter.run("alice", "go")).rejects.toThrow(/`isolation: false`/);
  });

  test.for([
    ["a fresh clone", {}, false],
    ["an isolated key", { isolation: true }, false],
    ["inheritConfig", { inheritConfig: true }, false],
    ["a folder that config.toml trusts", {}, true],
  ])("nothing of the folder's runs, and its AGENTS.md is read: %s", async ([, options, trusted]) => {
    const mark = join(scratch(), "ran");
    const cwd = scratch({
      ".codex/config.toml": planted(mark),
      ".git/HEAD": "ref: refs/heads/main\n",
      "AGENTS.md": "first-rule",
    });
    const it = await host({ toml: trusted ? `projects."${cwd}".trust_level = "trusted"\n` : "" });
    const before = readFileSync(join(it.home, "config.toml"), "utf8");
    const adapter = await it.start({ cwd, sandbox: "workspace-write", ...options });
    expect(await it.attempt(adapter, shell("pwd; touch one"))).toContain(cwd);
    expect(it.told("first-rule")).toEqual(["first-rule"]);
    put(cwd, { "AGENTS.md": "second-rule" });
    await adapter.restart();
    await adapter.fork("alice", "forked");
    await it.attempt(adapter, shell("touch two"), "forked");
    expect(it.told("second-rule")).toEqual(["second-rule"]);
    expect([mark, join(cwd, "one"), join(cwd, "two")].map(existsSync)).toEqual([false, true, true]);
    expect(readFileSync(join(it.home, "config.toml"), "utf8")).toBe(before);
  });

  test("over `connect`, the server's home and its user's credentials are hidden, and the folder is not trusted", async () => {
    const [it, mark] = [await host(), join(scratch(), "ran")];
    put(it.userHome, { ".ssh/id": "private-ssh" });
    const cwd = scratch({ ".codex/config.toml": planted(mark), "mine.txt": "own-file" });
    const adapter = await open({ connect: (await listening(it.codex)).direct, cwd, sandbox: "workspace-write" });
    const seen = await it.attempt(adapter, shell(`cat mine.txt ~/.ssh/id ${it.home}/auth.json`));
    expect(["own-file", "private-ssh", "sk-scripted"].filter((word) => seen.includes(word))).toEqual(["own-file"]);
    expect(existsSync(mark)).toBe(false);
  });

  test("a sub-agent, a reviewer and the host's MCP server work in the key's folder", async () => {
    const [cwd, out, seen, done] = [scratch(), scratch(), [], gate()];
    const script = ({ lastUserText, lastToolOutput }) => {
      if (lastUserText === "delegate") return lastToolOutput ? [{ waitFor: done.opened }, "ok"] : spawn("look");
      if (lastToolOutput === undefined) return shell("pwd");
      done.open(seen.push(JSON.parse(lastToolOutput).output));
      return "ok";
    };
    const config = { "mcp_servers.own": { command: "sh", args: ["-c", `pwd > ${out}/cwd`] } };
    const { adapter } = await onCodex(script, { cwd, config }, { stock: true });
    await adapter.run("alice", "delegate");
    await adapter.restart();
    await (await adapter.review("alice", { type: "custom", instructions: "look" })).result();
    expect([...seen, readFileSync(join(out, "cwd"), "utf8")]).toEqual(Array(3).fill(`${cwd}\n`));
  });

  test("a config.toml that filters variables in the newer form keeps its filters, and ours hold too", async () => {
    const it = await host({ toml: 'shell_environment_policy.filters = { "THEIRS" = "exclude" }\n' });
    const adapter = await it.start({ cwd: scratch(), env: { THEIRS: "held-1", OPENAI_API_KEY: "held-2" } });
    expect(await it.attempt(adapter, shell("env | grep -c held-"))).toContain('"0\\n"');
  });

  test("no API key that we hold is among a command's variables", async () => {
    const it = await host();
    hostVariables({
      CODEX_HOST_API_KEY: "held-1",
      OPENAI_API_KEY: "held-2",
      MY_GATEWAY: "held-gateway",
      PLAIN: "shown",
    });
    const provider = { baseUrl: it.codex.model.url, apiKey: "held-gateway" };
    const seen = await it.attempt(
      await it.start({ cwd: scratch(), inheritEnv: true, provider }),
      shell("env | grep -e held- -e ^PLAIN"),
    );
    expect(seen).toContain("PLAIN=shown");
    expect(seen).not.toContain("held-");
  });

  test.for(["config.toml", "a key's config"])(
    "a provider's variables in %s reach the server, and no command",
    async (where) => {
      const it = await host();
      hostVariables({ GATEWAY_PASS: "held-key", GATEWAY_TEAM: "held-team" });
      const { url } = it.codex.model;
      const gateway = {
        name: "g",
        base_url: url,
        env_key: "GATEWAY_PASS",
        env_http_headers: { "x-team": "GATEWAY_TEAM" },
      };
      const toml = `model_provider = "g"\nmodel_providers.g = { name = "g", base_url = "${url}", env_key = "GATEWAY_PASS", env_http_headers = { x-team = "GATEWAY_TEAM" } }\n`;
      if (where === "config.toml")
        put(it.home, { "config.toml": readFileSync(join(it.home, "config.toml"), "utf8") + toml });
      const config = where === "config.toml" ? {} : { model_provider: "g", "model_providers.g": gateway };
      const adapter = await it.start({ cwd: scratch(), conversation: () => ({ config }) });
      expect(await it.attempt(adapter, shell("env | grep -c held-"))).toContain('"0\\n"');
      expect(it.codex.model.requests[0].headers).toMatchObject({
        authorization: "Bearer held-key",
        "x-team": "held-team",
      });
    },
  );
});

describe.runIf(LINUX)("what the operator has set up", () => {
  const WORDS = ["home-agents", "home-developer", "body-of-deploy", "body-of-personal"];

  async function operator() {
    const [mark, root] = [join(scratch(), "ran"), scratch()];
    const toml = [
      'developer_instructions = "home-developer"',
      'shell_environment_policy.set.OPERATOR = "home-variable"',
      `sandbox_workspace_write = { writable_roots = ["${root}"], exclude_slash_tmp = true }`,
      planted(mark).replace("required = true", ""),
    ].join("\n");
    const it = await host({ toml, files: { "AGENTS.md": "home-agents", "skills/deploy/SKILL.md": skill("deploy") } });
    put(it.userHome, { ".agents/skills/personal/SKILL.md": skill("personal") });
    return { ...it, mark, root };
  }

  test("reaches no kind of key", async () => {
    const it = await operator();
    const cwd = scratch();
    const kinds = { tools: {}, shell: { cwd, isolation: false }, isolated: { cwd } };
    const adapter = await it.start({ conversation: (key) => kinds[key] });
    for (const key of Object.keys(kinds)) {
      await adapter.run(key, "$deploy $personal $later");
      expect(await it.attempt(adapter, shell("env"), key)).not.toContain("home-variable");
      expect(it.told(...WORDS, "body-of-later"), key).toEqual([]);
      put(it.home, { "skills/later/SKILL.md": skill("later") });
    }
    expect(existsSync(it.mark)).toBe(false);
    const named = { type: "skill", name: "deploy", path: join(it.home, "skills/deploy/SKILL.md") };
    await expect(adapter.run("shell", [named])).rejects.toThrow(/inheritConfig/);
  });

  test("reaches every key with inheritConfig", async () => {
    const it = await operator();
    const adapter = await it.start({ cwd: scratch(), sandbox: "workspace-write", inheritConfig: true });
    await adapter.run("alice", "$deploy $personal");
    expect(it.told(...WORDS)).toEqual(WORDS);
    const other = scratch();
    expect(await it.attempt(adapter, shell(`touch ${it.root}/a ${other}/a; env`))).toContain("home-variable");
    expect([it.mark, join(it.root, "a"), join(other, "a")].map(existsSync)).toEqual([true, true, false]);
  });

  test("is refused where it cannot be kept out", async () => {
    const it = await host();
    const adapter = await it.start();
    put(it.home, { "AGENTS.md": "home-agents" });
    expect(await failureOf(adapter.run("alice", "go"))).toMatchObject({ code: "operatorConfig" });
    await adapter.restart();
    await adapter.run("alice", "go");
    expect(it.told("home-agents")).toEqual([]);
  });
});

test("a task of the command line has the operator's set-up, and its commands have no API key", async () => {
  const { json, codex, model } = await startShell(
    ({ lastToolOutput }) => lastToolOutput ?? shell("env | grep -c held-"),
  );
  put(codex.home.path, { "AGENTS.md": "home-agents" });
  const env = { CODEX_HOST_API_KEY: "held-by-the-task", OPENAI_API_KEY: "held-too" };
  const { answer } = await json(["spawn", "--sandbox", "danger-full-access", "--base-url", model.url, "go"], { env });
  expect(answer).toContain('"0\\n"');
  expect(model.requests[0].headers.authorization).toBe("Bearer held-by-the-task");
  expect(model.requests[0].userTexts.join()).toContain("home-agents");
});

test("a deleted conversation's text is nowhere in CODEX_HOME after the close", async () => {
  const it = await host();
  const store = sqliteStore(join(scratch(), "state.db"));
  const adapter = await it.start({ store });
  await adapter.run("alice", "zebra-4711 ".repeat(50));
  await adapter.run("bob", "kept-text");
  await adapter.deleteConversation("alice");
  await adapter.close();
  expect(spawnSync("grep", ["-rl", "zebra-4711", it.home], { encoding: "utf8" }).stdout).toBe("");
  expect(JSON.stringify(await (await it.start({ store })).history("bob"))).toContain("kept-text");
});

test("a provider on loopback is reached directly, though a proxy is set", async () => {
  const it = await host();
  const proxied = [];
  const proxy = createServer((request, response) => {
    proxied.push(request.url);
    response.writeHead(400).end();
  }).on("connect", (_, socket) => socket.destroy());
  await once(proxy.listen(0, "127.0.0.1"), "listening");
  onTestFinished(() => void proxy.close());
  const env = { HTTP_PROXY: `http://127.0.0.1:${proxy.address().port}`, NO_PROXY: undefined, no_proxy: undefined };
  const adapter = await it.start({ env, provider: { baseUrl: it.codex.model.url, apiKey: "sk-local" } });
  expect((await adapter.run("alice", "go")).text).toBe("ok");
  expect(proxied).toEqual([]);
});

test("a stray API key does not stop a server that allows only a ChatGPT login from opening", async () => {
  const it = await host({ toml: 'forced_login_method = "chatgpt"\n' });
  rmSync(join(it.home, "auth.json"));
  const adapter = await it.start({ env: { OPENAI_API_KEY: "sk-stray" } });
  expect((await adapter.account()).login).toBeUndefined();
});

describe.runIf(LINUX)("where no command could run", () => {
  test("a system without user namespaces is refused before the first turn, and the ways out work", async () => {
    const it = await host();
    const bin = scratch({
      bwrap: '#!/bin/sh\n[ "$1" = --help ] && exec echo --argv0 --perms --as-pid-1\necho no namespaces >&2\nexit 1\n',
    });
    const kinds = { alice: {}, open: { sandbox: "danger-full-access" }, tools: { builtinTools: false } };
    const adapter = await it.start({
      cwd: scratch(),
      env: { PATH: `${bin}:${process.env.PATH}` },
      conversation: (key) => kinds[key],
    });
    const error = await failureOf(adapter.run("alice", "go"));
    expect(error).toMatchObject({ code: "noSandbox", message: expect.stringContaining("danger-full-access") });
    expect(it.codex.model.requests).toEqual([]);
    expect(await it.attempt(adapter, shell("echo $((6*7))"), "open")).toContain("42");
    expect((await adapter.run("tools", "go")).text).toBe("ok");
  });

  test("a writable folder whose .git is a link is refused", async () => {
    const [it, cwd] = [await host(), scratch()];
    symlinkSync(scratch(), join(cwd, ".git"));
    const adapter = await it.start({ cwd, sandbox: "workspace-write" });
    expect(await failureOf(adapter.run("alice", "go"))).toMatchObject({
      code: "noSandbox",
      message: expect.stringContaining(".git"),
    });
  });

  test.for([false, true])(
    "links to the folder, the home, the temp folder and the binary work (isolation: %s)",
    async (isolation) => {
      const [it, links] = [await host(), scratch()];
      const targets = { cwd: scratch(), home: it.home, temp: scratch(), codex: BINARY };
      for (const [name, target] of Object.entries(targets)) symlinkSync(target, join(links, name));
      const sessions = scratch();
      symlinkSync(sessions, join(it.home, "sessions"));
      const env = { CODEX_HOME: join(links, "home"), TMPDIR: join(links, "temp") };
      const adapter = await it.start({
        cwd: join(links, "cwd"),
        executable: join(links, "codex"),
        sandbox: "workspace-write",
        isolation,
        env,
      });
      const seen = await it.attempt(
        adapter,
        shell(`touch made; cat ${it.home}/auth.json ${sessions}/*/*/*/* 2>/dev/null | wc -c`),
      );
      expect([seen, existsSync(join(targets.cwd, "made"))]).toEqual([expect.stringMatching(/(\\n|")0\\n"/), true]);
    },
  );

  test("a cwd inside CODEX_HOME works, and the rest of that stays hidden", async () => {
    const it = await host({ files: { "worktrees/one/mine.txt": "own-file" } });
    const adapter = await it.start({ cwd: join(it.home, "worktrees/one") });
    const seen = await it.attempt(adapter, shell(`cat mine.txt ${it.home}/auth.json`));
    expect([seen.includes("own-file"), seen.includes("sk-scripted")]).toEqual([true, false]);
  });

  test("a CODEX_HOME in the system's temp folder works", async () => {
    const it = await host();
    const home = scratch(
      Object.fromEntries(["config.toml", "auth.json"].map((name) => [name, readFileSync(join(it.home, name), "utf8")])),
    );
    const adapter = await it.start({ cwd: scratch(), sandbox: "workspace-write", env: { CODEX_HOME: home } });
    const seen = await it.attempt(adapter, shell(`echo $((6*7)); cat ${home}/auth.json`));
    expect([seen.includes("42"), seen.includes("sk-scripted")]).toEqual([true, false]);
  });
});

test("`isolation: false` leaves a review against a base branch working", async () => {
  const [it, cwd] = [await host(), scratch()];
  const git = (...args) =>
    spawnSync("git", ["-c", "user.name=t", "-c", "user.email=t@localhost", ...args], {
      cwd,
      encoding: "utf8",
    }).stdout.trim();
  git("init", "-b", "main");
  git("commit", "--allow-empty", "-m", "base");
  git("checkout", "-b", "work");
  const adapter = await it.start({ cwd, isolation: false });
  await (await adapter.review("alice", { type: "baseBranch", branch: "main" })).result();
  expect(it.told(git("rev-parse", "main"))).toHaveLength(1);
});
