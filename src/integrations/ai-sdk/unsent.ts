import { joinInputs } from "../../conversations/input.js";
import type { Adapter, HistoryItem } from "../../index.js";
import type { Call, Message } from "./call.js";
import { answerOf, type Piece, piecesOf } from "./content.js";

const EARLIER = "This conversation began elsewhere. Its messages so far:";
const LATE = "These tool calls did end, whatever you were told before. Use their results, and do not repeat them:";
const AS_JSON = "Answer with JSON and nothing else.";

/**
 * The input for a call's turn: what its messages hold that the key's thread does not. The thread itself is asked,
 * so the answer holds across restarts and after a conversation is closed.
 */
export async function unsentInput(adapter: Adapter, key: string, call: Call): Promise<Piece[]> {
  const { messages, warnings } = call;
  const split = messages.findLastIndex(({ role }) => role === "assistant") + 1;
  const recorded = messages.length > 1 ? await lastRecorded(adapter, key) : undefined;
  const earlier = recorded ? [] : messages.slice(0, split);
  const latest = recorded
    ? withoutRecorded(messages.slice(split), messages[split - 1], recorded)
    : messages.slice(split);

  const quoted = earlier.flatMap((each) => [`<${each.role}>`, ...piecesOf(each, warnings), `</${each.role}>`]);
  const pieces = [
    ...(quoted.length > 0 ? [EARLIER, ...quoted, ""] : []),
    ...(recorded && latest[0]?.role === "tool" ? [LATE] : []),
    ...latest.flatMap((message) => piecesOf(message, warnings)),
    ...(call.json && !call.turnOptions.outputSchema ? [AS_JSON] : []),
  ];
  return joinInputs(pieces.map((piece) => [piece]));
}

/** The items of the key's latest turn that has any. One that was stopped early may have none. */
async function lastRecorded(adapter: Adapter, key: string): Promise<HistoryItem[] | undefined> {
  let cursor: string | undefined;
  do {
    const { turns, nextCursor } = await adapter.history(key, { order: "newest", limit: 1, cursor });
    if (turns[0]?.items.length) return turns[0].items;
    cursor = nextCursor;
  } while (cursor);
  return undefined;
}

/** A turn that failed or was stopped leaves the caller no answer, though the thread has what led up to it. */
function withoutRecorded(latest: Message[], answer: Message | undefined, recorded: HistoryItem[]): Message[] {
  const said = (role: string): string[] =>
    recorded.flatMap((item) => (item.type === "message" && item.role === role ? item.text : []));
  const reply = said("assistant").at(-1);
  const answered = reply && answer && textOf(answer).endsWith(reply);
  const isRecorded = (message: Message): boolean => {
    if (message.role !== "tool") {
      const text = textOf(message);
      return !answered && text !== "" && said("user").some((each) => `\n${each}`.endsWith(`\n${text}`));
    }
    return message.content.every(
      (part) =>
        part.type !== "tool-result" ||
        recorded.some(
          (item) =>
            item.type === "tool" && item.id === part.toolCallId && item.output === answerOf(part.output, []).output,
        ),
    );
  };
  // The last message is what the caller asks now, even if it has asked the same before.
  return latest.slice(latest.slice(0, -1).findLastIndex(isRecorded) + 1);
}

function textOf({ content }: Message): string {
  return content.flatMap((part) => (part.type === "text" ? part.text : [])).join("\n");
}
