import { execSync } from "node:child_process";
import { once } from "node:events";
import { existsSync, readFileSync, rmSync, symlinkSync, writeFileSync } from "node:fs";
import { createServer } from "node:https";
import { join } from "node:path";
import { describe, expect, onTestFinished, test, vi } from "vitest";
import { memoryStore } from "../../src/index.js";
import { raw } from "../../src/protocol.js";
import { sqliteStore } from "../../src/store/sqlite/index.js";
import { onCodex, onFake, open, startCodex } from "../support/open.js";
import { failureOf } from "../support/outcomes.js";
import { scratch } from "../support/scratch.js";

const sent = ({ body }) => JSON.stringify(body.input);

test.for([
  ["memory", () => memoryStore()],
  ["SQLite", () => sqliteStore(join(scratch(), "store.db"))],
])("conversations come by prefix and page, with their descriptions, from a %s store", async ([, store]) => {
  const { adapter } = await onCodex(() => "ok", { store: store(), builtinTools: false });
  for (const key of ["ann/3", "bob/1", "ann/1", "ann/2"]) await adapter.run(key, "go");
  await adapter.describe("ann/2", { title: "Tax", data: { pinned: true } });
  await adapter.describe("ann/2", { title: "Taxes" });
  const page = await adapter.conversations({ prefix: "ann/", limit: 2 });
  expect(page).toMatchObject([{ key: "ann/1" }, { key: "ann/2", title: "Taxes", data: { pinned: true } }]);
  expect(await adapter.conversations({ prefix: "ann/", limit: 2, after: "ann/2" })).toMatchObject([{ key: "ann/3" }]);
  expect((await adapter.conversations()).slice(0, 2)).toEqual(page);

  await adapter.describe("ann/2", { data: null });
  await adapter.importConversation("copy", await adapter.exportConversation("ann/2"));
  const [copy] = await adapter.conversations({ prefix: "copy" });
  expect([copy.title, "data" in copy]).toEqual(["Taxes", false]);
  await expect(adapter.describe("ann/2", { data: "x".repeat(70_000) })).rejects.toThrow(/65536 bytes/);
});

describe("input and settings", () => {
  const SKILL = "---\nname: rhyme\ndescription: Rhymes\n---\nAlways answer in couplets.";

  test("a skill, a mention and audio reach the model, and a skill that would be passed over is refused", async () => {
    const cwd = scratch({ ".agents/skills/rhyme/SKILL.md": SKILL, "loose/SKILL.md": SKILL });
    const header = "524946462c00000057415645666d74201000000001000100401f0000803e0000020010006461746108000000";
    writeFileSync(join(cwd, "a.wav"), Buffer.from(`${header}0000000000000000`, "hex"));
    const { adapter, model } = await onCodex(() => "ok", { cwd });
    const skill = (folder) => ({ type: "skill", name: "rhyme", path: join(cwd, folder, "SKILL.md") });
    await expect(adapter.run("alpha", [skill("loose")])).rejects.toMatchObject({ code: "inputRefused" });
    await adapter.run("alpha", [
      "See",
      skill(".agents/skills/rhyme"),
      { type: "mention", name: "cart", path: "src/cart.js" },
    ]);
    expect(sent(model.requests[0])).toMatch(/src\/cart\.js.*couplets/);
    await adapter.run("alpha", [{ type: "localAudio", path: join(cwd, "a.wav") }]);
    expect(JSON.stringify(model.requests[1].body.input.findLast(({ role }) => role === "user"))).toMatch(/audio/);
  });

  test("none of them, nor a link to instructions, reads outside an isolated key's folder", async () => {
    const [cwd, outside] = [scratch({ ".agents/skills/.keep": "" }), scratch({ "rhyme/SKILL.md": SKILL })];
    const path = join(outside, "rhyme/SKILL.md");
    symlinkSync(join(outside, "rhyme"), join(cwd, ".agents/skills/rhyme"));
    symlinkSync(path, join(cwd, "AGENTS.md"));
    const { adapter, model } = await onCodex(() => "ok", { cwd, isolation: true });
    for (const part of [
      { type: "skill", name: "rhyme", path },
      { type: "localAudio", path },
    ])
      await expect(adapter.run("alpha", [part])).rejects.toThrow(/isolation/);
    await adapter.run("alpha", ["Use $rhyme", { type: "mention", name: "rhyme", path: `skill://${path}` }]);
    expect(sent(model.requests[0]).includes("couplets")).toBe(false);
  });

  test("serviceTier goes to the provider, for as long as it is set", async () => {
    const settings = { serviceTier: "priority" };
    const { adapter, model } = await onCodex(() => "ok", { conversation: () => settings });
    await adapter.run("alpha", "go");
    await adapter.restart();
    await adapter.run("alpha", "go");
    settings.serviceTier = undefined;
    await adapter.run("alpha", "go");
    expect(model.requests.map(({ body }) => body.service_tier)).toEqual(["priority", "priority", undefined]);
  });

  test.for([90, 3 * 86_400])("a usage limit that resets in %i s says when", async (seconds) => {
    const resetsAt = Math.floor(Date.now() / 1000) + seconds;
    const { adapter } = await onCodex([
      { httpError: 429, body: { error: { type: "usage_limit_reached", resets_at: resetsAt } } },
    ]);
    const error = await failureOf(adapter.run("alpha", "go"));
    expect([error.code, error.resetsAt / 60_000]).toEqual(["usageLimitExceeded", Math.floor(resetsAt / 60) + 1]);
  });
});

