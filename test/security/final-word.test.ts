import { existsSync } from "node:fs";
import { join } from "node:path";
import { describe, expect, test } from "vitest";
import { Adapter } from "../../src/index.js";
import { open } from "../support/open.js";
import { failureOf } from "../support/outcomes.js";
import { scratch } from "../support/scratch.js";
import { shell } from "../support/steps.js";
import { escalated, host, LINUX, withSystemConfig } from "./host.js";

const RULES = { "rules/default.rules": 'prefix_rule(pattern=["touch"], decision="allow")\n' };

test("onApproval decides, though config.toml names a model as the reviewer", async () => {
  const [it, cwd, asked] = [await host({ toml: 'approvals_reviewer = "auto_review"\n' }), scratch(), []];
  const onApproval = (request) => asked.push(request.type) && "decline";
  const steps = [escalated("touch made")];
  await it.attempt(await it.start({ cwd, inheritConfig: true, onApproval }), steps);
  expect([asked, existsSync(join(cwd, "made"))]).toEqual([["command"], false]);
});

test.for([false, true])("an allow rule does not lift read-only (inheritConfig: %s)", async (inheritConfig) => {
  const [it, cwd] = [await host({ files: RULES }), scratch()];
  const adapter = await it.start({
    cwd,
    sandbox: "read-only",
    inheritConfig,
    onApproval: () => "decline",
    conversation: (key) => ({ approvalPolicy: key }),
  });
  for (const policy of ["never", "on-request", "untrusted"])
    await it.attempt(adapter, shell(`touch ${cwd}/made`), policy);
  expect(existsSync(join(cwd, "made"))).toBe(false);
});

test.runIf(LINUX)(
  'under "untrusted" an allow rule does not spare the question, and an accepted command writes in its folder',
  async () => {
    const [it, cwd, answers] = [await host({ files: RULES }), scratch(), ["decline", "accept"]];
    const adapter = await it.start({ cwd, approvalPolicy: "untrusted", onApproval: () => answers.shift() });
    for (const name of ["one", "two"]) await it.attempt(adapter, shell(`touch ${name}`));
    expect(["one", "two"].map((name) => existsSync(join(cwd, name)))).toEqual([false, true]);
  },
);

describe.runIf(LINUX)("a managed requirements.toml", () => {
  const onApproval = () => "decline";
  test.for([
    ["the sandbox", 'allowed_sandbox_modes = ["read-only"]', { sandbox: "workspace-write" }, "settingOverruled"],
    [
      "the policy",
      'allowed_approval_policies = ["never"]',
      { approvalPolicy: "untrusted", onApproval },
      "settingOverruled",
    ],
    ["the reviewer", 'allowed_approvals_reviewers = ["auto_review"]', { onApproval }, "settingOverruled"],
    [
      "the network's filter",
      "features.network_proxy = false",
      { network: { allow: ["127.0.0.1"] } },
      "settingOverruled",
    ],
    ["the hooks' endpoint", 'mcp_servers.other.identity.command = "other"', { beforeTool() {} }, "hooksRefused"],
  ])("that forbids %s is refused before a turn", async ([, requirements, options, code]) => {
    const it = await host();
    const adapter = await it.start({
      ...withSystemConfig(scratch({ "requirements.toml": requirements })),
      cwd: scratch(),
      ...options,
    });
    expect(await failureOf(adapter.run("alice", "go"))).toMatchObject({ kind: "Unsupported", code });
    expect(it.codex.model.requests).toEqual([]);
  });

  test("that is only stricter than our defaults is no obstacle", async () => {
    const it = await host();
    const requirements = 'allowed_approval_policies = ["on-request"]\nallowed_sandbox_modes = ["read-only"]';
    const adapter = await it.start({
      ...withSystemConfig(scratch({ "requirements.toml": requirements })),
      cwd: scratch(),
    });
    expect(await it.attempt(adapter, shell("echo $((6*7))"))).toContain("42");
  });
});

