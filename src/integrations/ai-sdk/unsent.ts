import { joinInputs } from "../../conversations/input.js";
import type { HistoryTurn } from "../../index.js";
import type { Call, Message } from "./call.js";
import { answerOf, piecesOf } from "./content.js";
import { checkFiles, type Piece } from "./files.js";
import { answeredCount, hasItems, type Match, said, textOf, wasAsked } from "./matching.js";
import { stampOf } from "./stamps.js";

const EARLIER = "This conversation began elsewhere. Its messages so far:";
const MEANWHILE = "This conversation went on elsewhere, with these messages:";
const HALF = "Your last answer was cut off. The user has seen this much of it:";
const LATE = "These tool calls did end, whatever you were told before. Use their results, and do not repeat them:";

/** The input for a call's turn: what its messages hold that the key's thread does not. */
export function unsentInput(call: Call, found: Match): Piece[] {
  const { messages, scope, jsonRequest } = call;
  const split = answeredCount(messages);
  const recorded = found.turns.findLast(hasItems);
  const earlier = messages.slice(recorded ? (scope === "all" ? found.held : (found.unseen ?? split)) : 0, split);
  checkFiles(earlier);
  const isCurrent = recorded && earlier.length === 0;
  const latest = isCurrent
    ? withoutRecorded(messages.slice(split), messages[split - 1], recorded)
    : messages.slice(split);

  const quoted = earlier.flatMap((each) => [`<${each.role}>`, ...piecesOf(each), `</${each.role}>`]);
  const half = isCurrent ? unrecordedText(messages.slice(0, split), found) : [];
  const pieces = [
    ...(quoted.length > 0 ? [recorded ? MEANWHILE : EARLIER, ...quoted, ""] : []),
    ...(half.length > 0 ? [HALF, "<assistant>", ...half, "</assistant>", ""] : []),
    ...(isCurrent && latest[0]?.role === "tool" ? [LATE] : []),
    ...latest.flatMap((message) => piecesOf(message)),
    ...(jsonRequest ? [jsonRequest] : []),
  ];
  return joinInputs(pieces.map((piece) => [piece]));
}

/** The server keeps nothing of a message that was being written when its turn was stopped or failed. */
function unrecordedText(answered: Message[], { turns, anchor, held }: Match): string[] {
  // An answer that comes without its question can only be taken for the latest.
  const turn = held === answered.length ? anchor : answered.length === 1 ? turns.at(-1) : undefined;
  if (!turn || turn.status === "completed") return [];
  const later = turns.slice(turns.indexOf(turn) + 1);
  if (later.some((each) => said(each, "user").some((text) => text.includes(HALF)))) return [];
  return (answered.at(-1)?.content ?? []).flatMap((part) => {
    if (part.type !== "text" || stampOf(part).withdrawn || part.text.trim() === "") return [];
    return said(turn, "assistant").some((text) => text.startsWith(part.text)) ? [] : part.text;
  });
}

/** A turn that failed or was stopped leaves the caller no answer, though the thread has what led up to it. */
function withoutRecorded(latest: Message[], answer: Message | undefined, recorded: HistoryTurn): Message[] {
  const reply = said(recorded, "assistant").at(-1);
  const answered = reply && answer && textOf(answer).endsWith(reply);
  const isRecorded = (message: Message): boolean => {
    if (message.role !== "tool") return !answered && wasAsked(recorded, message);
    return message.content.every(
      (part) =>
        part.type !== "tool-result" ||
        recorded.items.some(
          (item) => item.type === "tool" && item.id === part.toolCallId && item.output === answerOf(part.output).output,
        ),
    );
  };
  // The last message is what the caller asks now, even if it has asked the same before.
  return latest.slice(latest.slice(0, -1).findLastIndex(isRecorded) + 1);
}
