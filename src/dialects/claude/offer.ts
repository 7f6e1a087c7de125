// What the agent has, and what it lacks.

import type { AdapterError } from "../../errors.js";
import type { ThreadSettings } from "../contract/settings.js";
import { unsupported } from "../dialect.js";

/** The built-in tools that a key with a folder gets. */
export const BUILT_INS = ["Bash", "Read", "Edit", "Write"];

/** A key's built-in tools. An isolated one has only the shell, as the file tools run outside the sandbox. */
export function builtInsOf({ builtinTools, isolation }: ThreadSettings): string[] {
  return !builtinTools ? [] : isolation ? ["Bash"] : BUILT_INS;
}

/** The tool with which the model gives an answer that has a schema. */
export const ANSWER_TOOL = "StructuredOutput";

/** The error for something that Claude's agent does not offer. */
export function lacks(what: string): AdapterError {
  return unsupported(`${what}. Leave that out, or use a codex server`, "claude");
}
