import { describe, test } from "vitest";
import { promiseSuite } from "../../src/testkit/index.js";
import { AGENTS } from "./agents.js";
import { HAS_AGENTS } from "./installed.js";

/** Each start of these takes seconds. Without CODEX_HOST_TEST_ALL_PROMISES=1, they get only the cases that match. */
const SLOW = ["gemini", "opencode", "acp"];
const QUICK = /^refuses (?!compaction|fork|rewind|export|reviews)|^a restart during a turn/;
const RUNS_ALL = process.env.CODEX_HOST_TEST_ALL_PROMISES === "1";

for (const [dialect, agent] of Object.entries(AGENTS))
  describe.runIf(dialect === "codex" || HAS_AGENTS)(`on ${dialect}`, () => {
    const isSlow = SLOW.includes(dialect);
    for (const { name, run } of promiseSuite(agent))
      test.runIf(!isSlow || RUNS_ALL || QUICK.test(name))(name, run, isSlow ? 400_000 : undefined);
  });
