// An edit or a regeneration shows as messages that leave out some of the key's turns. So does a trimmed window, and a
// rewind cannot be undone. It takes either the caller's word or evidence, and a call that could mean both is refused.

import { createHash } from "node:crypto";
import { type Adapter, AdapterError, type HistoryTurn } from "../../index.js";
import type { Call, Message } from "./call.js";
import { checkFiles } from "./files.js";
import {
  answeredCount,
  hasItems,
  hasQuestion,
  isAmong,
  type Match,
  match,
  mentions,
  newestFirst,
  textOf,
  wasAsked,
} from "./matching.js";
import { stampOf } from "./stamps.js";

/** How many turns, and how many keys, are remembered. */
const REMEMBERED = { turns: 50_000, keys: 10_000 };

/** What the messages that began a turn were: the answer before it and a new question, a question alone, or neither. */
type Beginning = "follows" | "alone" | "other";

/** A key's latest call. Its thread has all of these questions, so they need not be looked up in the history again. */
type LatestCall = { scope: Call["scope"]; follows: boolean; questions: string[] };

const CHOICE = `Give the model { messages: "all" } if the messages replace the key's history, or { messages: "new" } if they add to it`;

const AFRESH: Match = { turns: [], held: 0 };

/** Keeps each key on the branch that its caller's messages are on. */
export class Branches {
  readonly #adapter: Adapter;
  readonly #turns = new Map<string, Beginning>();
  readonly #latest = new Map<string, LatestCall>();
  /** The keys whose lone prompts have been warned of. */
  readonly #warned = new Map<string, true>();
  /** The caller of such a turn keeps the history, so it leaves the turn out only on purpose. */
  readonly #isFollowed = ({ id }: HistoryTurn): boolean => this.#turns.get(id) === "follows";

  constructor(adapter: Adapter) {
    this.#adapter = adapter;
  }