describe("login", () => {
  const jwt = (claims) =>
    ["{}", JSON.stringify(claims), "x"].map((part) => Buffer.from(part).toString("base64url")).join(".");
  const token = (name) =>
    jwt({
      name,
      email: "a@example.com",
      "https://api.openai.com/auth": { chatgpt_account_id: "acct", chatgpt_user_id: "user" },
    });

  /** A home with no login, whose issuer is a server of ours. That is its proxy too, so nothing leaves the machine. */
  async function loggedOut(script, options = {}) {
    const codex = await startCodex(script);
    const auth = join(codex.home.path, "auth.json");
    rmSync(auth);
    const state = { approved: false };
    const keys = scratch();
    const make = "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -days 1";
    const leaf = "-CA ca.pem -CAkey ca.key -addext subjectAltName=IP:127.0.0.1 -addext basicConstraints=CA:FALSE";
    execSync(
      `${make} -subj /CN=ca -keyout ca.key -out ca.pem && ${make} -subj /CN=issuer -keyout key -out cert ${leaf}`,
      { cwd: keys, stdio: "ignore" },
    );
    const [key, cert] = ["key", "cert"].map((name) => readFileSync(join(keys, name)));
    // The server takes a ChatGPT account only from an HTTPS address.
    const issuer = createServer({ key, cert }, (request, response) => {
      const body = {
        "/api/accounts/deviceauth/usercode": { device_auth_id: "device", user_code: "AB-12", interval: "1" },
        "/api/accounts/deviceauth/token": state.approved && {
          authorization_code: "a",
          code_challenge: "b",
          code_verifier: "c",
        },
        "/api/codex/accounts/check": {
          accounts: [
            { id: "acct", workspace_backend_origin: "NO_CONSTRAINT", account_routing_override: "NO_CONSTRAINT" },
          ],
        },
        "/oauth/token": { id_token: token("id"), access_token: token("access"), refresh_token: "refresh" },
      }[request.url];
      response.writeHead(body ? 200 : 404, { "content-type": "application/json" }).end(JSON.stringify(body || {}));
    });
    await once(issuer.listen(0, "127.0.0.1"), "listening");
    onTestFinished(() => issuer.close().closeAllConnections());
    const url = `https://127.0.0.1:${issuer.address().port}`;
    const own = {
      SSL_CERT_FILE: join(keys, "ca.pem"),
      CODEX_APP_SERVER_LOGIN_ISSUER: url,
      CODEX_REVOKE_TOKEN_URL_OVERRIDE: url,
      HTTPS_PROXY: url,
      https_proxy: url,
    };
    const adapter = await open({
      ...options,
      config: { chatgpt_base_url: url },
      env: { ...codex.options.env, ...own },
    });
    return { adapter, auth, state, url, bearer: () => codex.model.requests.at(-1).headers.authorization };
  }

  test("by API key is stored, holds for a running conversation, stays out of the transcript, and ends with logout", async () => {
    const transcript = join(scratch(), "wire");
    const { adapter, auth, bearer } = await loggedOut(() => "ok", { transcript });
    for (const apiKey of ["sk-first-0123456789", "sk-second-0123456789"]) {
      await adapter.login({ apiKey });
      await adapter.run("alpha", "go");
      expect(bearer()).toBe(`Bearer ${apiKey}`);
    }
    expect(readFileSync(auth, "utf8")).toContain("sk-second");
    await adapter.logout();
    expect([(await adapter.account()).login, existsSync(auth)]).toEqual([undefined, false]);
    await adapter.close();
    expect(readFileSync(transcript, "utf8")).not.toContain("0123456789");
  });

  test("by device code waits for the user, or for its signal", async () => {
    const { adapter, auth, state, url } = await loggedOut([]);
    const stop = new AbortController();
    await expect(adapter.login({ onDeviceCode: () => stop.abort(), signal: stop.signal })).rejects.toMatchObject({
      kind: "Interrupted",
    });
    const onDeviceCode = vi.fn(() => Object.assign(state, { approved: true }));
    await adapter.login({ onDeviceCode });
    expect(onDeviceCode).toHaveBeenCalledWith({ url: expect.stringContaining(url), code: "AB-12" });
    expect(readFileSync(auth, "utf8")).toContain("refresh");
  });

  test("by the host's own tokens outlives a restart, and is refreshed when the provider refuses it", async () => {
    const onTokenRefresh = vi.fn(() => ({ accessToken: token("new"), accountId: "acct" }));
    const script = ({ headers }) =>
      headers.authorization.endsWith(token("old")) ? { httpError: 401, headers: { "retry-after": "0" } } : "ok";
    const { adapter, bearer } = await loggedOut(script, { onTokenRefresh });
    await adapter.login({ accessToken: token("old"), accountId: "acct" });
    await adapter.restart();
    expect((await adapter.run("alpha", "go")).text).toBe("ok");
    expect([bearer(), onTokenRefresh.mock.calls[0]]).toEqual([`Bearer ${token("new")}`, [{ accountId: "acct" }]]);
  });
});

