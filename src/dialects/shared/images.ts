import { readFileSync, statSync } from "node:fs";

const MAX_BYTES = 20 * 2 ** 20;

/** How each kind of image begins, in hexadecimal. */
const SIGNATURES = { png: /^89504e47/, jpeg: /^ffd8ff/, gif: /^47494638/, webp: /^52494646.{8}57454250/ };

/** A local image as a data: URL, which is how a thread's file keeps it. */
export function readImage(path: string): string {
  const file = statSync(path);
  if (!file.isFile() || file.size > MAX_BYTES) throw new Error(`${path} is not a file of at most ${MAX_BYTES} bytes`);
  const data = readFileSync(path);
  const [kind] = Object.entries(SIGNATURES).find(([, start]) => start.test(data.toString("hex", 0, 12))) ?? [];
  if (!kind) throw new Error(`${path} is not a PNG, JPEG, GIF or WebP`);
  return `data:image/${kind};base64,${data.toString("base64")}`;
}
