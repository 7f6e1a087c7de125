// Which of the waiting entries go into a turn, and in what form.

import { LINE_MARGIN, lengthOf, type Parts, wireBytes } from "../../conversations/input.js";
import type { Thread } from "../../dialects/contract/thread.js";
import type { InboxEntry } from "../../store/records.js";
import type { Key } from "../key.js";

/** What the server adds to each part of a message when it repeats it. */
const PART_BYTES = 48;

/** As many entries as fit in one message with the turn's own input. The rest wait for the next turn. */
export function fitting<Entry extends { input: Parts }>(
  { shared, server }: Key,
  messages: Entry[],
  own: Parts,
): Entry[] {
  const { limits } = shared;
  const { maxMessageLength = Number.POSITIVE_INFINITY } = server.current.dialect;
  if (messages.length === 0) return messages;
  let characters = maxMessageLength - lengthOf(own) + (own.length > 0 ? 0 : 1);
  let bytes = Math.min(limits.maxInputBytes, limits.maxLineBytes - LINE_MARGIN) - wireBytes(own);
  const overflow = messages.findIndex(({ input }, index) => {
    characters -= lengthOf(input) + 1;
    bytes -= wireBytes(input) + PART_BYTES * input.length;
    // Each entry was within the limits when it was added, so one alone can always go.
    return characters < 0 || (bytes < 0 && index + own.length > 0);
  });
  return overflow < 0 ? messages : messages.slice(0, overflow);
}

/** Whether an entry only informs: a job's result that wakes nobody, or a note for whichever turn comes next. */
export function onlyInforms({ result, deliver, context }: InboxEntry): boolean {
  return !context && (result ? deliver !== "wake" : deliver === "next");
}

/** A server with no tools of the host's has no way to take a result, so a note goes to it as a message. */
export function formFor(thread: Thread, entry: InboxEntry): InboxEntry {
  return entry.result && !thread.results
    ? { id: entry.id, deliver: entry.deliver, input: [entry.result.output] }
    : entry;
}
