import { once } from "node:events";
import { cpSync, existsSync, mkdirSync, mkdtempSync, readFileSync, rmSync, symlinkSync, writeFileSync } from "node:fs";
import { createServer } from "node:http";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { pathToFileURL } from "node:url";
import { build } from "esbuild";
import { execa } from "execa";
import { transformWithOxc } from "vite";
import { afterAll, beforeAll, describe, expect, onTestFinished, test } from "vitest";
import { offlineCodex } from "../../src/testkit/offline-codex.js";
import { pages, root, samplesOf } from "../docs/pages.js";
import { startCodex } from "../support/open.js";

const manifest = JSON.parse(readFileSync(join(root, "package.json"), "utf8"));
const INSTALL_MS = 600_000;

// Packing builds, so it happens in a copy: other tests are reading this checkout's dist/.
async function tarball(scratch) {
  const copy = join(scratch, "copy");
  for (const name of [
    "package.json",
    "tsconfig.json",
    "README.md",
    "CHANGELOG.md",
    "LICENSE",
    "docs",
    "src",
    "scripts",
    "fixtures",
  ]) {
    cpSync(join(root, name), join(copy, name), { recursive: true });
  }
  symlinkSync(join(root, "node_modules"), join(copy, "node_modules"), "junction");
  await execa("npm", ["pack"], { cwd: copy });
  return join(copy, `${manifest.name}-${manifest.version}.tgz`);
}

describe("installed from a tarball", () => installedFrom(tarball));

// This installs the last commit and all its build tools, which is slow.
describe.runIf(process.env.CI)("installed from a git URL", () => installedFrom(() => `git+${pathToFileURL(root)}`));

// This installs every optional package, which is slow too.
describe.runIf(process.env.CI)("installed from a tarball, with the optional packages", () => {
  const peers = Object.keys(manifest.peerDependencies).map((name) => `${name}@${manifest.devDependencies[name]}`);
  const { run } = install(tarball, peers);

  test("the docs' samples run", { timeout: INSTALL_MS }, async () => {
    const samples = pages()
      .flatMap(samplesOf)
      .filter(({ runs }) => runs);
    expect(samples.some(({ code }) => code.includes("codex-host/ai-sdk"))).toBe(true);
    for (const { code } of samples) {
      // A sample that is written for the reader's own login gets a scripted model in its place.
      const codex = await startCodex(() => "Done.");
      await run((await transformWithOxc(code, "sample.ts")).code, codex.options.env);
    }
  });

  test.runIf(process.env.CODEX_HOST_TEST_TEMPORAL)(
    "a Temporal worker on PostgreSQL runs a turn",
    { timeout: INSTALL_MS },
    async () => {
      const output = await run(`
      import { Client, Connection } from "@temporalio/client";
      import { NativeConnection } from "@temporalio/worker";
      import { postgresStore } from "codex-host/postgres";
      import { startWorker, temporalConversation } from "codex-host/temporal";
      import { offlineCodex } from "codex-host/testkit";

      const address = "${process.env.CODEX_HOST_TEST_TEMPORAL}";
      const codex = await offlineCodex(["From the fleet"]);
      const [connection, native] = [await Connection.connect({ address }), await NativeConnection.connect({ address })];
      const store = postgresStore("${process.env.CODEX_HOST_TEST_POSTGRES}");
      const name = "packed-" + process.pid;
      const worker = await startWorker({ connection: native, taskQueue: name, adapter: { ...codex.options, store } });
      console.log((await temporalConversation(new Client({ connection }), name, name).run("Hello")).text);
      await worker.close();
      await Promise.all([connection.close(), native.close(), codex.close()]);
    `);
      expect(output).toContain("From the fleet");
    },
  );
});

/** Installs the package in an empty folder for the tests of one `describe`. */
function install(source, others) {
  let scratch;
  let app;
  const run = async (program, env = {}) => {
    writeFileSync(join(app, "main.mjs"), program);
    // Nothing on PATH leads back to the checkout's own codex.
    const PATH = "/usr/bin:/bin";
    const options = { cwd: app, env: { HOME: scratch, ...env, PATH }, extendEnv: false };
    return (await execa(process.execPath, ["main.mjs"], options)).stdout;
  };

  beforeAll(async () => {
    scratch = mkdtempSync(join(tmpdir(), "codex-host-install-"));
    app = join(scratch, "app");
    mkdirSync(app);
    writeFileSync(join(app, "package.json"), "{}");
    await execa("npm", ["install", "--prefer-offline", "--no-audit", await source(scratch), ...others], { cwd: app });
  }, INSTALL_MS);
  afterAll(() => rmSync(scratch, { recursive: true, force: true }));
  return { run, at: (...path) => join(app, ...path) };
}

