// Where a call's messages stand in the key's history. The thread itself is asked, so the answer holds across restarts.

import type { Adapter, HistoryTurn } from "../../index.js";
import { AS_JSON, type Call, type Message } from "./call.js";
import { piecesOf } from "./content.js";
import { stampOf } from "./stamps.js";

/** What the messages and the history have in common. */
export interface Match {
  /** The turns that were read, oldest first. They end with the key's latest. */
  turns: HistoryTurn[];
  /** The latest of those whose answer is in the messages. */
  anchor?: HistoryTurn;
  /** How many of the messages there are up to the end of that answer. */
  held: number;
  /** Where the answered messages begin that the key never saw, and is to be given. */
  unseen?: number;
}

/** A user's message, or several in a row, and all up to the next, or up to what somebody else added as the assistant. */
interface Exchange {
  messages: Message[];
  /** The turns that its parts say they came from. */
  turnIds: unknown[];
  end: number;
}

const PAGE = 20;

/** Reads the history backwards until a turn is in the messages. As a rule that is the latest. */
export async function match(
  adapter: Adapter,
  key: string,
  call: Call,
  isFollowed: (turn: HistoryTurn) => boolean,
): Promise<Match> {
  const exchanges = exchangesOf(call.messages.slice(0, answeredCount(call.messages)));
  const keepsStamps = exchanges.some(({ turnIds }) => turnIds.length > 0);
  // Messages that the key never saw must not cost a reading of its whole history each time.
  const isSure = call.scope === "all" || keepsStamps;
  const turns: HistoryTurn[] = [];
  let cursor: string | undefined;
  do {
    const page = await adapter.history(key, { order: "newest", limit: cursor ? PAGE : 1, cursor });
    turns.unshift(...page.turns.toReversed());
    for (const anchor of page.turns) {
      const exchange = exchanges.findLast((each) => cameFrom(each, anchor, keepsStamps));
      if (exchange && turns.some(hasItems)) return { turns, anchor, held: exchange.end };
    }
    cursor = page.nextCursor;
  } while (cursor && (isSure || turns.length <= PAGE || !turns.some(hasItems) || turns.some(isFollowed)));
  return { turns, held: 0 };
}

/** A key's turns, from its latest back, read a page at a time. */
export async function* newestFirst(adapter: Adapter, key: string): AsyncGenerator<HistoryTurn> {
  let cursor: string | undefined;
  do {
    const page = await adapter.history(key, { order: "newest", limit: PAGE, cursor });
    yield* page.turns;
    cursor = page.nextCursor;
  } while (cursor);
}

/** How many messages there are up to the assistant's last. */
export function answeredCount(messages: Message[]): number {
  return messages.findLastIndex(({ role }) => role === "assistant") + 1;
}

/** A turn that was stopped early may have recorded nothing. */
export function hasItems({ items }: HistoryTurn): boolean {
  return items.length > 0;
}

/** A compaction is a turn too, and is in nobody's messages. */
export function hasQuestion(turn: HistoryTurn): boolean {
  return said(turn, "user").length > 0;
}

/** What the user, or the assistant, said in a turn, as far as the model has it. It lacks a `partial` message. */
export function said({ items }: HistoryTurn, role: "user" | "assistant"): string[] {
  return items.flatMap((item) => (item.type === "message" && item.role === role && !item.partial ? item.text : []));
}

/** Whether a turn's input ended with this message. */
export function wasAsked(turn: HistoryTurn, message: Message): boolean {
  const pieces = piecesOf(message);
  const text = pieces.filter((piece) => typeof piece === "string").join("\n");
  const images = pieces.filter((piece) => typeof piece !== "string" && piece.type === "image");
  return turn.items.some((item) => {
    if (item.type !== "message" || item.role !== "user") return false;
    if (text === "") return item.text === "" && (item.images?.length ?? 0) === images.length;
    return `\n${item.text}\n`.endsWith(`\n${text}\n`) || `\n${item.text}`.includes(`\n${text}\n${AS_JSON}`);
  });
}

/** Whether a turn's input has a message's words anywhere, as its question or in a quoted transcript. */
export function mentions(turn: HistoryTurn, { content }: Message): boolean {
  const input = `\n${said(turn, "user").join("\n")}\n`;
  return content.every((part) => part.type !== "text" || part.text === "" || input.includes(`\n${part.text}\n`));
}

/** Whether the messages have a turn's answer or its question. */
export function isAmong(turn: HistoryTurn, messages: Message[]): boolean {
  return messages.some((message) =>
    message.role === "assistant"
      ? message.content.some((part) => stampOf(part).turnId === turn.id)
      : wasAsked(turn, message) || (textOf(message) !== "" && mentions(turn, message)),
  );
}

/** A message's own words. */
export function textOf({ content }: Message): string {
  return content.flatMap((part) => (part.type === "text" ? part.text : [])).join("\n");
}

function exchangesOf(messages: Message[]): Exchange[] {
  const exchanges: Exchange[] = [];
  for (const [index, message] of messages.entries()) {
    let exchange = exchanges.at(-1);
    const stamps = message.content.flatMap((part) => stampOf(part).turnId ?? []);
    const isForeign = message.role === "assistant" && stamps.length === 0 && textOf(message) !== "";
    if (
      !exchange ||
      (isForeign && exchange.turnIds.length > 0) ||
      (message.role === "user" && messages[index - 1]?.role !== "user")
    ) {
      exchange = { messages: [], turnIds: [], end: 0 };
      exchanges.push(exchange);
    }
    exchange.messages.push(message);
    exchange.turnIds.push(...stamps);
    exchange.end = index + 1;
  }
  return exchanges;
}

/** Without stamps, both the question and the answer must agree. A turn that did not complete may lack its answer. */
function cameFrom({ messages, turnIds }: Exchange, turn: HistoryTurn, keepsStamps: boolean): boolean {
  if (turnIds.length > 0) return turnIds.includes(turn.id);
  if (!messages.some((message) => message.role !== "assistant" && wasAsked(turn, message))) return false;
  const answer = messages.findLast(({ role }) => role === "assistant");
  const [text, reply = ""] = [answer ? textOf(answer).trim() : "", said(turn, "assistant").at(-1)?.trim()];
  // Where our words come back with stamps, those without are somebody else's.
  if (turn.status !== "completed") return !keepsStamps || text === "";
  return reply === "" ? text === "" : text.endsWith(reply);
}
