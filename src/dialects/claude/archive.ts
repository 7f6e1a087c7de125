import { randomUUID } from "node:crypto";
import { AdapterError } from "../../errors.js";
import type { Archive } from "../contract/client.js";
import type { ThreadSettings } from "../contract/settings.js";
import type { Thread } from "../contract/thread.js";
import { splitTurns } from "./thread-files/history.js";
import { withUnwritten } from "./thread-files/restoring.js";
import { type Line, marksIn, parseLines, SessionFile, toText } from "./thread-files/session-file.js";

/** The lines before a turn. */
export function before(lines: Line[], turnId: string): Line[] {
  const start = marksIn(lines, "turn").find(({ id }) => id === turnId);
  if (start) return lines.slice(0, lines.indexOf(start));
  throw new AdapterError("InvalidArgument", `the thread has no turn ${JSON.stringify(turnId)}`, {
    code: "unknownTurn",
  });
}

/** The threads in a home. Each is one file that needs no other, so a fork is a copy. */
export function archiveIn(home: string, open: (file: SessionFile, settings: ThreadSettings) => Thread): Archive {
  const fileOf = (id: string): SessionFile => new SessionFile(home, id);
  return {
    async forkThread(id, settings, _, beforeTurnId) {
      const lines = await fileOf(id).read();
      const fork = fileOf(randomUUID());
      await fork.write(beforeTurnId === undefined ? withUnwritten(lines) : before(lines, beforeTurnId));
      return open(fork, settings);
    },

    async turnsFrom(id, turnId) {
      const ids = splitTurns(await fileOf(id).read()).map((turn) => turn.id);
      return ids.includes(turnId) ? ids.slice(ids.indexOf(turnId)) : [];
    },

    mismatches: async () => [],
    refuseIfForked: async () => {},
    deleteThread: async (id) => fileOf(id).delete(),
    exportThread: async (id) => toText(await fileOf(id).read()),

    async importThreads(texts, reserved) {
      const threads = texts.map((text) => {
        const lines = parseLines(text);
        const [header] = marksIn(lines, "thread");
        if (!header || lines.length < text.trimEnd().split("\n").length)
          throw new AdapterError(
            "InvalidArgument",
            "the snapshot holds no whole thread of Claude's. Nothing was written",
          );
        const own = fileOf(header.id);
        return { lines, file: own.exists || reserved.has(own.id) ? fileOf(randomUUID()) : own };
      });
      for (const { file, lines } of threads) await file.write(lines);
      return threads.map(({ file }) => file.id);
    },
  };
}
