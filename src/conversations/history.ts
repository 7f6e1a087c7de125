import type { Item } from "./events.js";
import type { ImagePart } from "./input.js";

/** Something that was said or done in a past turn. */
export type HistoryItem =
  | Item
  /** Something that this library, and no user, told the model. */
  | { type: "note"; text: string }
  | {
      type: "message";
      role: "user" | "assistant";
      text: string;
      images?: ImagePart[];
      /** A watcher's `messageId`. */
      id?: string;
      phase?: "commentary" | "final";
      startedAt?: number;
      /** Set if its turn was stopped or failed while it was being written. The model does not remember it. */
      partial?: true;
    };

/** A turn, as the server has recorded it. */
export interface HistoryTurn {
  id: string;
  status: "running" | "completed" | "interrupted" | "failed";
  items: HistoryItem[];
  /** In milliseconds since the epoch, to the second, where the server says. */
  startedAt?: number;
  endedAt?: number;
}

/** Which page of a history to read. */
export interface HistoryQuery {
  /** The `nextCursor` of the page before. */
  cursor?: string;
  /** The most turns on a page; 50 by default. */
  limit: number;
  /** Which turns come first; `"oldest"` by default. */
  order: "oldest" | "newest";
}

/** Some of a conversation's turns. The last page has no `nextCursor`. */
export interface HistoryPage {
  turns: HistoryTurn[];
  nextCursor?: string;
}
