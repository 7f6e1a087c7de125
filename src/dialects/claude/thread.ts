import { randomUUID } from "node:crypto";
import type { Parts } from "../../conversations/input.js";
import type { Ending } from "../../conversations/signals.js";
import { canonical } from "../../defined.js";
import { AdapterError } from "../../errors.js";
import { ignore } from "../../waiting.js";
import type { ThreadSettings } from "../contract/settings.js";
import type { Editing, Receipts, Thread, ToolResults, TurnSettings } from "../contract/thread.js";
import type { ClientParts } from "../shared/client-parts.js";
import { OUTPUT_LIMIT, offersReader } from "../shared/host-tools.js";
import { inlineFiles } from "../shared/input-files.js";
import { inlined, type OutgoingMessage, sendingBack, toContent } from "../shared/outgoing.js";
import { before } from "./archive.js";
import { BuiltIns } from "./built-ins.js";
import type { Child, Listener } from "./child.js";
import type { Confinement } from "./confinement/index.js";
import { callIn, describe, toResponse } from "./host-tools.js";
import type { Tuning } from "./launch.js";
import type { HookInput } from "./messages.js";
import { lacks } from "./offer.js";
import { policyOf, startChild } from "./start.js";
import { marksIn, type SessionFile } from "./thread-files/session-file.js";
import { ClaudeTurn } from "./turn.js";

type Loaded = { child: Child; confinement: Confinement | undefined; tuning: string };
type Running = { turn: ClaudeTurn; child: Child; builtIns: BuiltIns | undefined };

/** A thread, and the child that has it loaded. The child is replaced when it cannot run the next turn as it is. */
export class ClaudeThread implements Thread {
  readonly id: string;
  readonly model: string | undefined;
  readonly memo = undefined;
  readonly results: ToolResults;
  readonly #shared: ClientParts;
  readonly #file: SessionFile;
  readonly #settings: ThreadSettings;
  readonly #onOver: () => void;
  #loaded: Loaded | undefined;
  /** Resolves once every earlier child has ended, as two must never write to one file. */
  #childrenStopped: Promise<void> = Promise.resolve();
  #running: Running | undefined;
  #last: { id: string; ending: Ending } | undefined;
  /** Why the thread takes no more turns. */
  #over: AdapterError | undefined;

  /** `onOver` hears when the thread is no longer loaded. */
  constructor(shared: ClientParts, file: SessionFile, settings: ThreadSettings, onOver: () => void) {
    this.id = file.id;
    this.model = settings.model;
    this.#shared = shared;
    this.#file = file;
    this.#settings = settings;
    this.#onOver = onOver;
    this.results = {
      outputLimit: async () => OUTPUT_LIMIT,
      offersReader: offersReader(settings),
      carries: () => true,
      inject: async (late, receipt) => {
        await this.#stopChild();
        file.add({ mark: "input", said: { uuid: receipt, parts: [], late, receipts: [receipt] } });
      },
      handIn: async (result, receipt) => {
        const turnId = this.#join({ uuid: receipt, parts: [], late: [result], receipts: [receipt] });
        if (turnId) return turnId;
        throw new AdapterError("Server", "the turn takes no more input", { code: "turnEnded" });
      },
    };
  }

  get runningTurnId(): string | undefined {
    return this.#running?.turn.id;
  }

