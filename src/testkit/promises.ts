import { AdapterError } from "../errors.js";
import { confinementCases } from "./promises/confinement.js";
import { conversationCases } from "./promises/conversations.js";
import { toolCases } from "./promises/tools.js";
import { type AgentUnderTest, type Feature, type PromiseCase, Trial } from "./promises/trial.js";
import { turnCases } from "./promises/turns.js";

const CASES: PromiseCase[] = [...turnCases, ...toolCases, ...conversationCases, ...confinementCases];

/** The features that the suite tries, each of which an agent either keeps or refuses by name. */
export const FEATURES: readonly Feature[] = [...new Set(CASES.flatMap(({ needs }) => needs))];

/**
 * The library's promises as test cases for any runner, on one agent's real binary with a scripted model. A case that
 * needs a feature which the agent `lacks` passes only if that feature is refused with `Unsupported`, by name.
 */
export function promiseSuite(agent: AgentUnderTest): { name: string; run(): Promise<void> }[] {
  return CASES.map(({ name, needs, run }) => {
    const lacking = needs.filter((feature) => agent.lacks?.[feature]);
    return {
      name: lacking.length > 0 ? `refuses ${lacking.join(" or ")} by name, in place of: ${name}` : name,
      async run() {
        const trial = new Trial(agent);
        try {
          if (lacking.length === 0) return await run(trial);
          const error = await run(trial).catch((thrown: unknown) => thrown);
          const isNamed = (message: string): boolean => lacking.some((each) => agent.lacks?.[each]?.test(message));
          if (!(error instanceof AdapterError && error.kind === "Unsupported" && isNamed(error.message)))
            throw new Error(`${lacking.join(" or ")} was not refused by name: ${error ?? "it ran"}`, { cause: error });
        } finally {
          await trial.close();
        }
      },
    };
  });
}
