import { defineConfig } from "vitest/config";

export default defineConfig({
  test: {
    include: ["test/**/*.test.ts"],
    globalSetup: "scripts/build-for-tests.mjs",
    // The timeouts only catch a hang; no test measures time.
    testTimeout: 60_000,
    hookTimeout: 120_000,
  },
});
