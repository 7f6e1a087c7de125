import { acp, gemini, opencode } from "./acp/index.js";
import { claude } from "./claude/index.js";
import { codex } from "./codex/index.js";
import type { DialectFront } from "./dialect.js";
import { vvAgent } from "./vv-agent/index.js";

/** The dialects, by the name that the `dialect` option takes. */
export const DIALECTS: Record<DialectName, DialectFront> = {
  codex,
  claude,
  gemini,
  opencode,
  acp,
  "vv-agent": vvAgent,
};

/** What the `dialect` option takes. */
export type DialectName = "codex" | "claude" | "gemini" | "opencode" | "acp" | "vv-agent";

/** The dialect of a conversation whose record names none, for an adapter that has `own`. Only two are that old. */
export function formerDialect(own: DialectName): DialectName {
  return own === "vv-agent" ? own : "codex";
}
