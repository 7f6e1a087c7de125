import type { Item } from "../index.js";
import { excerpt, type Output, printable } from "./output.js";
import { announcer, describeRequest } from "./requests.js";
import type { TaskEvent } from "./task.js";

/** The bottom of a terminal, which is redrawn in place. */
type Screen = ((text: string) => void) & { clear(): void };

const LIVE_LINES = 8;

/** Shows a task's events on stderr: live on a terminal, and otherwise as plain lines. */
export class Progress {
  /** Tells of each request for approval once. */
  readonly announce: ReturnType<typeof announcer>;
  readonly #output: Output;
  /** The task's handle, if `--json` prints its events. */
  readonly #task: string | false;
  readonly #screen: Screen | undefined;
  readonly #since = Date.now();
  readonly #requests = new Map<string, string>();
  readonly #decided = new Set<string>();
  readonly #warned = new Set<string>();
  readonly #timer: NodeJS.Timeout | undefined;
  /** What the model has said in one message since anything else happened. If nothing else does, it is the answer. */
  #text = "";
  /** The message that `#text` is from. */
  #message: { messageId?: string; phase?: string } = {};
  /** What has been printed of that message already. */
  #printed = "";
  #tokens = 0;
  /** Lines that wait while the terminal is lent out. */
  #held: string[] | undefined;

  private constructor(output: Output, handle: string, printsEvents: boolean, screen: Screen | undefined) {
    this.announce = announcer(handle, output, (text) => this.say(text));
    this.#output = output;
    this.#task = printsEvents && handle;
    this.#screen = screen;
    this.#timer = screen && setInterval(() => this.#draw(), 80).unref();
  }

  static async open(output: Output, handle: string, printsEvents = false): Promise<Progress> {
    const isLive = !output.json && process.stderr.isTTY && process.env.TERM !== "dumb";
    const screen = isLive
      ? (await import("log-update")).createLogUpdate(process.stderr, { showCursor: true })
      : undefined;
    return new Progress(output, handle, printsEvents, screen);
  }

  show(event: TaskEvent): void {
    // A decision is recorded by the command that makes it, and again by a turn that was there to get it.
    if (event.type === "decision" && this.#decided.has(event.requestId)) return;
    if (event.type === "decision") this.#decided.add(event.requestId);
    if (this.#task) this.#output.print({ task: this.#task, ...event });
    if (event.type === "withdrawn" && event.messageId === this.#message.messageId) this.#withdraw();
    if (event.type === "text") {
      if (event.messageId !== this.#message.messageId) {
        this.#keepText();
        this.#printed = "";
      }
      this.#message = event;
      this.#text += event.delta;
    } else if (event.type === "usage") this.#tokens += event.usage.inputTokens + event.usage.outputTokens;
    const line = this.#describe(event);
    if (line !== undefined) this.say(line);
  }

  /** Prints a line, after the text that came before it. */
  say(line: string): void {
    this.#keepText();
    this.#print(line);
  }

  /** Lends the terminal to `work`. */
  async aside<Value>(work: () => Promise<Value>): Promise<Value> {
    this.#keepText();
    this.#screen?.clear();
    const held: string[] = [];
    this.#held = held;
    try {
      return await work();
    } finally {
      this.#held = undefined;
      for (const line of held) this.#print(line);
    }
  }

  /** With `answered`, the last text is left for stdout. */
  close(answered: boolean): void {
    clearInterval(this.#timer);
    if (!answered || this.#message.phase === "commentary") this.#keepText();
    this.#screen?.clear();
  }

  #describe(event: TaskEvent): string | undefined {
    switch (event.type) {
      case "prompt":
      case "message":
        return `> ${excerpt(event.text, 200)}`;
      case "item":
        return describeItem(event.item);
      case "plan":
        return event.steps.map(({ step, status }) => `[${status === "completed" ? "x" : " "}] ${step}`).join("\n");
      case "retry":
        return `retrying: ${event.message}`;
      case "warning":
        return this.#warned.has(event.message)
          ? undefined
          : this.#warned.add(event.message) && `warning: ${event.message}`;
      case "check":
        return `${event.passed ? "passed" : "failed"}: ${excerpt(event.command, 200)}`;
      case "gap":
        return "(some events came too fast to be recorded)";
      case "compaction":
        return event.status === "running" ? "compacting the conversation" : undefined;
      case "approval":
        return void this.#requests.set(event.request.id, describeRequest(event.request));
      case "decision":
        return `${event.decision.startsWith("accept") ? "allowed" : "declined"}: ${this.#requests.get(event.requestId) ?? "the request"}`;
      default:
        return undefined;
    }
  }

  #keepText(): void {
    const text = this.#text.trim();
    this.#text = "";
    this.#printed ||= text;
    if (text) this.#print(text);
  }

  #withdraw(): void {
    if (this.#printed) this.#print(`withdrawn: ${excerpt(this.#printed, 200)}`);
    this.#text = "";
    this.#printed = "";
  }

  #print(line: string): void {
    if (this.#held) return void this.#held.push(line);
    this.#screen?.clear();
    this.#output.note(line);
  }

  #draw(): void {
    if (this.#held) return;
    const text = printable(this.#text.slice(-LIVE_LINES * (process.stderr.columns || 80)))
      .split("\n")
      .slice(-LIVE_LINES)
      .join("\n");
    const status = `working: ${Math.floor((Date.now() - this.#since) / 1000)}s, ${this.#tokens.toLocaleString("en")} tokens`;
    this.#screen?.(`${text && `${text}\n`}${process.env.NO_COLOR ? status : `\x1b[2m${status}\x1b[22m`}`);
  }
}

function describeItem(item: Item): string | undefined {
  if (item.status === "failed")
    return `  failed${item.type === "command" && item.exitCode ? ` with exit code ${item.exitCode}` : ""}`;
  if (item.status !== "running") return undefined;
  switch (item.type) {
    case "command":
      return `$ ${excerpt(item.command, 200)}`;
    case "fileChange":
      return item.changes.map(({ kind, path }) => `${kind} ${path}`).join("\n");
    case "tool":
      return `tool ${item.name} ${excerpt(JSON.stringify(item.arguments) ?? "", 120)}`;
    case "subAgent":
      return `sub-agent: ${item.action}`;
    case "webSearch":
      return `search ${item.query}`;
    case "other":
      return excerpt(item.raw.type, 120);
  }
}
