import type { ToolCall } from "../../conversations/events.js";
import type { ToolAnswer } from "../../conversations/input.js";
import type { Decision, Proposal } from "../../conversations/requests.js";
import type { Ask } from "../../conversations/signals.js";
import { AdapterError } from "../../errors.js";
import { dispatch, type Invocation, type Scope } from "../../tools/dispatch.js";
import { type CallResult, failure, toAnswer, toJson, tooLarge } from "../../tools/results.js";
import { Stop } from "../../tools/stop.js";
import type { ReadyTool } from "../../tools/toolbox.js";
import { type Deferred, deferred, ignore, within } from "../../waiting.js";
import type { Span } from "../feed/event-log.js";
import { decide, inquire } from "./approvals.js";
import type { RunningTurn } from "./running-turn.js";

interface HandedOver {
  span: Span | undefined;
  answer: Deferred<ToolAnswer | undefined>;
  /** Set once the call is over without the host's answer. */
  late?: true;
}

const UNATTENDED = { success: false, output: "the host does not answer calls of this tool" };

const MAY_HAVE_RUN = {
  success: false,
  output:
    "the host was restarted during this call, so it may have run, and its result is lost. It was not run again. Check before you repeat it",
};

const NO_CONTEXT = {
  success: false,
  output:
    "the host was restarted, and no longer knows on whose behalf this turn acts (its `context` was not JSON). The call was not run. Tell the user to ask again",
};

const EXCLUSIVE =
  "this call was refused because exec is running, and exec is exclusive. Make it again after exec has ended, or inside the cell";

/** One turn's open requests: tool calls on their way through dispatch, approvals, and questions. */
export class Calls {
  readonly #turn: RunningTurn;
  readonly #scope: Scope;
  readonly #open = new Map<Ask, { stop: Stop; done: Promise<void> }>();
  readonly #handedOver = new Map<string, HandedOver>();

  #inCell = false;

