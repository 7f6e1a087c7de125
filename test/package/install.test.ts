import { cpSync, existsSync, mkdirSync, mkdtempSync, readFileSync, rmSync, symlinkSync, writeFileSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { pathToFileURL } from "node:url";
import { execa } from "execa";
import { transformWithOxc } from "vite";
import { afterAll, beforeAll, describe, expect, onTestFinished, test } from "vitest";
import { offlineCodex } from "../../src/testkit/offline-codex.js";
import { pages, root, samplesOf } from "../docs/pages.js";

const manifest = JSON.parse(readFileSync(join(root, "package.json"), "utf8"));
const INSTALL_MS = 600_000;

// Packing builds, so it happens in a copy: other tests are reading this checkout's dist/.
async function tarball(scratch) {
  const copy = join(scratch, "copy");
  for (const name of ["package.json", "tsconfig.json", "README.md", "LICENSE", "src", "scripts", "fixtures"]) {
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
    for (const { code } of samples) await run((await transformWithOxc(code, "sample.ts")).code);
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

      const address = process.env.CODEX_HOST_TEST_TEMPORAL;
      const codex = await offlineCodex(["From the fleet"]);
      const [connection, native] = [await Connection.connect({ address }), await NativeConnection.connect({ address })];
      const store = postgresStore(process.env.CODEX_HOST_TEST_POSTGRES);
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
    return (await execa(process.execPath, ["main.mjs"], { cwd: app, env: { ...env, PATH } })).stdout;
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

  test("importing the package loads its four core dependencies, and no other", async () => {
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
    expect([...new Set(output.trim().split(" "))].sort()).toEqual(["execa", "ndjson", "p-queue", "zod"]);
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
