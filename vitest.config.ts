import { defineConfig } from "vitest/config";

export default defineConfig({
  // The timeouts only catch a hang; no test measures time.
  test: { include: ["test/**/*.test.ts"], testTimeout: 60_000, hookTimeout: 120_000 },
});
