import { readFile } from "node:fs/promises";
import { extname } from "node:path";
import { type ImagePart, overLine, type ToolAnswer } from "../conversations/input.js";
import { messageOf } from "../errors.js";

/** What the model is told when a call is launched and its result will come later. */
export const ASYNC_TOOL_ACKNOWLEDGEMENT =
  "The work has started and is running in the background. Its result will be given to you later. Do not wait for it, poll for it or start it again.";

/** Why a call failed. */
export type FailureCode =
  | "unknown_tool"
  | "invalid_arguments"
  | "denied"
  | "aborted"
  | "timeout"
  | "unanswered"
  | "tool_error"
  | "limit_exceeded";

/** What came of a call. */
export type CallResult = { ok: true; value: unknown } | { ok: false; code: FailureCode; message: string };

/** Thrown inside a call to fail it with a given code and message. */
export class CallFailure extends Error {
  readonly code: FailureCode;

  constructor(code: FailureCode, message: string) {
    super(message);
    this.code = code;
  }
}

/** A failed call. */
export function failure(code: FailureCode, message: string): CallResult {
  return { ok: false, code, message };
}

/** The result as the model will read it, with local images loaded. One that is too large becomes a failure. */
export async function toAnswer(result: CallResult, limits: OutputLimits): Promise<ToolAnswer> {
  try {
    const { output, images } = splitImages(result.ok ? result.value : result.message);
    const urls = images.length > 0 ? await Promise.all(images.map(toUrl)) : [];
    const fault = tooLarge(output, urls, limits);
    if (fault) return { success: false, output: fault };
    return urls.length > 0 ? { success: result.ok, output, images: urls } : { success: result.ok, output };
  } catch (error) {
    return { success: false, output: `the tool ran, but its result could not be read: ${messageOf(error)}` };
  }
}

/** What bounds a tool's output. */
export type OutputLimits = Record<"maxToolOutputBytes" | "maxLineBytes", number>;

/** Says so if a tool's output is over a limit. */
export function tooLarge(
  output: string,
  images: string[],
  { maxToolOutputBytes, maxLineBytes }: OutputLimits,
): string | undefined {
  const bytes = images.reduce((sum, url) => sum + url.length, Buffer.byteLength(output));
  const fault =
    bytes > maxToolOutputBytes
      ? `the tool's output is ${bytes} bytes, over the limit of ${maxToolOutputBytes} (limits.maxToolOutputBytes)`
      : overLine("the tool's output", [output, images], bytes, maxLineBytes);
  return fault && `LimitExceeded: ${fault}`;
}

/** A tool's value as its text and its image parts. */
function splitImages(value: unknown): { output: string; images: ImagePart[] } {
  const parts: unknown[] = Array.isArray(value) ? value : [value];
  if (!parts.some(isImage)) return { output: toText(value), images: [] };
  const rest = parts.filter((part) => !isImage(part));
  return { output: rest.map(toText).join("\n"), images: parts.filter(isImage) };
}

/** What came of a call, as text. A value that cannot be read gives none. */
export function outputOf(result: CallResult): string {
  try {
    return result.ok ? splitImages(result.value).output : result.message;
  } catch {
    return "";
  }
}

/** Text as it is, and anything else as JSON. */
export function toText(value: unknown): string {
  return typeof value === "string" ? value : (toJson(value) ?? "");
}

/** JSON, in which a BigInt becomes its digits and a cycle `"[Circular]"`. */
export function toJson(value: unknown): string | undefined {
  try {
    return JSON.stringify(value);
  } catch {
    const ancestors: unknown[] = [];
    return JSON.stringify(value, function (this: unknown, _, member: unknown) {
      if (typeof member !== "object" || member === null) return typeof member === "bigint" ? String(member) : member;
      ancestors.length = ancestors.lastIndexOf(this) + 1;
      if (ancestors.includes(member)) return "[Circular]";
      ancestors.push(member);
      return member;
    });
  }
}

/** Whether a value is an image part. */
export function isImage(value: unknown): value is ImagePart {
  if (typeof value !== "object" || value === null) return false;
  const { type, url, path } = value as Record<string, unknown>;
  // The server takes only inline images from a tool, and a record that merely looks like a part stays JSON.
  const isPart =
    (type === "image" && typeof url === "string" && url.startsWith("data:")) ||
    (type === "localImage" && typeof path === "string");
  return isPart && Object.keys(value).length === 2;
}

async function toUrl(image: ImagePart): Promise<string> {
  if (image.type === "image") return image.url;
  const format = /^\.(png|jpe?g|gif|webp)$/.exec(extname(image.path).toLowerCase())?.[1];
  if (!format) throw new Error(`${image.path} is not a PNG, JPEG, GIF or WebP file`);
  return `data:image/${format.replace("jpg", "jpeg")};base64,${await readFile(image.path, "base64")}`;
}
