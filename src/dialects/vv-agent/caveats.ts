// What a vv-agent server does with a thread is up to the Python host behind it, which the handshake does not name.
// The stock command's host is known by its arguments. What another passes over shows only in what it does.

import { resolve } from "node:path";
import type { Progress } from "../../conversations/events.js";
import { AdapterError } from "../../errors.js";
import type { ServerOptions, ThreadSettings } from "../contract/settings.js";

type Warning = Progress & { type: "warning" };

const OWN_HOST = "Run a server with an AppServerHost of your own";

/** Why the stock command cannot take a handler. */
export const NEVER_ASKS = "never calls `onApproval` or `onUserInput`: its agent runs commands and writes files unasked";
const ONE_FOLDER = `ignores a key's \`cwd\`: all keys work in the folder "workspace" under the adapter's`;
const ONE_AGENT = "has one agent, and ignores `agentKey`";

const ASKS_AGAIN: Warning = {
  type: "warning",
  code: "settingIgnored",
  message:
    'this vv-agent server keeps "acceptForSession" for one turn only, and asks again. Remember the decision in `onApproval`',
};

/** Whether these are the arguments of the stock command. */
export function isStock(args: readonly string[] = []): boolean {
  return args.includes("app-server") && args.some((arg) => /^--settings(=|$)/.test(arg));
}

/** The error for a setting that the stock command would pass over. */
export function stockIgnores(what: string): AdapterError {
  return new AdapterError("Unsupported", `the stock vv-agent command ${what}. ${OWN_HOST}, or leave that out`);
}

/** The warnings about what one child passes over. Each is logged once, and given to the turns that it concerns. */
export class Caveats {
  readonly #options: ServerOptions;
  readonly #isStock: boolean;
  readonly #logged = new Set<Warning>();
  /** By thread, the warning for its next turn. */
  readonly #due = new Map<string, Warning>();
  /** By thread and tool, the turn in which it was first accepted for the session. */
  readonly #accepted = new Map<string, string | undefined>();

  constructor(options: ServerOptions) {
    this.#options = options;
    this.#isStock = isStock(options.args);
  }

  /** Refuses a thread whose settings the stock command would pass over. */
  check({ cwd = ".", agentKey = "default" }: Pick<ThreadSettings, "cwd" | "agentKey">): void {
    if (!this.#isStock) return;
    if (resolve(cwd) !== resolve(this.#options.cwd ?? ".")) throw stockIgnores(ONE_FOLDER);
    if (agentKey !== "default") throw stockIgnores(ONE_AGENT);
  }

  /** Gives a thread's next turn a warning. */
  warnNextTurn(threadId: string, warning: Warning): void {
    this.#due.set(threadId, warning);
  }

  turnStarted(threadId: string): Warning[] {
    const due = this.#due.get(threadId);
    this.#due.delete(threadId);
    return this.#log(due ? [due] : []);
  }

  acceptedForSession({ threadId, turnId, toolName }: Approval): void {
    const name = `${threadId} ${toolName}`;
    // Our answer can overtake the notice of its own request.
    if (!this.#accepted.has(name)) this.#accepted.set(name, turnId);
  }

  approvalRequested({ threadId, turnId, toolName }: Approval): Warning[] {
    const acceptedIn = this.#accepted.get(`${threadId} ${toolName}`) ?? turnId;
    return this.#log(acceptedIn === turnId ? [] : [ASKS_AGAIN]);
  }

  #log(warnings: Warning[]): Warning[] {
    for (const warning of warnings) {
      if (!this.#logged.has(warning)) this.#options.warn(warning.message);
      this.#logged.add(warning);
    }
    return warnings.map((warning) => ({ ...warning }));
  }
}

type Approval = { threadId?: string; turnId?: string; toolName?: string };
