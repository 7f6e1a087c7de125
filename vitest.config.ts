import { availableParallelism } from "node:os";
import { defaultExclude, defineConfig } from "vitest/config";

/** What `npm run test:long` runs: other vendors' agents, Temporal, chaos, browsers and installs of the package. */
const LONG = [
  "test/{agents,package}/*.test.ts",
  "test/integrations/temporal/*.test.ts",
  "test/processes/chaos.test.ts",
  "test/docs/chat-browser.test.ts",
];

/** These replace a module, so each needs a worker to itself. */
const MOCKING = ["test/workspace/permissions.test.ts"];

/** The timeouts only catch a hang; no test measures time. */
const TIMEOUTS = { testTimeout: 60_000, hookTimeout: 120_000 };

/** A worker loads the library once, and keeps it for all its files. So a test must undo what it changes in its process. */
const QUICK = { ...TIMEOUTS, isolate: false, unstubEnvs: true, setupFiles: ["test/support/environment.ts"] };

export default defineConfig({
  test: {
    globalSetup: ["scripts/build-for-tests.mjs", "test/support/left-out.ts"],
    // Half of a test's time goes on waiting for its child processes.
    maxWorkers: Math.min(2 * availableParallelism() + 1, 16),
    projects: [
      {
        test: {
          ...QUICK,
          name: "stock",
          include: ["test/**/*.test.ts"],
          exclude: [...defaultExclude, ...LONG, ...MOCKING],
        },
      },
      { test: { ...TIMEOUTS, name: "mocking", include: MOCKING } },
      { test: { ...TIMEOUTS, name: "long", include: LONG } },
      {
        test: {
          ...QUICK,
          // Another provider's model gets its tools in another way, and compacts locally.
          name: "unknown model",
          include: ["test/tools/*.test.ts", "test/shim/*.test.ts", "test/adapter/{recovery,compaction}.test.ts"],
          env: { CODEX_HOST_TEST_MODEL: "unknown" },
        },
      },
    ],
  },
});
