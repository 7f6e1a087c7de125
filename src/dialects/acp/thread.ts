// A turn is one prompt or more. A prompt that is sent during another would cancel it, so input that comes meanwhile
// waits, and is the same turn's next prompt.
//
// A session is used again only while it is known to have all that was said. Otherwise its thread counts as missing,
// and the conversation is told again to a new one.

import { randomUUID } from "node:crypto";
import type { Parts } from "../../conversations/input.js";
import type { Ending } from "../../conversations/signals.js";
import { AdapterError } from "../../errors.js";
import { within } from "../../waiting.js";
import type { Model } from "../contract/client.js";
import type { ThreadSettings } from "../contract/settings.js";
import type { Receipts, Thread, ToolResults, TurnSettings } from "../contract/thread.js";
import { unsupported } from "../dialect.js";
import { offeredTools, offersReader, toCallResult } from "../shared/host-tools.js";
import { inlined, type OutgoingMessage, sendingBack, toContent } from "../shared/outgoing.js";
import { endingOf, errorOf } from "./faults.js";
import type { ContentBlock, PromptResponse } from "./generated/protocol.js";
import { type AcpParts, openSession, type Session } from "./session.js";
import type { ThreadFolder } from "./thread-files/folder.js";
import { AcpTurn, CANCELLED } from "./turn.js";
import { spentOn } from "./usage.js";

/** How often a cancel is sent again. An agent passes over one that comes before it has begun the prompt. */
const CANCEL_MS = 250;

type Running = { turn: AcpTurn; waiting: OutgoingMessage[]; done: Promise<void> };

/** A thread, and the child that has it loaded. */
export class AcpThread implements Thread {
  readonly id: string;
  readonly memo = undefined;
  readonly results: ToolResults;
  readonly #shared: AcpParts;
  readonly #folder: ThreadFolder;
  readonly #settings: ThreadSettings;
  readonly #session: Session;
  #running: Running | undefined;
  #last: { id: string; ending: Ending } | undefined;
  /** The agent's latest count of tokens. */
  #reported: [number, number] | undefined;
  #isUnloaded = false;

