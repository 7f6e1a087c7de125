import { availableParallelism } from "node:os";
import { defaultExclude, defineConfig } from "vitest/config";

// `npm test` runs the project "core". `npm run test:long` runs all the others.

/** Other vendors' agents, Temporal, chaos, browsers and installs of the package. Each starts large programs. */
const SYSTEMS = [
  "test/{agents,package}/*.test.ts",
  "test/integrations/temporal/*.test.ts",
  "test/processes/chaos.test.ts",
  "test/docs/chat-browser.test.ts",
];

/** What is built on the core: the command line, the docs' samples, several hosts, git workspaces and the AI SDK. */
const PROGRAMS = ["test/{cli,docs,processes,workspace,integrations}/*.test.ts", "test/adapter/connect.test.ts"];

/** These replace a module, so each needs a worker to itself. */
const MOCKING = ["test/workspace/permissions.test.ts"];

/** The timeouts only catch a hang; no test measures time. */
const PATIENT = { testTimeout: 60_000, hookTimeout: 120_000, expect: { poll: { timeout: 30_000 } } };

/** A worker loads the library once, and keeps it for all its files. So a test must undo what it changes in its process. */
const QUICK = {
  ...PATIENT,
  isolate: false,
  unstubEnvs: true,
  setupFiles: ["test/support/environment.ts"],
  // A test often waits for its child processes.
  maxWorkers: availableParallelism() + 2,
};

const project = (name, include, exclude, more) => ({
  test: { name, include, exclude: [...defaultExclude, ...exclude], ...more },
});

export default defineConfig({
  test: {
    globalSetup: ["scripts/build-for-tests.mjs", "test/support/databases.ts", "test/support/left-out.ts"],
    projects: [
      project("core", ["test/**/*.test.ts"], [...SYSTEMS, ...PROGRAMS], QUICK),
      project("programs", PROGRAMS, [...SYSTEMS, ...MOCKING], QUICK),
      // Another provider's model gets its tools in another way, and compacts locally.
      project("unknown model", ["test/{tools,shim}/*.test.ts", "test/adapter/{recovery,compaction}.test.ts"], [], {
        ...QUICK,
        env: { CODEX_HOST_TEST_MODEL: "unknown" },
      }),
      project("systems", [...SYSTEMS, ...MOCKING], [], { ...PATIENT, maxWorkers: "100%", sequence: { groupOrder: 1 } }),
    ],
  },
});