  constructor(turn: RunningTurn) {
    const { key, context, request, shared } = turn;
    const wrappers = request.hooks.flatMap(({ around }) => around ?? []);
    this.#turn = turn;
    this.#scope = {
      key,
      context,
      gate: turn.actions,
      emit: (event) => turn.emit(event),
      around: (invocation, work) =>
        shared.keys.runTool(
          request,
          wrappers.reduce<typeof work>((inner, around) => () => around(invocation, inner), work),
        ),
      handOver: (invocation, written) => this.#handOver(invocation, written),
      count: () => turn.countWork(false),
      run: (name, input, options) => shared.delegate(request, name, input, options),
    };
  }

  /** How many requests have no answer yet. */
  get size(): number {
    return this.#open.size;
  }

  /** Takes a request, and sees to its answer. */
  take(ask: Ask): void {
    const stop = new Stop();
    // The request is listed before any work on it begins, as that work can stop the turn.
    const open = { stop, done: Promise.resolve() };
    this.#open.set(ask, open);
    open.done = this.#answerTo(ask, stop)
      // `#answerTo` rejects only if the journal could not be written, which has failed the turn already.
      .then((result) => this.#turn.answer(ask, result), ignore)
      .then(() => void this.#open.delete(ask));
  }

  /** The host's answer to a `toolCall` event. */
  async respond(callId: string, result: { success: boolean; output: string }): Promise<void> {
    const handed = this.#handedOver.get(callId);
    // A loop that is still reading will learn of the turn's end there, and should not trip over it here.
    if (!handed || (handed.late && this.#turn.stream.consumer !== "iterating")) {
      throw new AdapterError("InvalidToolResult", `the call ${JSON.stringify(callId)} is unknown or already answered`);
    }
    if (typeof result?.success !== "boolean" || typeof result.output !== "string") {
      throw new AdapterError(
        "InvalidArgument",
        "respond takes { success: boolean, output: string }. The call is still open",
      );
    }
    const fault = tooLarge(result.output, [], this.#turn.shared.limits);
    if (fault) throw new AdapterError("LimitExceeded", `${fault}. The call is still open`);
    this.#handedOver.delete(callId);
    // The calls in line behind one that was answered too late have been refused as well, and must not start.
    if (handed.late) this.recall();
    handed.answer.resolve({ success: result.success, output: result.output });
    for (const [ask, { done }] of this.#open) if (ask.kind === "call" && ask.call.callId === callId) return done;
  }

  /** Nobody reads the turn's events, so its `toolCall`s are answered as failed. */
  leaveUnattended(): void {
    for (const { answer } of this.#handedOver.values()) answer.resolve(UNATTENDED);
    this.#handedOver.clear();
  }

  /** Takes back the `toolCall`s that the consumer has not seen yet. */
  recall(): void {
    for (const { span } of this.#handedOver.values()) this.#turn.stream.release(span, "drop");
  }

  /** Aborts the work on one request, or on all. */
  abort(ask?: Ask): void {
    if (ask) this.#open.get(ask)?.stop.abort();
    else for (const { stop } of this.#open.values()) stop.abort();
  }

  /** Waits, within the bound, for the tools that are still running. */
  async drain(): Promise<void> {
    if (this.#open.size === 0) return;
    const { log, timeouts } = this.#turn.shared;
    const { key } = this.#turn;
    const stopped = await within(Promise.all(Array.from(this.#open.values(), ({ done }) => done)), timeouts.toolStopMs);
    if (!stopped)
      log("warn", { key, calls: this.#open.size }, "tools ignored their signal, and the turn settles without them");
  }

  async #answerTo(ask: Ask, stop: Stop): Promise<unknown> {
    if (ask.kind === "approval") return ask.encode(await this.#approve(ask.proposal, stop.signal));
    if (ask.kind === "inquiry") return ask.encode(await inquire(this.#turn, ask.inquiry, stop.signal));
    const { call, inCell } = ask;
    const { parts, shared, toolbox } = this.#turn;
    const own = !toolbox.has(call.name) && shared.features.map((feature) => feature.call?.(parts, call)).find(Boolean);
    if (own) return ask.encode(await own);
    if (this.#turn.begun?.has(call.callId)) return ask.encode(MAY_HAVE_RUN);
    if (this.#turn.request.hasLostContext) return ask.encode(NO_CONTEXT);
    const result = (inCell && (await this.#refuseInCell(ask))) || (await this.#run({ call, stop, inCell }));
    const answer = await toAnswer(result, shared.limits);
    // The model sees only what the cell makes of it.
    if (inCell)
      return ask.encode(answer, result.ok && answer.success ? JSON.parse(toJson(result.value) ?? "null") : undefined);
    const { output } = await parts.forModel({ name: call.name, callId: call.callId, ...answer });
    this.#turn.count([output]);
    return ask.encode(output === answer.output ? answer : { ...answer, output });
  }

  async #approve(proposal: Proposal, signal: AbortSignal): Promise<Decision> {
    // Accepting an MCP server's tool takes nothing out of the sandbox.
    if (this.#turn.settings.thread.isolation && proposal.type !== "tool") return "decline";
    const { decision, reason } = await decide(this.#turn, proposal, signal);
    // The server's answer has no room for a reason, so that goes before it, as a message.
    if (reason && !signal.aborted) await this.#turn.tell(`Your request for approval was declined: ${reason}`);
    return decision;
  }

  /** The server's cells hide the model's call ids, so only code mode lets them call, and then not every tool. */
  async #refuseInCell({ call: { name }, checkCell }: Ask & { kind: "call" }): Promise<CallResult | undefined> {
    const { toolbox } = this.#turn;
    const allowed = Array.from(toolbox.get("exec")?.nested?.values() ?? []);
    const isAllowed = toolbox.size === 0 || allowed.some(({ declared }) => declared.name === name);
    const repeat = isAllowed ? await checkCell?.() : undefined;
    if (isAllowed && !repeat) return undefined;
    // The turn fails, as it does on a repeated id of a direct call.
    if (repeat instanceof AdapterError) this.#turn.stop(repeat);
    return failure("unknown_tool", `${name} cannot be called from a cell, and was not run. Call it directly`);
  }

  async #run(invocation: Invocation): Promise<CallResult> {
    const { shared, stream } = this.#turn;
    const tool = this.#toolFor(invocation.call);
    if (this.#inCell) return failure("tool_error", EXCLUSIVE);
    if (!tool) return failure("unknown_tool", `unknown tool ${JSON.stringify(invocation.call.name)}`);
    if (!tool.nested) {
      const unattended = !tool.definition.execute && stream.consumer === "discarding";
      return unattended ? failure("tool_error", UNATTENDED.output) : dispatch(tool, invocation, this.#scope);
    }
    this.#inCell = true;
    try {
      const [{ execFor }, sandbox] = await Promise.all([import("../../tools/code-mode/exec.js"), shared.sandbox()]);
      return await dispatch(execFor(tool, this.#scope, sandbox), invocation, this.#scope);
    } finally {
      this.#inCell = false;
    }
  }

  #toolFor({ name }: ToolCall): ReadyTool | undefined {
    const { toolbox } = this.#turn;
    if (toolbox.size > 0) return toolbox.get(name);
    // A key that declares no tools may be attached to a thread that has some; the host answers those.
    const declared = { name, description: "", inputSchema: {} };
    return { definition: declared, declared };
  }

  #handOver({ call, stop }: Invocation, written: Promise<void>): Promise<ToolAnswer | undefined> {
    const { stream } = this.#turn;
    if (stream.consumer === "discarding") return Promise.resolve(UNATTENDED);
    const handed: HandedOver = { span: undefined, answer: deferred() };
    const giveUp = (): void => {
      handed.late = true;
      handed.answer.resolve(undefined);
    };
    this.#handedOver.set(call.callId, handed);
    stop.signal.addEventListener("abort", giveUp, { once: true });
    for (const { handedOver } of this.#turn.request.hooks) handedOver?.(call);
    handed.span = stream.push({ type: "toolCall", call }, "waiting");
    written.then(
      () => stream.release(handed.span, "deliver"),
      () => {
        stream.release(handed.span, "drop");
        giveUp();
      },
    );
    return handed.answer.promise;
  }
}
