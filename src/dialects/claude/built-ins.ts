// Each use of a built-in tool is held in the agent's PreToolUse hook, where all is decided: the host's `beforeTool`,
// the paths that the key may use, and any approval.

import type { ActionEnd } from "../../conversations/actions.js";
import type { Item } from "../../conversations/events.js";
import type { Decision, Proposal } from "../../conversations/requests.js";
import { defined } from "../../defined.js";
import { AdapterError, messageOf } from "../../errors.js";
import { ignore } from "../../waiting.js";
import type { Surroundings } from "../contract/client.js";
import type { ThreadSettings } from "../contract/settings.js";
import { DECISIONS, toCall } from "../shared/items.js";
import type { Confinement } from "./confinement/index.js";
import { type Stage, toItem } from "./items.js";
import type { HookInput } from "./messages.js";
import type { ClaudeTurn } from "./turn.js";

/** What the built-in tools of one turn are run under. */
export interface Rules {
  threadId: string;
  turn: ClaudeTurn;
  confinement: Confinement;
  policy: NonNullable<ThreadSettings["approvalPolicy"]>;
  surroundings: Pick<Surroundings, "admit" | "lost">;
  approve(proposal: Proposal, signal: AbortSignal): Promise<Decision>;
}

type Use = Parameters<typeof toItem>[0] & { input: Record<string, unknown> };

/** One turn's uses of the built-in tools. */
export class BuiltIns {
  readonly #rules: Rules;
  readonly #seen = new Set<string>();
  /** The uses that were admitted and have not ended. */
  readonly #open = new Map<string, { end(end: ActionEnd, status?: Item["status"]): Promise<void>; mayRun: boolean }>();

  constructor(rules: Rules) {
    this.#rules = rules;
  }

  /** The answer to PreToolUse. Whatever goes wrong, the tool does not run. */
  async before(hook: HookInput, signal: AbortSignal): Promise<object> {
    const ruling = await this.#rule(hook, signal).catch((error) => messageOf(error));
    const decision =
      typeof ruling === "string"
        ? { permissionDecision: "deny", permissionDecisionReason: ruling }
        : { permissionDecision: "allow", updatedInput: ruling };
    return { hookSpecificOutput: { hookEventName: "PreToolUse", ...decision } };
  }

  /** Takes PostToolUse or PostToolUseFailure. The agent goes on once `afterTool` has heard of it. */
  after({ tool_use_id: id, tool_response: response, error, is_interrupt }: HookInput): Promise<void> {
    const said = [response?.stdout, response?.stderr, response?.file?.content].filter(Boolean).join("\n");
    return this.end(id, is_interrupt ? undefined : { output: error ?? said, success: error === undefined });
  }

  /** Whether we have let this use run. The agent asks once more for some. */
  mayRun(id: string): boolean {
    return this.#open.get(id)?.mayRun === true;
  }

  async end(id: string, end: ActionEnd): Promise<void> {
    await this.#open.get(id)?.end(end);
  }

  /** The turn is over, and has cut off what is still open. */
  close(): void {
    for (const id of this.#open.keys()) this.end(id, undefined).catch(ignore);
  }

  /** The input with which the tool may run, or else why it may not. */
  async #rule(hook: HookInput, signal: AbortSignal): Promise<Use["input"] | string> {
    const { threadId, turn, confinement, surroundings } = this.#rules;
    const { tool_use_id: id, tool_name: name, tool_input: given } = hook;
    const cwd = hook.cwd === confinement.start ? confinement.cwd : hook.cwd;
    if (this.#seen.has(id)) {
      const error = new AdapterError("Protocol", `duplicate tool call id ${JSON.stringify(id)}`);
      surroundings.lost(error, threadId, "");
      return error.message;
    }
    this.#seen.add(id);
    const stage: Stage = { status: "running", cwd, isNew: name !== "Bash" && confinement.isNew(given.file_path) };
    const wanted = toItem({ id, name, input: given }, stage);
    const changes = wanted.type === "fileChange" ? wanted.changes : undefined;
    const admission = await surroundings.admit({ threadId, turnId: turn.id, call: toCall(wanted), changes, signal });
    if ("decline" in admission) return admission.decline;

    const changed = admission.arguments === undefined ? given : Object(admission.arguments);
    const use: Use = { id, name, input: name === "Bash" ? { ...given, command: changed.command } : changed };
    const open = {
      mayRun: false,
      end: async (end: ActionEnd, status: Item["status"] = end?.success ? "completed" : "failed") => {
        if (!this.#open.delete(id)) return;
        turn.emit({ type: "item", item: toItem(use, { ...stage, status, output: end?.output }) });
        await admission.ended?.(end);
      },
    };
    this.#open.set(id, open);
    const item = toItem(use, stage);
    if (!signal.aborted) turn.emit({ type: "item", item });
    const refusal = signal.aborted ? "the turn is being stopped" : await this.#refusalOf(item, use.input, signal);
    open.mayRun = refusal === undefined;
    if (refusal !== undefined) await open.end({ output: refusal, success: false }, "declined");
    return refusal ?? use.input;
  }

  async #refusalOf(item: Item, input: Use["input"], signal: AbortSignal): Promise<string | undefined> {
    const { confinement, policy, approve } = this.#rules;
    let proposal: Proposal | undefined;
    if (item.type === "command") {
      const leaves = confinement.isSandboxed && policy !== "never" && Boolean(input.dangerouslyDisableSandbox);
      const { command, cwd } = item;
      const reason = typeof input.description === "string" ? input.description : undefined;
      const permissions = leaves ? { sandbox: false } : undefined;
      if (leaves || policy === "untrusted")
        proposal = defined({ type: "command", command, cwd, reason, permissions, decisions: DECISIONS });
    } else {
      const verdict = confinement.files.judge(input.file_path, item.type === "fileChange");
      if (verdict === "never" || (verdict === "approval" && policy === "never"))
        return "the sandbox does not allow that for this path";
      if (item.type === "fileChange" && (verdict === "approval" || policy === "untrusted"))
        proposal = { type: "fileChange", changes: item.changes, decisions: DECISIONS };
    }
    return !proposal || (await approve(proposal, signal)) === "accept" ? undefined : "the user declined";
  }
}
