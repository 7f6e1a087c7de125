import { HAS_AGENTS } from "../agents/installed.js";
import { CHROMIUM } from "./chromium.js";

/** Vitest's global set-up: after the results, it says which tests were not run, and how to run them. */
export function teardown() {
  const { CODEX_HOST_TEST_POSTGRES: postgres, CODEX_HOST_TEST_TEMPORAL: temporal } = process.env;
  const leftOut = (what, how) => console.log(`Left out: ${what}. To include them${how}`);
  if (process.env.npm_lifecycle_event !== "test:long") {
    leftOut(
      "the long tests (the command line, samples, several hosts, workspaces, integrations, other agents)",
      ": npm run test:long",
    );
    if (!postgres) leftOut("the tests that need PostgreSQL", ": .ci/with-servers npm test");
    return;
  }
  if (!HAS_AGENTS) leftOut("the tests on other vendors' agents", ", install socat and run: npm run install:agents");
  if (!CHROMIUM) leftOut("the tests that need a browser", ", put chromium on PATH");
  if (!postgres || !temporal)
    leftOut("the tests that need PostgreSQL or Temporal", ": .ci/with-servers npm run test:long");
}
