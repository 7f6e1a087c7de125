import { defineConfig } from "vitest/config";

export default defineConfig({
  test: {
    include: ["test/**/*.test.ts"],
    globalSetup: ["scripts/build-for-tests.mjs", "test/support/left-out.ts"],
    // Most tests wait for a child process, so even two cores keep two workers busy.
    maxWorkers: "100%",
    // The timeouts only catch a hang; no test measures time.
    testTimeout: 60_000,
    hookTimeout: 120_000,
  },
});
