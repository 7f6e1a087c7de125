// What people type and save, read into values.

import { readFile } from "node:fs/promises";
import { messageOf } from "../errors.js";
import { type Output, usageError } from "./output.js";
import type { Flags } from "./task.js";

/** The most characters that the server takes in one message. */
export const MAX_TEXT = 2 ** 20;

const UNITS: Record<string, number> = { ms: 1, s: 1000, m: 60_000, h: 3_600_000, d: 86_400_000 };
const DURATION_PART = /(\d+(?:\.\d+)?)(ms|[smhd])/g;

const POLICIES = ["untrusted", "on-request", "never"] as const;
const APPROVERS = ["terminal", "decline", "wait"] as const;

/** A prompt or message: the argument itself, or stdin if that is `-`. */
export async function readText(argument: string, what: string, help: string, output: Output): Promise<string> {
  if (argument === "-" && process.stdin.isTTY) output.note(`type the ${what}, then Ctrl-D on a line of its own`);
  const tooLong = (): Error =>
    usageError(
      `the ${what} is over ${MAX_TEXT} characters, the most that the server takes. Put it in a file, and name that`,
      help,
    );
  const chunks: Buffer[] = [];
  let bytes = 0;
  for await (const chunk of argument === "-" ? process.stdin : []) {
    bytes += chunk.length;
    // No character takes more, with CRLF in UTF-16, and the rest allows for a BOM and a last newline.
    if (bytes > 4 * MAX_TEXT + 8) throw tooLong();
    chunks.push(chunk);
  }
  const text = argument === "-" ? decode(Buffer.concat(chunks), "stdin", help).trimEnd() : argument;
  if (text.length > MAX_TEXT) throw tooLong();
  if (text.trim() === "") throw usageError(`the ${what} is empty`, help);
  return text;
}

/** The JSON object in the file of `--output-schema`. */
export async function readSchema(path: string): Promise<Record<string, unknown>> {
  const what = `--output-schema ${path}`;
  const bytes = await readFile(path).catch((error) =>
    Promise.reject(usageError(`${what} cannot be read: ${messageOf(error)}`)),
  );
  const text = decode(bytes, what);
  const refuse = (why: string): Error => usageError(`${what} is not a JSON Schema: ${why}`);
  if (text.trim() === "") throw refuse("the file is empty");
  let schema: Record<string, unknown> | null;
  try {
    schema = JSON.parse(text);
  } catch (error) {
    // The parser either counts characters, or quotes the text around the fault.
    const fault = messageOf(error)
      .replace(/at position (\d+).*/, (_, at) => `on line ${text.slice(0, Number(at)).split("\n").length}`)
      .replace(/\s+/g, " ");
    throw refuse(`${fault}. Write plain JSON, with no comments, trailing commas, NaN, Infinity or Markdown fence`);
  }
  if (schema?.constructor !== Object) throw refuse("it does not hold an object");
  return schema;
}

/** A duration such as `1h30m`, in milliseconds. */
export function readDuration(text: string, flag = "--deadline", longest = 2 ** 31, help?: string): number {
  const ms = Array.from(text.matchAll(DURATION_PART)).reduce(
    (sum, [, count, unit = ""]) => sum + Number(count) * (UNITS[unit] ?? 0),
    0,
  );
  if (text.replace(DURATION_PART, "").trim() === "" && ms >= 1 && ms < longest) return Math.round(ms);
  const range = Number.isFinite(longest) ? "above 0 and up to 24 days" : "above 0";
  throw usageError(
    `${flag} ${JSON.stringify(text)} is not a duration ${range}. Write it as 90s, 5m, 1h30m or 7d`,
    help,
  );
}

/** The words of `--approval`: when the server asks, who answers, or both. */
export function readApproval(text: string): Pick<Flags, "approvalPolicy" | "approver"> {
  const words = new Set(text.split(",").map((word) => word.trim()));
  const approvalPolicy = POLICIES.find((word) => words.delete(word));
  const approver = APPROVERS.find((word) => words.delete(word));
  if (words.size === 0) return { approvalPolicy, approver };
  throw usageError(
    `--approval ${JSON.stringify(text)} is not understood. Give one word for when to ask (${POLICIES.join(", ")}), ` +
      `one for who answers (${APPROVERS.join(", ")}), or both, as in untrusted,wait`,
  );
}

/** The entries of `-c`. Of two with one key, the later holds. */
export function readConfig(entries: string[]): NonNullable<Flags["config"]> {
  return Object.fromEntries(
    entries.map((entry) => {
      const [, key, text] = /^\s*((?!-)[^\s=.]+(?:\.[^\s=.]+)*)\s*=(.*)$/s.exec(entry) ?? [];
      if (key === undefined || text === undefined)
        throw usageError("-c takes key=value, as in -c model_reasoning_effort=high");
      try {
        return [key, JSON.parse(text, refuseUnstorable)];
      } catch {
        if (!/^\s*(["'[{]|null\s*$)/.test(text)) return [key, text];
        throw usageError(`the value of -c ${key} must be plain text, or JSON with no null, as in ["a"] or {"a":1}`);
      }
    }),
  );
}

function refuseUnstorable(_: string, value: unknown): unknown {
  if (value === null || (typeof value === "number" && !Number.isFinite(value))) throw new RangeError();
  return value;
}

/** A flag's whole number, if it was given. */
export function readCount(text: string | undefined, flag: string, least = 1): number | undefined {
  if (text === undefined) return undefined;
  if (/^\d{1,15}$/.test(text) && Number(text) >= least) return Number(text);
  throw usageError(
    `${flag} ${JSON.stringify(text)} is not a whole number from ${least} up. Write it in digits, as in 50000`,
  );
}

/** UTF-8, or the UTF-16 that a byte order mark names, with any line endings. */
function decode(bytes: Buffer, what: string, help?: string): string {
  const encoding = { fffe: "utf-16le", feff: "utf-16be" }[bytes.toString("hex", 0, 2)] ?? "utf-8";
  const refuse = (why: string): Error => usageError(`${what} is not text: ${why}. Save it as UTF-8`, help);
  let text: string;
  try {
    text = new TextDecoder(encoding, { fatal: true }).decode(bytes);
  } catch {
    throw refuse(`it is not valid ${encoding.toUpperCase()}`);
  }
  if (text.includes("\0"))
    throw refuse("it has NUL characters, as a binary file or UTF-16 without a byte order mark does");
  return text.replace(/\r\n?/g, "\n");
}
