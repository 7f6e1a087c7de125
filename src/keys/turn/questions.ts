// A question that the agent does not wait for. Its answer goes through the inbox, so it may come after the turn,
// and meanwhile it keeps no thread loaded.

import { randomUUID } from "node:crypto";
import type { Inquiry } from "../../conversations/requests.js";
import type { Key } from "../key.js";
import { inquire } from "./approvals.js";
import type { RunningTurn } from "./running-turn.js";

/** The questions that the host has yet to answer, on all keys. */
export class Questions {
  readonly #open = new Map<AbortController, string>();

  /** Shows the host a question, and passes on the answer of `onUserInput`. */
  async relay(turn: RunningTurn, inquiry: Inquiry & { type: "questions" }): Promise<void> {
    const { key, shared } = turn;
    const request = { id: randomUUID(), key, turnId: turn.id, ...inquiry };
    turn.emit({ type: "question", request });
    if (!shared.onUserInput) return;
    const wanted = new AbortController();
    this.#open.set(wanted, key);
    const answer = await inquire(turn, request, wanted.signal);
    this.#open.delete(wanted);
    if (answer === "decline" || wanted.signal.aborted) return;
    const said = inquiry.questions.flatMap(({ id, question }) =>
      answer[id] == null ? [] : `You asked: ${question}\nMy answer: ${[answer[id]].flat().join(", ")}`,
    );
    if (said.length === 0) return;
    const add = ({ inbox, records, contexts }: Key): Promise<void> => {
      // Without `onTurn`, nobody would see the turn that an answer woke.
      const deliver = shared.onTurn ? "wake" : "now";
      const input = [said.join("\n\n")];
      const entry = inbox.checked({ id: randomUUID(), deliver, input, context: contexts.store(turn.context) });
      // Nobody could be told of a refusal. So a full inbox takes it too, and the key keeps it while the store fails.
      const keep = (): Promise<void> => records.editEntries([entry], []);
      return inbox.add([entry], [], true).catch(() => inbox.report(() => entry, keep));
    };
    await shared.keys
      .use(key, async (parts) => add(parts))
      .catch((err) => shared.log("error", { key, err }, "an answer could not be stored, and is tried again"));
  }

  /** The questions of one key, or else of all, no longer want an answer. */
  drop(key?: string): void {
    for (const [question, owner] of this.#open) if ((key ?? owner) === owner) question.abort();
  }
}
