// The agent asks before it uses one of its own tools, and all is decided then: the host's `beforeTool`, the paths that
// the key may use, and any approval. An agent with no preset is checked only where it chooses to ask.

import type { ActionEnd } from "../../conversations/actions.js";
import type { Item, Progress } from "../../conversations/events.js";
import type { Decision, Proposal } from "../../conversations/requests.js";
import { defined } from "../../defined.js";
import { AdapterError } from "../../errors.js";
import { ignore } from "../../waiting.js";
import { DECISIONS, toCall } from "../shared/items.js";
import type { Calls, Use } from "./calls.js";
import type { ToolCallUpdate } from "./generated/protocol.js";
import { outputOf, pathsOf, toItem } from "./items.js";
import type { AcpParts, Session } from "./session.js";

/** What the built-in tools of one turn are run under. */
export interface Scope {
  shared: AcpParts;
  session: Session;
  address: { threadId: string; turnId: string };
  calls: Calls;
  /** Aborts when the turn is being stopped, or is over. */
  signal: AbortSignal;
  emit(event: Progress): void;
}

/** A use that the host has heard of. */
interface Shown {
  isDeclined?: boolean;
  /** What has to follow its end. */
  after: ((end: ActionEnd) => unknown)[];
}

/** One turn's uses of the agent's own tools. */
export class BuiltIns {
  readonly #scope: Scope;
  readonly #asked = new Map<string, Use>();
  readonly #shown = new Map<Use, Shown>();
  readonly #ending: unknown[] = [];

  constructor(scope: Scope) {
    this.#scope = scope;
  }

  /**
   * opencode asks about a path outside the key's folder first, and then about the use itself. This answers the first,
   * and gives nothing for any other request. An edit reads its file between the two.
   */
  mayLeaveFolder(asked: ToolCallUpdate): boolean | undefined {
    const { confinement, cwd } = this.#scope.session;
    const { kind } = this.#scope.calls.find(asked.toolCallId)?.told ?? {};
    if (!confinement || asked.kind !== "other" || !kind || kind === "other") return undefined;
    const paths = pathsOf({ ...asked, locations: asked.locations?.slice(0, 1) }, cwd);
    const mayEdit = paths.length > 0 && paths.every((path) => confinement.files.judge(path, true) !== "never");
    return kind === "execute" || kind === "read" || mayEdit;
  }

  /** Whether a use that the agent asks about may run. */
  async allows(use: Use): Promise<boolean> {
    const { shared, session, address, calls, signal, emit } = this.#scope;
    const { surroundings, preset } = shared;
    const { confinement, cwd } = session;
    const earlier = this.#asked.get(use.id);
    // An unknown agent may ask several things about one call.
    if (use.isOver || (earlier && (earlier !== use || preset.isConfined))) {
      const error = new AdapterError("Protocol", `duplicate tool call id ${JSON.stringify(use.id)}`);
      surroundings.lost(error, address.threadId, "");
      return false;
    }
    this.#asked.set(use.id, use);
    if (preset.isConfined && !confinement) return false;
    // opencode may ask about a file before it has said which.
    if (confinement && use.told.kind === "read")
      await calls.until(() => pathsOf(use.told, cwd)[0], surroundings.bounds.graceMs);
    const item = toItem(use.told, use.id, "running", cwd);
    const paths = pathsOf(use.told, cwd);
    const changes = item.type === "fileChange" ? item.changes : undefined;
    // `afterTool` hears of one use before `beforeTool` does of the next.
    await Promise.all(this.#ending.splice(0));
    const admission = earlier ? {} : await surroundings.admit({ ...address, call: toCall(item), changes, signal });
    if ("decline" in admission) return false;
    const shown = this.#show(use);
    if (admission.ended) shown.after.push(admission.ended);
    if (admission.arguments !== undefined) {
      const message =
        "`beforeTool` changed the arguments of a built-in tool, which this agent cannot follow. It was declined";
      emit({ type: "warning", message });
    }
    const mayRun = admission.arguments === undefined && !signal.aborted && (await this.#permits(item, use, paths));
    if (!mayRun || signal.aborted) {
      shown.isDeclined = true;
      this.#end(use, { output: "declined", success: false });
      return false;
    }
    // Only opencode gives the script a command as the model wrote it, and only it runs some without asking.
    if (confinement && item.type === "command")
      shown.after.unshift(confinement.admit(Object(use.told.rawInput).command));
    return true;
  }

  /** The agent has said more of a use. */
  follow(use: Use): void {
    const { isOver, told } = use;
    // A use that was not asked about is shown once it is over, as it may yet turn out to be a host tool's.
    if (!isOver) return;
    if (!this.#asked.has(use.id)) this.#show(use);
    this.#end(use, { output: outputOf(told), success: told.status === "completed" });
  }

  /** Cuts off what is still open. It resolves once `afterTool` has heard of every use. */
  async close(): Promise<void> {
    for (const use of this.#shown.keys()) this.#end(use, undefined);
    await Promise.all(this.#ending.splice(0));
  }

  async #permits(item: Item, { told }: Use, paths: string[]): Promise<boolean> {
    const { shared, session, address, signal } = this.#scope;
    const { confinement, policy } = session;
    let isFree = policy === "never";
    if (confinement && item.type === "command") isFree = !confinement.asksForCommands;
    else if (confinement) {
      const writes = item.type === "fileChange";
      const verdicts = paths.map((path) => confinement.files.judge(path, writes));
      if (verdicts.length === 0 || verdicts.includes("never") || !(writes || told.kind === "read")) return false;
      isFree = !verdicts.includes("approval") && !(writes && policy === "untrusted");
    }
    if (isFree || policy === "never") return isFree;
    const decision: Decision = await shared.requests.approve(address, proposalOf(item), signal);
    return decision === "accept";
  }

  #show(use: Use): Shown {
    const known = this.#shown.get(use);
    if (known) return known;
    const shown = { after: [] };
    this.#shown.set(use, shown);
    this.#scope.emit({ type: "item", item: toItem(use.told, use.id, "running", this.#scope.session.cwd) });
    return shown;
  }

  #end(use: Use, end: ActionEnd): void {
    const shown = this.#shown.get(use);
    if (!shown) return;
    this.#shown.delete(use);
    const status = shown.isDeclined ? "declined" : end?.success ? "completed" : "failed";
    const item = toItem(use.told, use.id, status, this.#scope.session.cwd);
    this.#scope.emit({ type: "item", item });
    const outcome = end && { ...end, success: item.status === "completed" };
    for (const after of shown.after) this.#ending.push((async () => after(outcome))().catch(ignore));
  }
}

function proposalOf(item: Item): Proposal {
  const decisions = DECISIONS;
  if (item.type === "command") return defined({ type: "command", command: item.command, cwd: item.cwd, decisions });
  if (item.type === "fileChange") return { type: "fileChange", changes: item.changes, decisions };
  const { id: callId, name, arguments: given } = item as Item & { type: "tool" };
  return { type: "tool", callId, name, arguments: given, decisions };
}
