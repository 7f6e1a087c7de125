import { defaultExclude, defineConfig } from "vitest/config";

/** What `npm run test:long` runs: other vendors' agents, Temporal, chaos, browsers and installs of the package. */
const LONG = [
  "test/{agents,package}/*.test.ts",
  "test/integrations/temporal/*.test.ts",
  "test/processes/chaos.test.ts",
  "test/docs/chat-browser.test.ts",
];

export default defineConfig({
  test: {
    globalSetup: ["scripts/build-for-tests.mjs", "test/support/left-out.ts"],
    // Most tests wait for a child process, so even two cores keep two workers busy.
    maxWorkers: "100%",
    // The timeouts only catch a hang; no test measures time.
    testTimeout: 60_000,
    hookTimeout: 120_000,
    projects: [
      {
        extends: true,
        test: { name: "stock", include: ["test/**/*.test.ts"], exclude: [...defaultExclude, ...LONG], globalSetup: [] },
      },
      { extends: true, test: { name: "long", include: LONG, globalSetup: [] } },
      {
        extends: true,
        test: {
          // Another provider's model gets its tools in another way, and compacts locally.
          name: "unknown model",
          include: ["test/tools/*.test.ts", "test/shim/*.test.ts", "test/adapter/{recovery,compaction}.test.ts"],
          env: { CODEX_HOST_TEST_MODEL: "unknown" },
          globalSetup: [],
        },
      },
    ],
  },
});
