import { randomUUID } from "node:crypto";
import { resolve } from "node:path";
import type { ImagePart, LateResult, Parts } from "../../conversations/input.js";
import { AdapterError, messageOf } from "../../errors.js";
import { readImage } from "./images.js";

/** A piece of a message: text, or an image. */
interface Block {
  type: "text" | "image";
  text?: string;
  source?: { type: "base64"; media_type: string; data: string };
}

/** One message to the agent: late results, and then what the user said. Every image in it is a data: URL. */
export interface OutgoingMessage {
  uuid: string;
  parts: (string | (ImagePart & { type: "image" }))[];
  late: LateResult[];
  receipts: string[];
}

/** The message that sends the agent back to work, with the reason that `beforeStop` has given. */
export function sendingBack(reason: string): OutgoingMessage {
  const uuid = randomUUID();
  const note: LateResult = { note: true, name: "beforeStop", callId: uuid, success: true, output: reason };
  return { uuid, parts: [], late: [note], receipts: [] };
}

/** Reads an input's local images, so that the message no longer depends on their files. */
export function inlined(input: Parts, cwd: string): OutgoingMessage["parts"] {
  return input.map((part) => {
    if (typeof part === "string") return part;
    try {
      const url = "url" in part ? part.url : readImage(resolve(cwd, part.path));
      if (imageSource(url)) return { type: "image", url };
      throw new Error("it must be a PNG, JPEG, GIF or WebP, in base64");
    } catch (cause) {
      const message = `an image cannot be sent: ${messageOf(cause)}`;
      throw new AdapterError("InvalidArgument", message, { cause, code: "inputRefused" });
    }
  });
}

/** The image in a data: URL, if it is of a kind that the model takes. */
export function imageSource(url: string): Block["source"] {
  const [head, type] = /^data:(image\/(?:png|jpeg|gif|webp));base64,/i.exec(url) ?? [];
  return head && type ? { type: "base64", media_type: type.toLowerCase(), data: url.slice(head.length) } : undefined;
}

/** A message's content. */
export function toContent({ parts, late }: OutgoingMessage): Block[] {
  const pieces = [
    ...late.flatMap((result) => [lateText(result), ...(result.images ?? []).map((url) => ({ url }))]),
    ...parts,
  ];
  const blocks = pieces.flatMap((piece): Block[] => {
    // The provider refuses a block with no text.
    if (typeof piece === "string") return piece.trim() ? [{ type: "text", text: piece.toWellFormed() }] : [];
    const source = imageSource(piece.url);
    return source ? [{ type: "image", source }] : [];
  });
  return blocks.length > 0 ? blocks : [{ type: "text", text: "(an empty message)" }];
}

/** The output cannot close the tag, and so cannot pass for the user's words. */
function lateText({ note, name, callId, success, output }: LateResult): string {
  const tag = note ? "host-note" : "background-result";
  const about = note
    ? ""
    : ` tool=${JSON.stringify(name)} call=${JSON.stringify(callId)} status="${success ? "completed" : "failed"}"`;
  return `<${tag}${about}>\n${output.replace(/<(?=\/\s*(host-note|background-result))/gi, "&lt;")}\n</${tag}>`;
}
