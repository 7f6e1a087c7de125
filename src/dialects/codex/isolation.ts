// What an isolated key needs beside its permission profile: the server itself must not act on the key's files.

import type { ReviewTarget } from "../../conversations/input.js";

/** The server takes an approval as leave to run outside the sandbox, so it may ask for none. */
export const NO_ESCALATION = {
  granular: {
    sandbox_approval: false,
    rules: false,
    skill_approval: false,
    request_permissions: false,
    mcp_elicitations: true,
  },
};

/** The server would look for a branch's merge base with its own git. The reviewer can do that inside the sandbox. */
export function withoutServerGit(target: ReviewTarget): ReviewTarget {
  if (target.type !== "baseBranch") return target;
  const instructions = `Review how this checkout differs from its merge base with the branch ${JSON.stringify(target.branch)}. Find that commit with \`git merge-base\`, read the \`git diff\` against it, and give your findings, the most serious first.`;
  return { type: "custom", instructions };
}
