import { appendFileSync } from "node:fs";
import { resolve } from "node:path";
import { asAdapterError } from "../errors.js";
import { SECRET_NAME, SECRET_TABLE } from "../secrets.js";
import { VERSION } from "../version.js";

/** One line of a transcript, after the one that gives its format. `exit` is the child's dying unasked. */
export type TranscriptEntry = { dir: "send" | "recv"; msg: object } | { dir: "exit" };

/** The version of the format, which each adapter's first line gives as `transcript`. */
export const TRANSCRIPT_FORMAT = 1;

const MASK = "[masked]";
const SECRET_TEXT =
  /\bsk-[\w-]{16,}|(?<=\bBearer )[\w.~+/=-]{8,}|\beyJ[\w-]+\.[\w-]+\.[\w-]+|(?<=:\/\/)[^\s/@:]+:[^\s/@]+(?=@)/g;
/** Shorter values would be found in ordinary text. */
const SHORTEST_SECRET = 8;
const SECRETS_KEPT = 256;

/** The wire, as lines of JSON in a file. Each line is written at once, so that a crash leaves the whole story. */
export class Transcript {
  readonly #path: string;
  readonly #onFailure: (error: unknown) => void;
  readonly #fromEnvironment: string[];
  /** Values that were masked by their names, to mask them where they are quoted too. The newest come last. */
  readonly #seen = new Set<string>();
  #failed = false;

  constructor(path: string, env: NodeJS.ProcessEnv, onFailure: (error: unknown) => void) {
    this.#path = resolve(path);
    this.#onFailure = onFailure;
    this.#fromEnvironment = Object.entries(env).flatMap(([name, value = ""]) =>
      SECRET_NAME.test(name) && value.length >= SHORTEST_SECRET ? value : [],
    );
    try {
      this.#write(JSON.stringify({ transcript: TRANSCRIPT_FORMAT, codexHost: VERSION }));
    } catch (error) {
      throw asAdapterError(error, "InvalidArgument", "the `transcript` file cannot be written. Check its folder");
    }
  }

  /** Adds a line. After a failure the transcript stops, and the conversations go on. */
  add(entry: TranscriptEntry): void {
    if (this.#failed) return;
    try {
      this.#write(JSON.stringify({ at: Date.now(), ...(this.#mask(entry, false) as object) }));
    } catch (error) {
      this.#failed = true;
      this.#onFailure(error);
    }
  }

  #write(line: string): void {
    appendFileSync(this.#path, `${line}\n`, { mode: 0o600 });
  }

  #mask(value: unknown, secret: boolean): unknown {
    if (typeof value === "string") return secret ? this.#remember(value) : this.#scrub(value);
    if (typeof value !== "object" || value === null) return value;
    if (Array.isArray(value)) return value.map((each) => this.#mask(each, secret));
    const members = Object.entries(value).map(([name, member]) => {
      const telling = SECRET_TABLE.test(name) || (typeof member === "string" && SECRET_NAME.test(name));
      return [name, this.#mask(member, secret || telling)];
    });
    return Object.fromEntries(members);
  }

  #remember(secret: string): string {
    this.#seen.delete(secret);
    if (secret.length >= SHORTEST_SECRET) this.#seen.add(secret);
    for (const oldest of this.#seen) if (this.#seen.size <= SECRETS_KEPT || !this.#seen.delete(oldest)) break;
    return MASK;
  }

  #scrub(text: string): string {
    if (text.length < SHORTEST_SECRET) return text;
    const known = [...this.#fromEnvironment, ...this.#seen];
    return known.reduce((rest, secret) => rest.replaceAll(secret, MASK), text).replace(SECRET_TEXT, MASK);
  }
}
