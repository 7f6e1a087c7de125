import { join } from "node:path";
import { verdict } from "../support/checkout.js";

/** What a reviewing model answers when it has these findings in the first line of `cart.js`. */
export function withFindings(folder, ...findings) {
  const code_location = { absolute_file_path: join(folder, "cart.js"), line_range: { start: 1, end: 1 } };
  return JSON.stringify({
    ...JSON.parse(verdict("Needs work")),
    overall_correctness: "patch is incorrect",
    findings: findings.map((finding) => ({ body: "Why", confidence_score: 1, code_location, ...finding })),
  });
}
