import { inspect } from "node:util";
import * as z from "zod";
import { AdapterError } from "./errors.js";
import { LONGEST_TIMER } from "./waiting.js";

const SECRET = new Set<PropertyKey | undefined>([
  "apiKey",
  "accessToken",
  "connect",
  "env",
  "provider",
  "config",
  "baseInstructions",
  "developerInstructions",
]);

/** For a schema that seldom runs. Zod would compile it first, which delays the first token. */
export const SELDOM = { jitless: true };

/** A time in milliseconds that a timer can count. */
export const duration = z.number().min(0).max(LONGEST_TIMER);

/** Checks any value. The error names the option and, unless it may be secret, what was given. */
export function check<Schema extends z.ZodType>(schema: Schema, value: unknown, what: string): z.output<Schema> {
  const parsed = schema.safeParse(value, SELDOM);
  if (parsed.success) return parsed.data;
  const faults = parsed.error.issues.map(({ path, message }) => {
    const given = path.reduce((parent, step) => Object(parent)[step], value);
    const shown =
      SECRET.has(path[0]) || Object(given) === given ? "" : ` (got ${inspect(given, { maxStringLength: 140 })})`;
    return `${path.length > 0 ? ` \`${path.map(String).join(".")}\`` : ""}: ${message}${shown}`;
  });
  throw new AdapterError("InvalidArgument", `invalid ${what}${faults.join(";")}`);
}

/** Checks a conversation's key. */
export function checkKey(key: string): string {
  if (typeof key === "string" && key !== "") return key;
  throw new AdapterError("InvalidArgument", `a key must be a non-empty string, not ${inspect(key)}`);
}

/** Whether a value has objects or arrays more than `levels` deep. It looks no further than that. */
export function isDeeperThan(value: unknown, levels: number): boolean {
  if (typeof value !== "object" || value === null) return levels < 0;
  return levels <= 0 || Object.values(value).some((member) => isDeeperThan(member, levels - 1));
}
