import { existsSync, readdirSync, readFileSync } from "node:fs";
import { join } from "node:path";
import { fileURLToPath } from "node:url";

/** The checkout. */
export const root = fileURLToPath(new URL("../../", import.meta.url));

/** The README and every page under docs/, as paths from the checkout. */
export function pages() {
  const docs = existsSync(join(root, "docs")) ? readdirSync(join(root, "docs"), { recursive: true }) : [];
  return ["README.md", ...docs.filter((name) => name.endsWith(".md")).map((name) => join("docs", name))];
}

const FENCE = /^ *(`{3,})(\w*)(.*)\n([\s\S]*?)^ *\1 *$/gm;

/** A page's samples, each with the number of the line that opens it. TypeScript is checked, and what is fenced with `run` runs. */
export function samplesOf(page) {
  const text = readFileSync(join(root, page), "utf8");
  return [...text.matchAll(FENCE)]
    .filter((match) => ["ts", "typescript", "js"].includes(match[2]))
    .map((match) => ({
      code: match[4],
      isTyped: match[2] !== "js",
      runs: match[3].trim() === "run",
      line: text.slice(0, match.index).split("\n").length,
    }));
}

/** A page without its code blocks. */
export function proseOf(page) {
  return readFileSync(join(root, page), "utf8").replace(FENCE, "");
}