  /** Drops the turns that the call's messages have left behind, and gives what remains. */
  async align(key: string, call: Call, signal: AbortSignal): Promise<Match> {
    const { messages, scope } = call;
    if (isAlone(call)) await this.#checkAlone(key, call);
    if (messages.length === 1 && scope !== "all") return AFRESH;
    const found = await match(this.#adapter, key, call, this.#isFollowed);
    if (messages.at(-1)?.role !== "user" || !found.turns.some(hasItems)) return found;
    if (scope === "new") return { ...found, unseen: await this.#firstUnknown(key, messages, found.held) };
    if (scope === "all" && (await this.#differsEarlier(key, messages, found)))
      return this.#startAfresh(key, call, signal);
    const unseen = scope === "all" ? undefined : await this.#firstUnseen(key, messages, found);
    const first = this.#firstAbandoned(call, found);
    if (!first) return { ...found, unseen };
    // A call that is refused must not have cost the key its turns.
    checkFiles(messages.slice(found.held));
    signal.throwIfAborted();
    try {
      await this.#adapter.rewind(key, first.id, { inbox: true });
      return { ...found, turns: found.turns.slice(0, found.turns.indexOf(first)) };
    } catch (error) {
      // The server cannot rewind, or not as far as that turn.
      if (!(error instanceof AdapterError && (error.code === "unknownTurn" || error.kind === "Unsupported")))
        throw error;
      if (await this.#hasStart(key, call)) return this.#startAfresh(key, call, signal);
      throw ambiguous(`the messages leave out turns that cannot be rewound (${error.message})`);
    }
  }

  /** Notes the turn that a call has begun. */
  note(key: string, turnId: string, call: Call, found: Match): void {
    const beginning = follows(call, found) ? "follows" : isAlone(call) ? "alone" : "other";
    remember(this.#turns, turnId, beginning, REMEMBERED.turns);
    if (call.messages.at(-1)?.role !== "user") return;
    const latest = { scope: call.scope, follows: beginning === "follows", questions: digestsOf(call.messages) };
    remember(this.#latest, key, latest, REMEMBERED.keys);
  }

  /** A question with no history may be an edit of the key's first. A chat's is refused, and a prompt is added. */
  async #checkAlone(key: string, { messages, isFromChat, warnings }: Call): Promise<void> {
    const hadHistory = this.#latest.get(key)?.follows;
    if (!hadHistory && !isFromChat && this.#warned.has(key)) return;
    const [first, second] = (await this.#firstTurns(key, 20)).filter(hasQuestion);
    if (!first) return;
    if (hadHistory) throw ambiguous("the last call had the conversation's history, and this one has none of it");
    // A question that got no answer is sent again, alone or with the next.
    if (isAmong(first, messages) && (messages.length > 1 || (!second && first.status !== "completed"))) return;
    if (isFromChat) throw ambiguous("the key has been asked before, and this message may be an edit of its first");
    remember(this.#warned, key, true, REMEMBERED.keys);
    const message = `the message came with no history, and was added to the key's earlier turns. ${CHOICE}`;
    warnings.push({ type: "other", message });
  }

  async #startAfresh(key: string, { messages }: Call, signal: AbortSignal): Promise<Match> {
    checkFiles(messages);
    signal.throwIfAborted();
    await this.#adapter.closeConversation(key);
    return AFRESH;
  }

  /** For a whole conversation: whether a question was edited, added or deleted before the latest shared answer. */
  async #differsEarlier(key: string, messages: Message[], { anchor, held }: Match): Promise<boolean> {
    if (!anchor) return false;
    const shared = messages.slice(0, held);
    const latest = this.#latest.get(key);
    if (latest?.scope === "all" && digestsOf(shared).every((digest, at) => digest === latest.questions[at]))
      return false;
    const turns: HistoryTurn[] = [];
    for await (const turn of newestFirst(this.#adapter, key))
      if (turns.length > 0 || turn.id === anchor.id) turns.push(turn);
    return (
      turns.some((turn) => hasQuestion(turn) && !isAmong(turn, shared)) ||
      shared.some((message) => message.role === "user" && !turns.some((turn) => mentions(turn, message)))
    );
  }

  /**
   * With `messages` unset: where the exchanges begin that went on elsewhere after the key's latest answer. It refuses
   * messages that differ from the history in any other way.
   */
  async #firstUnseen(key: string, messages: Message[], found: Match): Promise<number | undefined> {
    const { anchor, held } = found;
    const wentOn = anchor !== undefined && held < answeredCount(messages) && !laterTurns(found).some(hasQuestion);
    const unknown = await this.#firstUnknown(key, wentOn ? messages.slice(0, held) : messages, 0);
    if (unknown !== undefined) throw ambiguous("the messages have an answered question that the key was never asked");
    if (anchor && this.#opensWith(anchor, messages.slice(0, held))) {
      const turns = await this.#firstTurns(key, 20);
      const end = turns.findIndex(({ id }) => id === anchor.id);
      // A first question that failed may have been sent again.
      const isLeftOut = (turn: HistoryTurn): boolean =>
        hasQuestion(turn) && (turn.status === "completed" || !isAmong(turn, messages));
      if ((end < 0 ? turns : turns.slice(0, end)).some(isLeftOut))
        throw ambiguous("the key has turns from before the first message, which may be an edit of them");
    }
    return wentOn ? held : undefined;
  }

  /** Whether the messages are one exchange, whose question came to the key with no history before it. */
  #opensWith({ id }: HistoryTurn, shared: Message[]): boolean {
    if (shared.some(({ role }, at) => role === "user" && at > 0 && shared[at - 1]?.role !== "user")) return false;
    const stamps = shared.flatMap(({ content }) => content.map(stampOf));
    return this.#turns.get(id) === "alone" || stamps.some(({ turnId, alone }) => turnId === id && alone);
  }

  /** The index of the first answered question, from `start` on, that is nowhere in the key's history. */
  async #firstUnknown(key: string, messages: Message[], start: number): Promise<number | undefined> {
    const known = new Set(this.#latest.get(key)?.questions);
    let unknown = messages
      .slice(start, answeredCount(messages))
      .filter((message) => message.role === "user" && !known.has(digestOf(message)));
    if (unknown.length === 0) return undefined;
    for await (const turn of newestFirst(this.#adapter, key)) {
      unknown = unknown.filter((message) => !mentions(turn, message));
      if (unknown.length === 0) break;
    }
    return unknown[0] && messages.indexOf(unknown[0]);
  }

  #firstAbandoned(call: Call, found: Match): HistoryTurn | undefined {
    const { messages, scope } = call;
    const last = messages.at(-1);
    if (!last || !(scope === "all" || follows(call, found))) return undefined;
    let later = laterTurns(found);
    // A turn that failed or was stopped has its question in the messages, and no answer.
    if (found.held === answeredCount(messages))
      for (const message of messages.slice(found.held, -1)) {
        const index = later.findIndex((turn) => turn.status !== "completed" && wasAsked(turn, message));
        if (scope !== "all" || !later.slice(0, index).some(hasQuestion)) later = later.slice(index + 1);
      }
    if (scope === "all") return later.find((turn) => turn.status !== "completed" || hasQuestion(turn));
    const first = later.find((turn) => this.#isFollowed(turn) || wasAsked(turn, last));
    // If this process began the shared turn, a later one that it does not know was the host's own or the inbox's.
    const isStrange = (turn: HistoryTurn): boolean => hasQuestion(turn) && !this.#turns.has(turn.id);
    if (!first && !this.#turns.has(found.anchor?.id ?? "") && later.some(isStrange))
      throw ambiguous("the key has later turns than the messages, and the last message may be an edit of them");
    return first;
  }

  /** Whether the messages go back to the conversation's start, and so can take its place. */
  async #hasStart(key: string, { messages: [message], scope }: Call): Promise<boolean> {
    if (scope === "all") return true;
    const [turn] = await this.#firstTurns(key, 1);
    return turn !== undefined && message !== undefined && wasAsked(turn, message);
  }

  async #firstTurns(key: string, limit: number): Promise<HistoryTurn[]> {
    return (await this.#adapter.history(key, { limit })).turns;
  }
}

/** Whether a call has only a question, and does not say if that is the whole conversation. */
export function isAlone({ messages, scope }: Call): boolean {
  return scope === undefined && messages.every(({ role }) => role === "user");
}

/** Whether the call is a user's message after an answer that the key gave. */
function follows({ messages }: Call, { anchor, held }: Match): boolean {
  return anchor !== undefined && held === answeredCount(messages) && messages.at(-1)?.role === "user";
}

function laterTurns({ turns, anchor }: Match): HistoryTurn[] {
  return turns.slice(anchor ? turns.indexOf(anchor) + 1 : 0);
}

function ambiguous(why: string): AdapterError {
  return new AdapterError("InvalidArgument", `${why}. ${CHOICE}`);
}

function digestsOf(messages: Message[]): string[] {
  return messages.filter(({ role }) => role === "user").map(digestOf);
}

function digestOf(message: Message): string {
  return createHash("sha256").update(textOf(message)).digest("base64url").slice(0, 12);
}

function remember<Value>(map: Map<string, Value>, name: string, value: Value, most: number): void {
  map.delete(name);
  map.set(name, value);
  const [oldest] = map.keys();
  if (oldest !== undefined && map.size > most) map.delete(oldest);
}