describe("raw", () => {
  test("adds members to the start of a thread and of a turn, but none that the adapter sets", async () => {
    const { adapter, model } = await onCodex(() => "ok");
    raw(adapter).extend("thread/start", ({ key }) => ({ developerInstructions: `Serve ${key}` }));
    const stop = raw(adapter).extend("turn/start", ({ context }) => context);
    await adapter.run("alpha", "go", { context: { summary: "detailed" } });
    expect([sent(model.requests[0]).includes("Serve alpha"), model.requests[0].body.reasoning.summary]).toEqual([
      true,
      "detailed",
    ]);
    await expect(adapter.run("alpha", "go", { context: { threadId: "other" } })).rejects.toThrow(
      /cannot set `threadId`/,
    );
    await expect(adapter.run("alpha", "go", { context: Promise.resolve({}) })).rejects.toThrow(/must not be async/);
    stop();
    expect((await adapter.run("alpha", "go", { context: { threadId: "other" } })).text).toBe("ok");
  });

  test("answers a request that the adapter does not know", async () => {
    const { adapter, fake } = await onFake();
    const stop = raw(adapter).handle("new/thing", ({ n }) => (n > 0 ? { n: n + 1 } : Promise.reject(new Error("no"))));
    expect(await fake.request("new/thing", { n: 1 })).toMatchObject({ result: { n: 2 } });
    expect(await fake.request("new/thing", { n: 0 })).toMatchObject({ error: { code: -32603 } });
    stop();
    expect(await fake.request("new/thing", { n: 1 })).toMatchObject({ error: { code: -32601 } });
    expect(() => raw(adapter).handle("item/tool/call", () => {})).toThrow(/answers item\/tool\/call itself/);
  });
});

test("`context` is typed once, on the Adapter", () => {
  const flags =
    "--ignoreConfig --noEmit --strict --skipLibCheck --module nodenext --target es2023 --lib esnext --types node";
  expect(execSync(`npx tsc ${flags} test/editors/types.ts || true`, { encoding: "utf8" })).toBe("");
});
