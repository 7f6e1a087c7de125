import type { LateResult, Parts } from "../../conversations/input.js";
import { AdapterError } from "../../errors.js";
import type { Params } from "./server.js";

type TurnStart = Params<"turn/start">;

const NOTE = "note from the host";
const HEADING = new RegExp(`^\\[(call .*|${NOTE}); receipt ([\\w-]+)\\]\\n`);

/** Input, as the wire has it. */
export function toInput(parts: Parts): TurnStart["input"] {
  return parts.map((part) => {
    if (typeof part === "string") return { type: "text", text: part };
    // The server knows mentions of connectors only, and would not show the model one of a file.
    const isFile = part.type === "mention" && !/^\w+:\/\//.test(part.path);
    return isFile ? { type: "text", text: `[${part.name}](${part.path})` } : part;
  });
}

/** A request with the host's own members, which may not take the place of ours. */
export function withExtra<Own extends object>(own: Own, extra: object | undefined): Own {
  if (!extra) return own;
  const clash = Object.keys(extra).find((name) => Object(own)[name] !== undefined);
  if (clash === undefined) return { ...own, ...extra };
  throw new AdapterError(
    "InvalidArgument",
    `raw.extend cannot set \`${clash}\`, which the adapter sets. Use the setting for it`,
  );
}

/** A late result as a tool's output. Such items have no id of ours, so the receipt travels in the text. */
export function toLateOutput(
  { callId, success, output, images = [], note }: LateResult,
  receipt: string,
): NonNullable<TurnStart["toolOutput"]>["output"] {
  const heading = note ? NOTE : `call ${callId} ${success ? "completed" : "failed"}`;
  const text = `[${heading}; receipt ${receipt}]\n${output}`;
  if (images.length === 0) return text;
  return [{ type: "input_text", text }, ...images.map((url) => ({ type: "input_image" as const, image_url: url }))];
}

/** Late results as a turn's context, which the model reads as tool outputs and in the order of their keys. */
export function toContext({
  results,
  receipt,
}: {
  results: LateResult[];
  receipt: string;
}): TurnStart["additionalContext"] {
  const entries = results.map((result, index) => {
    const name = result.name.toLowerCase().replaceAll("-", "_");
    const entry = {
      kind: "untrusted",
      name: /^[a-z]\w{0,63}$/.test(name) ? name : "tool",
      value: toLateOutput(result, receipt),
    };
    return [`${receipt}_${String(index).padStart(6, "0")}`, entry];
  });
  return Object.fromEntries(entries);
}

/** The receipt in a late result's text. */
export function receiptIn(text: string): string | undefined {
  return HEADING.exec(text)?.[2];
}

/** The words of a note of ours, if a late result's text is one. We write every such heading, so no tool can forge it. */
export function noteIn(text: string): string | undefined {
  const [whole = "", heading] = HEADING.exec(text) ?? [];
  return heading === NOTE ? text.slice(whole.length) : undefined;
}
