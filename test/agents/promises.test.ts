import { describe, test } from "vitest";
import { promiseSuite } from "../../src/testkit/index.js";
import { AGENTS } from "./agents.js";
import { HAS_AGENTS } from "./installed.js";

for (const [dialect, agent] of Object.entries(AGENTS))
  describe.runIf(dialect === "codex" || HAS_AGENTS)(`on ${dialect}`, () => {
    for (const { name, run } of promiseSuite(agent)) test(name, run);
  });
