import { messageOf } from "../errors.js";

/** Ends a command with an exit code other than 0, and a hint. */
export class Failure extends Error {
  readonly next: string;
  readonly exitCode: number;
  /** More members for the JSON line. */
  readonly details: object;

  constructor(message: string, next: string, details: object = {}, exitCode = 1) {
    super(message);
    this.next = next;
    this.details = details;
    this.exitCode = exitCode;
  }
}

/** A failure that is the fault of the command line. */
export function usageError(message: string, next = "spawn --help"): Failure {
  return new Failure(message, next, {}, 2);
}

/** A failure that is due to the state of a task. */
export function refusal(
  { handle, state }: { handle: string; state: string },
  message: string,
  next = `watch ${handle}`,
): Failure {
  return new Failure(message, next, { task: handle, state });
}

/** All that a command prints. Text goes through here, so none of it can carry a control character to a terminal. */
export class Output {
  readonly json: boolean;

  constructor(json: boolean) {
    this.json = json;
    process.stdout.on("error", (error: NodeJS.ErrnoException) => {
      // Whoever read stdout has seen enough.
      if (error.code === "EPIPE") process.exit();
      const message = `error: stdout could not be written (${error.message}). A task's answer is kept, and \`wait\` prints it again\n`;
      process.stderr.write(message, () => process.exit(1));
      process.exitCode = 1;
    });
    process.stderr.on("error", () => {});
  }

  /** Prints a line on stdout: the object under `--json`, and otherwise the text. Either may be left out. */
  print(object: object | undefined, text?: string): void {
    const line = this.json ? object && printableJson(object) : text && printable(text);
    if (line !== undefined) process.stdout.write(`${line}\n`);
  }

  /** Prints lines on stdout that were made of `printable` and `printableJson` texts, with no second look at them. */
  printBytes(lines: Uint8Array): void {
    process.stdout.write(lines);
    process.stdout.write("\n");
  }

  /** Prints a text for a program to read. Unless stdout is a terminal, not a character of it is changed. */
  printExactly(text: string): void {
    process.stdout.write(process.stdout.isTTY ? printable(text) : text);
  }

  /** Ends a command that succeeded. */
  succeed(fields: object, text: string | undefined, next: string): void {
    this.print({ ...fields, next: command(next) }, text);
    this.hint(next);
  }

  /** Ends a command that failed. */
  fail(error: unknown): void {
    const { message, next, details, exitCode } =
      error instanceof Failure ? error : new Failure(messageOf(error), "doctor");
    process.exitCode = exitCode;
    this.print({ ...details, error: message, next: command(next) });
    this.note(`error: ${message}`);
    this.hint(next);
  }

  /** Says what to run next. */
  hint(next: string): void {
    this.note(`next: use \`${command(next)}\``);
  }

  /** Prints a line for people on stderr. */
  note(line: string): void {
    if (!this.json) process.stderr.write(`${printable(line)}\n`);
  }

  /** Resolves once all that was printed has been written. */
  async flush(): Promise<void> {
    await Promise.all([process.stdout, process.stderr].map((stream) => new Promise((done) => stream.write("", done))));
    // A write's error is emitted a tick after its callback.
    await new Promise(setImmediate);
  }
}

/** A hint as a whole command. */
export function command(words: string): string {
  return `codex-host ${words}`;
}

/** The text without control characters other than newline and tab, and without overrides of its direction. */
export function printable(text: string): string {
  // biome-ignore lint/suspicious/noControlCharactersInRegex: they are what it is for
  return text.replace(/\x1b\[[0-?]*[ -/]*[@-~]|[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]/g, "");
}

/** JSON in which all that `printable` would drop is escaped. */
export function printableJson(value: unknown): string {
  return JSON.stringify(value).replace(/[\x7f-\x9f\u202a-\u202e\u2066-\u2069]/g, escapeInJson);
}

/** The start of a text, on one line. */
export function excerpt(text: string, length: number): string {
  const line = text
    .slice(0, 4 * length)
    .replace(/\s+/g, " ")
    .trim();
  return line.length > length ? `${line.slice(0, length - 1).replace(/[\ud800-\udbff]$/, "")}…` : line;
}

function escapeInJson(character: string): string {
  return `\\u${character.charCodeAt(0).toString(16).padStart(4, "0")}`;
}