test("an answer in another handler's words never lets an action run", async () => {
  const [it, cwd, ran] = [await host(), scratch(), []];
  const tools = [
    {
      name: "pay",
      description: "",
      inputSchema: { type: "object" },
      needsApproval: true,
      execute: () => String(ran.push("pay")),
    },
  ];
  const answers = {};
  const adapter = await it.start({
    cwd,
    tools,
    sandbox: "workspace-write",
    beforeTool: () => answers.hook,
    onApproval: () => answers.approval,
  });
  for (const hook of [{ decision: "decline" }, { declined: true }, { arguments: {}, allow: false }, "decline"]) {
    Object.assign(answers, { hook, approval: "accept" });
    await it.attempt(adapter, [{ toolCall: "pay" }, shell("touch made")]);
  }
  for (const approval of [{ decline: "no" }, { declined: true }, false]) {
    Object.assign(answers, { hook: undefined, approval });
    await it.attempt(adapter, { toolCall: "pay" });
  }
  expect([ran, existsSync(join(cwd, "made"))]).toEqual([[], false]);
});

test("handlers and settings may be members of a class, and a command's call has its folder", async () => {
  const [it, cwd, heard] = [await host(), scratch({ "sub/file": "" }), []];
  class Settings {
    get developerInstructions() {
      return "from-a-getter";
    }
  }
  class Host {
    #heard = heard;
    env = it.codex.options.env;
    cwd = cwd;
    sandbox = "workspace-write";
    conversation() {
      return new Settings();
    }
    beforeTool(call) {
      this.#heard.push(call.cwd);
      return { decline: "no" };
    }
    onUsage() {
      this.#heard.push("usage");
    }
  }
  const step = { toolCall: "exec_command", arguments: { cmd: "touch made", login: false, workdir: join(cwd, "sub") } };
  await it.attempt(await open(new Host()), step);
  expect(existsSync(join(cwd, "sub/made"))).toBe(false);
  expect(heard).toEqual(expect.arrayContaining([join(cwd, "sub"), "usage"]));
  expect(it.told("from-a-getter")).toHaveLength(1);
});

test.for([{ sandbox_mode: "read-only" }, { approval_policy: "untrusted" }])(
  "%j in `config` is refused",
  async (config) => {
    const it = await host();
    await expect(it.start({ config })).rejects.toThrow(/Use the setting/);
    await expect((await it.start({ conversation: () => ({ config }) })).run("alice", "go")).rejects.toThrow(
      /Use the setting/,
    );
  },
);

test.runIf(LINUX)("`network_access` in `config` is applied, or refused beside isolation", async () => {
  const it = await host();
  const config = { sandbox_workspace_write: { network_access: true } };
  const adapter = await it.start({
    cwd: scratch(),
    sandbox: "workspace-write",
    config,
    conversation: (key) => ({ isolation: key === "isolated" }),
  });
  const { port } = new URL(it.codex.model.url);
  expect(await it.attempt(adapter, shell(`bash -c 'echo > /dev/tcp/127.0.0.1/${port}' && echo $((6*7))`))).toContain(
    "42\\n",
  );
  await expect(adapter.run("isolated", "go")).rejects.toThrow(/network_access.*`network`/);
});

test.for([
  ["darwin", { isolation: true }],
  ["win32", { sandbox: "workspace-write" }],
])("on %s, %j is refused", async ([platform, settings]) => {
  const it = await host();
  const adapter = await it.start({ cwd: scratch(), ...settings });
  const actual = process.platform;
  Object.defineProperty(process, "platform", { value: platform });
  const error = await failureOf(adapter.run("alice", "go")).finally(() =>
    Object.defineProperty(process, "platform", { value: actual }),
  );
  expect(error).toMatchObject({ code: "noSandbox" });
});

test("`network` takes hosts only, and does not go with full access", async () => {
  for (const name of ["https://example.com", "example.com:443", "*", ""])
    await expect(Adapter.open({ network: { allow: [name] } })).rejects.toThrow(/no scheme, port or path/);
  await expect(Adapter.open({ network: { allow: [] }, sandbox: "danger-full-access" })).rejects.toThrow(
    /reaches every host/,
  );
});
