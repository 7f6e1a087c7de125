// The files in the AI SDK's messages. The server takes text, some images and, on some models, some audio.

import { AdapterError, type ImagePart } from "../../index.js";
import type { Message } from "./call.js";

/** Text, an image or audio. */
export type Piece = string | ImagePart | { type: "audio"; url: string };

/** A file part of a message or of a tool's result. */
export type Attachment = { type: string; mediaType?: string; data?: unknown; url?: string };

/** Which files can be sent. */
const SENDABLE = "Only Unicode text, PNG, JPEG, GIF and WebP images, and WAV, MP3, MP4, Ogg and WebM audio can be sent";

/** How each format begins, read as Latin-1. That counts for more than a declared type, which may be `image/*`. */
const SIGNATURES = Object.entries({
  "image/png": /^\x89PNG/,
  "image/jpeg": /^\xff\xd8\xff/,
  "image/gif": /^GIF8/,
  "image/webp": /^RIFF....WEBP/s,
  "audio/wav": /^RIFF....WAVE/s,
  "audio/mpeg": /^(ID3|\xff[\xe2\xe3\xf2\xf3\xfa\xfb])/,
  "audio/mp4": /^....ftyp/s,
  "audio/ogg": /^OggS/,
  "audio/webm": /^.E\xdf\xa3/s,
});
const TEXT = /^(text($|\/)|application\/([\w.-]+\+)?(json|xml|yaml)\b)/;

/** A file as the server takes it, or nothing if it takes no such file. */
export function pieceOf({ mediaType = "", data, url }: Attachment): Piece | undefined {
  if (url?.startsWith("data:image/")) return { type: "image", url };
  const bytes =
    typeof data === "string" ? Buffer.from(data, "base64") : data instanceof Uint8Array && Buffer.from(data);
  if (!bytes) return undefined;
  const declared = mediaType.toLowerCase();
  if (TEXT.test(declared)) return decoded(bytes);
  const [kind, head] = [declared.replace(/\/.*/s, ""), bytes.toString("latin1", 0, 12)];
  const [format] = SIGNATURES.find(([name, start]) => name.startsWith(`${kind}/`) && start.test(head)) ?? [];
  const inline = `data:${format};base64,${bytes.toString("base64")}`;
  return format && (kind === "image" ? { type: "image", url: inline } : { type: "audio", url: inline });
}

/** Refuses messages with a file that no model takes, in a tool's result too. */
export function checkFiles(messages: Message[]): void {
  for (const part of messages.flatMap(({ content }): Message["content"][number][] => content)) {
    if (part.type === "file") checkFile(part, part.filename ? `the file ${JSON.stringify(part.filename)}` : "a file");
    if (part.type !== "tool-result" || part.output.type !== "content") continue;
    for (const each of part.output.value)
      if (each.type !== "text") checkFile(each, `a file in the result of ${part.toolName}`);
  }
}

function checkFile(file: Attachment, name: string): void {
  if (pieceOf(file) !== undefined) return;
  const message = `${name} (${file.mediaType ?? file.type}) cannot reach the model. ${SENDABLE}`;
  throw new AdapterError("InvalidArgument", message);
}

/** UTF-8, or UTF-16 with a byte order mark. Any other encoding would be a guess. */
function decoded(bytes: Buffer): string | undefined {
  const encoding = { fffe: "utf-16le", feff: "utf-16be" }[bytes.toString("hex", 0, 2)] ?? "utf-8";
  try {
    return new TextDecoder(encoding, { fatal: true }).decode(bytes);
  } catch {
    return undefined;
  }
}
