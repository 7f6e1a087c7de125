import { HAS_AGENTS } from "../agents/installed.js";
import { CHROMIUM } from "./chromium.js";

/** Vitest's global set-up: after the results, it says which tests had no server, browser or agent to run on. */
export function teardown() {
  if (!HAS_AGENTS)
    console.log(
      "Left out: the tests on other vendors' agents. To include them, install socat and run: npm run install:agents",
    );
  if (!CHROMIUM) console.log("Left out: the tests that need a browser. To include them, put chromium on PATH");
  const { CODEX_HOST_TEST_POSTGRES: postgres, CODEX_HOST_TEST_TEMPORAL: temporal } = process.env;
  if (postgres && temporal) return;
  const which = postgres ? "a Temporal server" : "a PostgreSQL or a Temporal server";
  console.log(`Left out: the tests that need ${which}. To include them: .ci/with-servers npm test`);
}
