/** An image for the model: a URL (usually `data:`), or a file that the server reads. */
export type ImagePart = { type: "image"; url: string } | { type: "localImage"; path: string };

/** Anything but text that a message can have. */
export type InputPart =
  | ImagePart
  | { type: "audio"; url: string }
  | { type: "localAudio"; path: string }
  /** One of the server's skills, by the path of its SKILL.md. */
  | { type: "skill"; name: string; path: string }
  /** A file or, by a URL such as `app://…`, a connector. */
  | { type: "mention"; name: string; path: string };

/** What a host says to the model. */
export type Input = string | readonly (string | InputPart)[];

/** Input, always as a list. */
export type Parts = (string | InputPart)[];

/** What to review. */
export type ReviewTarget =
  | { type: "uncommittedChanges" }
  | { type: "baseBranch"; branch: string }
  | { type: "commit"; sha: string; title?: string }
  | { type: "custom"; instructions: string };

/** Joins several inputs into one message. Where text meets text, a newline goes between. */
export function joinInputs<Part extends InputPart>(inputs: readonly (string | Part)[][]): (string | Part)[] {
  const joined: (string | Part)[] = [];
  for (const [first, ...rest] of inputs) {
    const last = joined.at(-1);
    if (typeof last === "string" && typeof first === "string") joined[joined.length - 1] = `${last}\n${first}`;
    else if (first !== undefined) joined.push(first);
    joined.push(...rest);
  }
  return joined;
}

/** How many characters of text some input has. */
export function lengthOf(parts: Parts): number {
  return parts.reduce((sum, part) => sum + (typeof part === "string" ? part.length : 0), 0);
}

/** What the server adds around a value when it repeats it in a line of its own. */
export const LINE_MARGIN = 1024;

/** How many bytes a value takes on the wire, where a control character takes six. */
export function wireBytes(value: unknown): number {
  return Buffer.byteLength(JSON.stringify(value));
}

/** Says so if a value of about `bytes` could not be read back from the server. */
export function overLine(what: string, value: unknown, bytes: number, maxLineBytes: number): string | undefined {
  const size = 6 * bytes + LINE_MARGIN <= maxLineBytes ? 0 : wireBytes(value) + LINE_MARGIN;
  return size > maxLineBytes
    ? `${what} takes ${size} bytes as JSON, so it could not be read back within ${maxLineBytes} (limits.maxLineBytes)`
    : undefined;
}

/** What a tool gave back, as the model will read it. */
export interface ToolAnswer {
  success: boolean;
  output: string;
  /** Image URLs. */
  images?: string[];
}

/** The result of a background call, which reaches the model after the call was acknowledged. */
export interface LateResult extends ToolAnswer {
  name: string;
  callId: string;
  /** Set on a note of our own, which no call asked for. It goes the same way, so that no user's input can pass for one. */
  note?: true;
}