  /** Starts the thread's child. */
  static async load(shared: AcpParts, folder: ThreadFolder, settings: ThreadSettings): Promise<AcpThread> {
    let thread: AcpThread | undefined;
    // Outside a turn nothing is heard, such as the history that the agent replays as it loads a session.
    const turnOf = (sessionId?: string): AcpTurn | undefined =>
      thread && (sessionId ?? thread.#session.id) === thread.#session.id ? thread.#running?.turn : undefined;
    const session = await openSession(shared, folder, settings, {
      update: ({ sessionId, update }) => turnOf(sessionId)?.take(update),
      permission: async (request) => turnOf(request.sessionId)?.permission(request) ?? CANCELLED,
      call: async ({ name, arguments: given = {} }, signal) =>
        turnOf()?.call(String(name), given, signal) ?? toCallResult({ success: false, output: "no turn is running" }),
      died(err) {
        shared.surroundings.log("error", { threadId: folder.id, err }, "the agent is down");
        if (thread && !thread.#running) thread.#leave();
      },
    });
    thread = new AcpThread(shared, folder, settings, session);
    return thread;
  }

  private constructor(shared: AcpParts, folder: ThreadFolder, settings: ThreadSettings, session: Session) {
    this.id = folder.id;
    this.#shared = shared;
    this.#folder = folder;
    this.#settings = settings;
    this.#session = session;
    this.results = {
      outputLimit: async () => shared.preset.outputLimit,
      offersReader: offersReader(settings),
      carries: () => true,
      inject: () => Promise.reject(unsupported("input outside a turn", shared.preset.name)),
      handIn: async (result, receipt) => {
        const turnId = this.#join({ uuid: receipt, parts: [], late: [result], receipts: [receipt] });
        if (turnId) return turnId;
        throw new AdapterError("Server", "the turn takes no more input", { code: "turnEnded" });
      },
    };
  }

  get model(): string | undefined {
    return this.#settings.model ?? this.#folder.note.defaults.model;
  }

  /** Resolves when its child has ended. */
  get gone(): Promise<unknown> {
    return this.#session.child.gone;
  }

  get models(): Model[] {
    return this.#session.choices.models;
  }

  readonly receipts: Receipts = {
    recordsSilently: false,
    resolve: async (deliveries) =>
      deliveries.map(({ receipt }) => receipt).filter((receipt) => this.#folder.note.receipts.includes(receipt)),
  };

  async startTurn(
    input: Parts,
    receipt: string | undefined,
    { model, reasoningEffort, late, extra = {} }: TurnSettings,
    named: (turnId: string) => void,
  ): Promise<void> {
    const { choices, child, id, cwd } = this.#session;
    const { defaults } = this.#folder.note;
    if (Object.keys(extra).length > 0) throw unsupported("raw members in a turn's request", this.#shared.preset.name);
    const receipts = [late?.receipt, receipt].filter((each) => each !== undefined);
    const said = { uuid: randomUUID(), parts: this.#checked(input), late: late?.results ?? [], receipts };
    await choices.choose("model", model ?? this.#settings.model, defaults.model);
    await choices.choose("thought_level", reasoningEffort ?? this.#settings.reasoningEffort, defaults.thought_level);
    if (child.isOver) throw new AdapterError("Unavailable", "the agent has ended. The key's next turn starts another");
    if (this.#running) throw new AdapterError("Busy", "the agent has not ended the key's last turn");
    this.#folder.update({ session: { id, cwd }, isWhole: false });
    const tools = offeredTools(this.#settings).map(({ name }) => name);
    const turn = new AcpTurn(this.#shared, this.#session, this.id, tools);
    const waiting = [said];
    // The prompt is sent only after `named` has run, as that may stop the turn at once.
    this.#running = { turn, waiting, done: Promise.resolve().then(() => this.#run(turn, waiting)) };
    named(turn.id);
  }

  async steer(turnId: string, input: Parts, receipt: string): Promise<boolean> {
    const said = { uuid: receipt, parts: this.#checked(input), late: [], receipts: [receipt] };
    return turnId === this.#running?.turn.id && this.#join(said) !== undefined;
  }

  async interrupt(turnId: string): Promise<"stopping" | "refused"> {
    const running = this.#running;
    if (running?.turn.id !== turnId) return "refused";
    if (!running.turn.signal.aborted) void this.#cancel(running);
    return "stopping";
  }

  async inspect(turnId: string): Promise<Ending | undefined> {
    if (turnId === this.#running?.turn.id) return undefined;
    return this.#last?.id === turnId ? this.#last.ending : { status: "interrupted" };
  }

  async unload(): Promise<void> {
    this.#isUnloaded = true;
    this.#running?.turn.stop();
    await this.#session.child.stop(this.#running !== undefined);
    await this.#running?.done;
  }

  #checked(input: Parts): OutgoingMessage["parts"] {
    if (this.#session.takesImages || input.every((part) => typeof part === "string"))
      return inlined(input, this.#settings.cwd ?? ".");
    const { message } = unsupported("image input on this agent. Send text only", this.#shared.preset.name);
    throw new AdapterError("Unsupported", message, { code: "inputRefused" });
  }

  /** Has a message wait for the running turn's next prompt, and gives that turn's id. */
  #join(said: OutgoingMessage): string | undefined {
    const running = this.#running;
    if (!running || running.turn.signal.aborted) return undefined;
    running.waiting.push(said);
    return running.turn.id;
  }

  async #cancel({ turn, done }: Running): Promise<void> {
    const { child, id: sessionId } = this.#session;
    // The cancel goes first, or the refusal of an open call would send the model on to its next step.
    child.notify("session/cancel", { sessionId });
    turn.stop();
    for (let waited = 0; waited < this.#shared.surroundings.bounds.closeMs; waited += CANCEL_MS) {
      if (await within(done, CANCEL_MS)) return;
      child.notify("session/cancel", { sessionId });
    }
    await child.stop(true);
  }

  /** Runs a turn to its end. It never rejects. */
  async #run(turn: AcpTurn, waiting: OutgoingMessage[]): Promise<void> {
    const { surroundings, preset, options } = this.#shared;
    const { child } = this.#session;
    const receipts: string[] = [];
    let ending: Ending;
    do {
      const messages = waiting.splice(0);
      const sent = messages.flatMap((said) => said.receipts);
      receipts.push(...sent);
      for (const receipt of sent.length > 0 ? sent : [undefined]) turn.tell({ type: "recorded", receipt });
      ending = await this.#prompt(turn, messages);
      if (ending.status !== "completed" || turn.signal.aborted || waiting.length > 0 || !options.checksStops) continue;
      const reason = await surroundings.beforeStop(this.id, turn.signal);
      if (reason !== undefined) waiting.push(sendingBack(reason));
    } while (ending.status === "completed" && !turn.signal.aborted && waiting.length > 0);

    const isWhole = !child.isOver && (ending.status === "completed" || preset.keepsUnfinishedTurns === true);
    // A completed turn would count the input that still waits as delivered.
    if (turn.signal.aborted) ending = { status: "interrupted" };
    const closed = turn.close();
    try {
      if (isWhole) this.#folder.update({ isWhole, receipts, reported: this.#reported });
    } catch (err) {
      surroundings.log("error", { threadId: this.id, err }, "a turn's end could not be written");
    }
    if (!isWhole) await child.stop(true);
    await closed;
    this.#running = undefined;
    this.#last = { id: turn.id, ending };
    turn.tell({ type: "ended", ending });
    if (child.isOver) this.#leave();
  }

  async #prompt(turn: AcpTurn, messages: OutgoingMessage[]): Promise<Ending> {
    const { child, id: sessionId, takesImages, agent } = this.#session;
    let answer: PromptResponse | undefined;
    let ending: Ending;
    turn.madeCalls = false;
    try {
      answer = await child.prompt<PromptResponse>({ sessionId, prompt: toPrompt(messages, takesImages) });
      ending = endingOf(answer.stopReason, agent, turn.lastChunk);
    } catch (error) {
      ending = { status: "failed", error: errorOf(error) };
    }
    if (ending.status === "completed") turn.endMessage();
    const before = this.#reported ?? this.#folder.note.reported;
    const last = answer?.usage ? spentOn(answer.usage, this.#shared.preset.usage, before, turn.madeCalls) : undefined;
    this.#reported = last && answer?.usage ? [answer.usage.inputTokens, answer.usage.outputTokens] : before;
    if (last) turn.tell({ type: "usage", last });
    else if (ending.status !== "completed") turn.tell({ type: "usage", uncounted: true });
    return ending;
  }

  /** Says that the thread is no longer loaded, unless that was asked for. */
  #leave(): void {
    if (!this.#isUnloaded) this.#shared.surroundings.receive({ type: "unloaded", threadId: this.id });
    this.#isUnloaded = true;
  }
}

function toPrompt(messages: OutgoingMessage[], takesImages: boolean): ContentBlock[] {
  const blocks = messages.flatMap(toContent).map(({ text, source }): ContentBlock => {
    if (source && takesImages) return { type: "image", data: source.data, mimeType: source.media_type };
    return { type: "text", text: text ?? "[an image was left out, as the agent takes none]" };
  });
  const opening = blocks.find((block) => block.type === "text");
  // An agent takes a prompt that begins with one of these signs for a command of its own.
  if (opening && /^\s*[/$!]/.test(opening.text)) opening.text = `The user wrote:\n${opening.text}`;
  return blocks;
}
