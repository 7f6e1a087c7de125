import { codex } from "./codex/index.js";

/** The dialects, by the name that the `dialect` option takes. */
export const DIALECTS = { codex };