  /** Input is recorded once it is in our lines of the file, whatever the agent has made of it. */
  readonly receipts: Receipts = {
    recordsSilently: true,
    resolve: async (deliveries) => {
      const recorded = new Set(marksIn(await this.#file.read(), "input").flatMap(({ said }) => said.receipts));
      return deliveries.map(({ receipt }) => receipt).filter((receipt) => recorded.has(receipt));
    },
  };

  readonly editing: Editing = {
    revert: async (turnId) => {
      await this.#stopChild();
      await this.#file.write(before(await this.#file.read(), turnId));
    },
  };

  /** Has a child ready that can run a turn with these settings. */
  async load({ model, reasoningEffort, outputSchema }: Tuning = {}): Promise<Loaded> {
    const settings = this.#settings;
    const tuning = {
      model: model ?? settings.model,
      reasoningEffort: reasoningEffort ?? settings.reasoningEffort,
      outputSchema,
    };
    const spelled = canonical(tuning);
    if (this.#loaded?.tuning === spelled) return this.#loaded;
    await this.#stopChild();
    if (this.#over) throw this.#over;
    const started = await startChild(this.#shared, { file: this.#file, settings, tuning }, this.#listener);
    this.#loaded = { ...started, tuning: spelled };
    if (!this.#over) return this.#loaded;
    await this.#stopChild();
    throw this.#over;
  }

  async startTurn(
    input: Parts,
    receipt: string | undefined,
    settings: TurnSettings,
    named: (turnId: string) => void,
  ): Promise<void> {
    const { late, extra = {} } = settings;
    if (Object.keys(extra).length > 0) throw lacks("raw members in a turn's request");
    const receipts = [late?.receipt, receipt].filter((each) => each !== undefined);
    const said = { uuid: randomUUID(), parts: await this.#inline(input), late: late?.results ?? [], receipts };
    const { turn, child } = this.#begin(await this.load(settings), said);
    turn.expect(said.uuid, []);
    void child.send(toMessage(said));
    named(turn.id);
    for (const each of receipts.length > 0 ? receipts : [undefined])
      this.#shared.surroundings.receive({ type: "recorded", threadId: this.id, turnId: turn.id, receipt: each });
  }

  async compact(): Promise<void> {
    const { turn, child } = this.#begin(await this.load());
    const uuid = randomUUID();
    turn.expect(uuid, []);
    void child.send({ type: "user", uuid, message: { role: "user", content: "/compact" }, parent_tool_use_id: null });
    this.#shared.surroundings.receive({ type: "started", threadId: this.id, turnId: turn.id });
  }

  async steer(turnId: string, input: Parts, receipt: string): Promise<boolean> {
    const said = { uuid: receipt, parts: await this.#inline(input), late: [], receipts: [receipt] };
    return turnId === this.runningTurnId && this.#join(said) !== undefined;
  }

  async interrupt(turnId: string): Promise<"stopping" | "refused"> {
    const running = this.#running;
    if (running?.turn.id !== turnId || !running.turn.stop()) return "refused";
    running.child
      .ask<{ cancelled?: string[] } | undefined>({ subtype: "interrupt", cancel_queued: true })
      .then((answer) => this.#running === running && running.turn.dropped(answer?.cancelled ?? []), ignore);
    return "stopping";
  }

  async inspect(turnId: string): Promise<Ending | undefined> {
    if (turnId === this.runningTurnId) return undefined;
    return this.#last?.id === turnId ? this.#last.ending : { status: "interrupted" };
  }

  async unload(): Promise<void> {
    this.#over ??= new AdapterError("Unavailable", "the thread was unloaded", { code: "restarted" });
    this.#onOver();
    const running = this.#running;
    // With its input closed, the agent would still finish its run.
    if (running) void running.child.ask({ subtype: "interrupt", cancel_queued: true }).catch(ignore);
    await this.#stopChild();
    if (running) this.#end(running.turn, { status: "interrupted" });
  }

  async #inline(input: Parts): Promise<OutgoingMessage["parts"]> {
    const { isolation, cwd = "." } = this.#settings;
    return inlined(isolation ? await inlineFiles(input, isolation, cwd) : input, cwd);
  }

  /** Ends the child. The next use starts another. */
  #stopChild(): Promise<void> {
    const child = this.#loaded?.child;
    this.#loaded = undefined;
    if (child) this.#childrenStopped = child.stop();
    return this.#childrenStopped;
  }

  #begin({ child, confinement }: Loaded, said?: OutgoingMessage): Running {
    const { surroundings, requests } = this.#shared;
    const threadId = this.id;
    if (this.#over) throw this.#over;
    if (this.#running) throw new AdapterError("Busy", "Claude's agent has not ended the key's last turn");
    const turn: ClaudeTurn = new ClaudeTurn(threadId, {
      notice: surroundings.receive,
      called: (entry) => this.#file.add({ mark: "call", entry }),
      answered: (id, end) => void builtIns?.end(id, turn.isStopping ? undefined : end).catch(ignore),
      check: said && this.#shared.options.checksStops ? (signal) => this.#check(signal) : undefined,
      ended: (ending, lacksInput) => {
        // The next child gets that input from the file.
        if (lacksInput) void this.#stopChild();
        this.#end(turn, ending);
      },
    });
    const builtIns =
      confinement &&
      new BuiltIns({
        threadId,
        turn,
        confinement,
        surroundings,
        policy: policyOf(this.#shared, this.#settings),
        approve: (proposal, signal) => requests.approve({ threadId, turnId: turn.id }, proposal, signal),
      });
    const start = { mark: "turn" as const, id: turn.id, at: Date.now(), pid: child.pid };
    this.#file.add(start, ...(said ? [{ mark: "input" as const, said }] : []));
    this.#running = { turn, child, builtIns };
    return this.#running;
  }

  /** Adds a message to the running turn, and gives that turn's id. */
  #join(said: OutgoingMessage): string | undefined {
    const running = this.#running;
    if (!running || running.turn.isStopping) return undefined;
    this.#file.add({ mark: "input", said });
    running.turn.expect(said.uuid, said.receipts);
    void running.child.send(toMessage(said));
    return running.turn.id;
  }

  async #check(signal: AbortSignal): Promise<void> {
    const reason = await this.#shared.surroundings.beforeStop(this.id, signal);
    if (reason !== undefined && !signal.aborted) this.#join(sendingBack(reason));
  }

  #end(turn: ClaudeTurn, ending: Ending): void {
    const { surroundings } = this.#shared;
    if (this.#running?.turn !== turn) return;
    this.#running.builtIns?.close();
    this.#running = undefined;
    this.#last = { id: turn.id, ending };
    try {
      this.#file.add({ mark: "end", status: ending.status, at: Date.now() });
    } catch (err) {
      surroundings.log("error", { threadId: this.id, err }, "a turn's end could not be written");
    }
    surroundings.receive({ type: "ended", threadId: this.id, turnId: turn.id, ending });
  }

  readonly #listener: Listener = {
    message: (message) => this.#running?.turn.take(message),
    hasWork: () => this.#running !== undefined,

    request: async (request, reply, signal) => {
      if (request.subtype === "hook_callback") return reply(await this.#hook(request.input, signal));
      if (request.subtype === "can_use_tool") {
        const mayRun = request.mcp_server?.source === "sdk" || this.#running?.builtIns?.mayRun(request.tool_use_id);
        return reply(
          mayRun ? { behavior: "allow", updatedInput: request.input } : { behavior: "deny", message: "not allowed" },
        );
      }
      if (request.subtype !== "mcp_message") return reply(new Error("the host does not answer this request"));
      const { message } = request;
      if (message.method !== "tools/call") return reply(toResponse(message, describe(message, this.#settings)));
      const respond = (result: object): unknown => reply(toResponse(message, result));
      this.#shared.requests.call({ threadId: this.id, turnId: this.runningTurnId }, callIn(message), respond, signal);
    },

    died: (error) => {
      // A child that dies while it starts fails `load` instead.
      if (!this.#loaded) return;
      this.#over = error;
      this.#onOver();
      this.#shared.surroundings.log("error", { threadId: this.id, err: error }, "Claude's agent is down");
      void this.#stopChild();
      this.#running?.turn.cutOff(error);
      this.#shared.surroundings.receive({ type: "unloaded", threadId: this.id });
    },
  };

  async #hook(input: HookInput, signal: AbortSignal): Promise<object> {
    const running = this.#running;
    if (input.hook_event_name === "PreToolUse")
      return running?.builtIns?.before(input, signal) ?? new Error("no turn is running");
    await running?.builtIns?.after(input);
    return {};
  }
}

/** `client_composed` keeps the agent from reading the files, and running the commands, that the text names. */
function toMessage(said: OutgoingMessage): object {
  const message = { role: "user", content: toContent(said) };
  return { type: "user", uuid: said.uuid, message, parent_tool_use_id: null, client_composed: true };
}
