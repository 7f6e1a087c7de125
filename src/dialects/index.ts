import { codex } from "./codex/index.js";
import { vvAgent } from "./vv-agent/index.js";

/** The dialects, by the name that the `dialect` option takes. */
export const DIALECTS = { codex, "vv-agent": vvAgent };
