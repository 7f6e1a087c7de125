// A thread is the agent's own session file, with lines of ours among the agent's, which it passes over. The agent
// writes late and knows no turns. Our lines say where each turn begins and ends, and they hold each input and each tool
// call before it takes effect, so that `restoring.ts` can put back what a kill has kept the agent from writing.

import { appendFileSync, existsSync, mkdirSync, renameSync } from "node:fs";
import { readFile, rename, rm, writeFile } from "node:fs/promises";
import { dirname, join } from "node:path";
import type { HistoryTurn } from "../../../conversations/history.js";
import { AdapterError, asAdapterError } from "../../../errors.js";
import type { OutgoingMessage } from "../../shared/outgoing.js";
import type { ApiMessage } from "../messages.js";

/** The folder, among the agent's projects, that holds every thread whatever its `cwd`. */
export const PROJECT = "codex-host";

/** The version of our lines. */
const FORMAT = 1;

/** A line of ours. */
export type Mark = { type: "codex-host" } & MarkBody;

type MarkBody =
  | { mark: "thread"; format: number; id: string }
  | { mark: "turn"; id: string; at: number; pid: number | undefined }
  | { mark: "input"; said: OutgoingMessage }
  | { mark: "call"; entry: Entry }
  | { mark: "end"; status: HistoryTurn["status"]; at: number };

/** A line of the agent's that is part of the conversation. */
export interface Entry {
  type: "user" | "assistant" | "attachment" | "system";
  uuid: string;
  parentUuid?: string | null;
  subtype?: string;
  message?: ApiMessage;
  apiBlockIndex?: number;
  /** Inputs that were joined to this one, or that came during a run. */
  mergedSendUuids?: string[];
  attachment?: { source_uuid?: string };
  toolUseResult?: { type?: string };
}

/** The lines that make a thread. The agent's others, such as copies of its requests, are left out of all that we read. */
export type Line = Mark | Entry;

const KINDS = ["codex-host", "user", "assistant", "attachment", "system"];
const UUID = /^[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}$/;

/** One thread's file. */
export class SessionFile {
  readonly id: string;
  /** Where the agent keeps what else belongs to the thread. */
  readonly folder: string;
  readonly #path: string;
  /** The agent can neither resume a file with no message in it nor start afresh over one, so such a file lies here. */
  readonly #emptyPath: string;
  #isBegun = false;

  constructor(home: string, id: string) {
    if (!UUID.test(id)) throw missing(id);
    this.id = id;
    this.folder = join(home, "projects", PROJECT, id);
    this.#path = `${this.folder}.jsonl`;
    this.#emptyPath = `${this.folder}.empty`;
  }

  get exists(): boolean {
    return existsSync(this.#path) || existsSync(this.#emptyPath);
  }

  async read(): Promise<Line[]> {
    const text = await readFile(this.#path, "utf8")
      .catch((error) => (error.code === "ENOENT" ? readFile(this.#emptyPath, "utf8") : Promise.reject(error)))
      .catch((error) => Promise.reject(error.code === "ENOENT" ? missing(this.id) : unusable(error)));
    return parseLines(text);
  }

  /** Adds lines of ours at once, in one write. The newline before them ends any line that a kill has torn. */
  add(...marks: MarkBody[]): void {
    try {
      if (!this.#isBegun && !existsSync(this.#path)) {
        mkdirSync(dirname(this.#path), { recursive: true, mode: 0o700 });
        if (existsSync(this.#emptyPath)) renameSync(this.#emptyPath, this.#path);
        else marks.unshift(this.#header());
      }
      const lines = marks.map((mark): Mark => ({ type: "codex-host", ...mark }));
      appendFileSync(this.#path, `\n${toText(lines)}`, { mode: 0o600 });
      this.#isBegun = true;
    } catch (error) {
      throw unusable(error);
    }
  }

  /** Replaces the file, all or nothing. No child may have it loaded. */
  async write(lines: Line[]): Promise<void> {
    const own = lines.flatMap((line) =>
      line.type !== "codex-host" ? { ...line, sessionId: this.id } : line.mark === "thread" ? [] : line,
    ) as Line[];
    const [path, other] = hasMessages(own) ? [this.#path, this.#emptyPath] : [this.#emptyPath, this.#path];
    this.#isBegun = false;
    try {
      mkdirSync(dirname(path), { recursive: true, mode: 0o700 });
      await writeFile(`${this.folder}.new`, toText([this.#header(), ...own]), { mode: 0o600, flush: true });
      await rename(`${this.folder}.new`, path);
      await rm(other, { force: true });
    } catch (error) {
      throw unusable(error);
    }
  }

  async delete(): Promise<void> {
    for (const path of [this.folder, `${this.folder}.new`, this.#emptyPath, this.#path])
      await rm(path, { recursive: true, force: true }).catch((error) => Promise.reject(unusable(error)));
  }

  #header(): Mark {
    return { type: "codex-host", mark: "thread", format: FORMAT, id: this.id };
  }
}

/** The lines in a file's text. One that a kill has torn is left out. */
export function parseLines(text: string): Line[] {
  const lines = text.split("\n").flatMap((line): Line | [] => {
    if (line === "" || line.startsWith('{"type":"api-request')) return [];
    try {
      const parsed = JSON.parse(line);
      return KINDS.includes(parsed.type) ? parsed : [];
    } catch {
      return [];
    }
  });
  if (marksIn(lines, "thread").every(({ format }) => format <= FORMAT)) return lines;
  const message = "this thread was written by a newer codex-host. Upgrade codex-host";
  throw new AdapterError("Unsupported", message, { code: "unknownThreadFormat" });
}

/** Lines as a file's text. */
export function toText(lines: Line[]): string {
  return lines.map((line) => `${JSON.stringify(line)}\n`).join("");
}

/** Our lines of one kind. */
export function marksIn<Kind extends Mark["mark"]>(lines: Line[], kind: Kind): (Mark & { mark: Kind })[] {
  return lines.filter((line): line is Mark & { mark: Kind } => isMark(line, kind));
}

/** Whether a line is ours, and of this kind. */
export function isMark(line: Line, kind: Mark["mark"]): boolean {
  return line.type === "codex-host" && line.mark === kind;
}

/** Whether the agent has anything to resume. */
export function hasMessages(lines: Line[]): boolean {
  return lines.some(({ type }) => type === "user" || type === "assistant");
}

/** The ids of the messages that an entry stands for. */
export function idsOf({ uuid, mergedSendUuids = [], attachment }: Entry): string[] {
  return [...mergedSendUuids, attachment?.source_uuid ?? uuid];
}

function missing(id: string): AdapterError {
  return new AdapterError("Server", `there is no thread ${JSON.stringify(id)}`, { code: "threadMissing" });
}

function unusable(error: unknown): AdapterError {
  return asAdapterError(error, "Unavailable", "the thread's file in CLAUDE_CONFIG_DIR could not be used");
}