function installedFrom(source) {
  const { run, at } = install(source, [`@openai/codex@${manifest.devDependencies["@openai/codex"]}`]);

  test("every export has its code and its types", () => {
    const targets = Object.values(manifest.exports).flatMap((path) => [path, path.replace(/\.js$/, ".d.ts")]);
    expect(targets.filter((path) => !existsSync(at("node_modules", manifest.name, path)))).toEqual([]);
  });

  test("the README's example runs on the real binary, and its process ends by itself", async () => {
    const codex = await offlineCodex(
      ({ lastToolOutput }) => lastToolOutput ?? { toolCall: "weather", arguments: { city: "Oslo" } },
    );
    onTestFinished(() => codex.close());
    expect(await run(samplesOf("README.md")[0].code, codex.options.env)).toBe("Sunny in Oslo");
  });

  test("importing the package loads no other package", async () => {
    const hook = `import { writeSync } from "node:fs";
      export function resolve(name, context, next) {
        if (context.parentURL?.includes("/codex-host/dist/") && !/^(\\.|node:)/.test(name)) writeSync(1, name + " ");
        return next(name, context);
      }`;
    const output = await run(`
      import { register } from "node:module";
      register(${JSON.stringify(`data:text/javascript,${encodeURIComponent(hook)}`)});
      await import("codex-host");
    `);
    expect([...new Set(output.trim().split(" "))].sort()).toEqual([""]);
  });

  test("what is inlined has its licences and source maps, and the README's links lead somewhere", async () => {
    const inPackage = (path) => at("node_modules", manifest.name, path);
    const licences = readFileSync(inPackage("dist/LICENSES.txt"), "utf8");
    for (const name of ["execa", "ndjson", "p-queue", "zod", "ws", "quickjs-emscripten-core"])
      expect(licences).toContain(`\n${name} `);
    const links = Array.from(
      readFileSync(inPackage("README.md"), "utf8").matchAll(/\]\(([^):#]+)[)#]/g),
      ([, path]) => path,
    );
    expect([links.length > 10, links.filter((path) => !existsSync(inPackage(path)))]).toEqual([true, []]);
    const program = `import { Adapter } from "codex-host";
      await Adapter.open({ wrong: 1 }).catch((error) => console.log(error.stack));`;
    expect(await run(program, { NODE_OPTIONS: "--enable-source-maps" })).toMatch(/src\/checking\.ts:\d+/);
  });

  test("an error from any subpath is the one AdapterError, with `require` too", async () => {
    const output = await run(`
      import { createRequire } from "node:module";
      import { AdapterError } from "codex-host";
      import { postgresStore } from "codex-host/postgres";
      import { sqliteStore } from "codex-host/sqlite";
      for (const make of [postgresStore, sqliteStore])
        await (async () => make("").open())().catch((error) => console.log(error instanceof AdapterError));
      console.log(!process.features.require_module || createRequire(import.meta.url)("codex-host").AdapterError === AdapterError);
    `);
    expect(output).toBe("true\ntrue\ntrue");
  });

  test("the README's example compiles under the strictest options", async () => {
    writeFileSync(at("example.mts"), samplesOf("README.md")[0].code);
    const flags =
      "--ignoreConfig --noEmit --strict --exactOptionalPropertyTypes --noUncheckedIndexedAccess --module nodenext --target esnext --types node";
    const types = ["--typeRoots", join(root, "node_modules/@types")];
    const { stdout } = await execa(
      join(root, "node_modules/.bin/tsc"),
      [...flags.split(" "), ...types, "example.mts"],
      { cwd: at(), reject: false },
    );
    expect(stdout).toBe("");
  });

  test.for(["esm", "cjs"])(
    "a host that is bundled as %s runs tools and code mode, and SQLite or says why not",
    async (format) => {
      const codex = await offlineCodex(
        ({ lastToolOutput }) =>
          lastToolOutput ?? {
            toolCall: "exec",
            namespace: "host",
            arguments: { code: "return (await tools.twice({ n: 2 })) + (await tools.one({}))" },
          },
        { stock: true },
      );
      const elsewhere = mkdtempSync(join(tmpdir(), "codex-host-bundle-"));
      onTestFinished(() => codex.close().then(() => rmSync(elsewhere, { recursive: true })));
      const contents = `
      import { Adapter, defineTool } from "codex-host";
      import { sqliteStore } from "codex-host/sqlite";
      import { z } from "zod";
      const twice = defineTool({ name: "twice", description: "", inputSchema: z.object({ n: z.number() }), execute: ({ n }) => 2 * n });
      const one = { name: "one", description: "", inputSchema: { type: "object" }, execute: () => 1 };
      (async () => {
        const adapter = await Adapter.open({ tools: [twice, one], toolMode: "code" });
        console.log((await adapter.run("key", "go")).text);
        await adapter.close();
        await Adapter.open({ connect: { url: "unix://" + process.cwd() + "/none" } }).catch(({ code }) => console.log(code));
        await Adapter.open({ store: sqliteStore("a.sqlite") }).then((it) => it.close().then(() => "stored"), (error) => error.message).then(console.log);
      })();`;
      const outputs = [];
      for (const folder of [at(), elsewhere]) {
        const outfile = join(folder, format === "esm" ? "host.mjs" : "host.cjs");
        const { warnings } = await build({
          stdin: { contents, resolveDir: at() },
          outfile,
          format,
          bundle: true,
          platform: "node",
        });
        const env = { ...codex.options.env, PATH: `${at("node_modules/.bin")}:/usr/bin:/bin`, NODE_PATH: "" };
        outputs.push([warnings, (await execa(process.execPath, [outfile], { cwd: folder, env })).stdout]);
      }
      expect(outputs).toEqual([
        [[], expect.stringMatching(/5.*\nconnectFailed\nstored$/s)],
        [[], expect.stringMatching(/5.*\nconnectFailed\n.*@photostructure\/sqlite.*external/s)],
      ]);
    },
  );

  test("the test kit runs behind an HTTP proxy", async () => {
    const asked = [];
    const refuse = (request, answer) => asked.push(request.url) && answer.destroy();
    const proxy = createServer(refuse).on("connect", refuse);
    await once(proxy.listen(0, "127.0.0.1"), "listening");
    onTestFinished(() => void proxy.close());
    const names = ["HTTP_PROXY", "HTTPS_PROXY", "ALL_PROXY"].flatMap((name) => [name, name.toLowerCase()]);
    const env = Object.fromEntries(names.map((name) => [name, `http://127.0.0.1:${proxy.address().port}`]));
    const program = `
      import { Adapter } from "codex-host";
      import { offlineCodex } from "codex-host/testkit";
      for (const stock of [true, false]) {
        const codex = await offlineCodex(["Hello"], { stock });
        const adapter = await Adapter.open(codex.options);
        console.log((await adapter.run("key", "Hi")).text);
        await adapter.close();
        await codex.close();
      }`;
    expect([await run(program, { ...env, NO_PROXY: "", no_proxy: "" }), asked]).toEqual(["Hello\nHello", []]);
  });

  test("a missing optional package is an error with its install command", async () => {
    const output = await run(`
      import { Adapter } from "codex-host";
      import { postgresStore } from "codex-host/postgres";
      for (const options of [{ tracer: { startSpan() {} } }, { store: postgresStore("postgres://127.0.0.1:1/none") }]) {
        await Adapter.open(options).catch((error) => console.log(error.message));
      }
    `);
    expect(output).toMatch(/npm install @opentelemetry\/api.*npm install pg/s);
  });

  test("the command runs a task, and code mode finds its worker", async () => {
    const codex = await offlineCodex(["The answer"]);
    onTestFinished(() => codex.close());
    const env = { ...codex.options.env, CODEX_HOST_DATA_DIR: at("data") };
    expect((await execa(at("node_modules/.bin/codex-host"), ["spawn", "Ask"], { cwd: at(), env })).stdout).toBe(
      "The answer",
    );
    expect(await run(`${samplesOf("docs/code-mode.md")[0].code}console.log("ran")`)).toBe("ran");
  });

  test("the test kit drives the real binary and passes the conformance run", async () => {
    const output = await run(`
      import { Adapter } from "codex-host";
      import { offlineCodex, runConformance } from "codex-host/testkit";

      const codex = await offlineCodex(["Hello"]);
      const adapter = await Adapter.open(codex.options);
      console.log((await adapter.run("key", "Hi")).text);
      await adapter.close();
      await codex.close();
      console.log((await runConformance()).join(" "));
    `);
    expect(output).toMatch(/^Hello\nstart keys .* shim_rejection$/);
  });
}
