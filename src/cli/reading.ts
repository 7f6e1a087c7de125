// What people type and save, read into values.

import { readFile } from "node:fs/promises";
import { buffer } from "node:stream/consumers";
import { messageOf } from "../errors.js";
import { type Output, usageError } from "./output.js";

const UNITS: Record<string, number> = { ms: 1, s: 1000, m: 60_000, h: 3_600_000, d: 86_400_000 };
const DURATION_PART = /(\d+(?:\.\d+)?)(ms|[smhd])/g;

/** A prompt or message: the argument itself, or stdin if that is `-`. */
export async function readText(argument: string, what: string, help: string, output: Output): Promise<string> {
  if (argument === "-" && process.stdin.isTTY) output.note(`type the ${what}, then Ctrl-D on a line of its own`);
  const text = argument === "-" ? decode(await buffer(process.stdin), "stdin", help).trimEnd() : argument;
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
  try {
    const schema = JSON.parse(text);
    if (schema?.constructor !== Object) throw new Error("it does not hold an object");
    return schema;
  } catch (error) {
    throw usageError(`${what} is not a JSON Schema: ${messageOf(error)}`);
  }
}

/** A duration such as `1h30m`, in milliseconds. */
export function readDuration(text: string): number {
  const ms = Array.from(text.matchAll(DURATION_PART)).reduce(
    (sum, [, count, unit = ""]) => sum + Number(count) * (UNITS[unit] ?? 0),
    0,
  );
  if (text.replace(DURATION_PART, "").trim() === "" && ms >= 1 && ms < 2 ** 31) return Math.round(ms);
  throw usageError(
    `--deadline ${JSON.stringify(text)} is not a duration above 0 and up to 24 days. Write it as 90s, 5m or 1h30m`,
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
