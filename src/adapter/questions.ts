// A question that the agent does not wait for. Its answer goes through the inbox, so it may come after the turn.

import { randomUUID } from "node:crypto";
import type { Inquiry } from "../conversations/requests.js";
import { type Asker, inquire } from "./approvals.js";
import { checkInput } from "./arguments.js";
import type { Core } from "./core.js";
import { addEntries } from "./inbox.js";

/** Shows the host a question, and passes on the answer of `onUserInput`. */
export async function relayQuestion(core: Core, turn: Asker, inquiry: Inquiry & { type: "questions" }): Promise<void> {
  const { key } = turn;
  const request = { id: randomUUID(), key, turnId: turn.id, ...inquiry };
  turn.emit({ type: "question", request });
  if (!core.options.onUserInput) return;
  const wanted = new AbortController();
  core.questions.set(wanted, key);
  const answer = await inquire(turn, request, wanted.signal);
  core.questions.delete(wanted);
  const said = inquiry.questions.flatMap(({ id, question }) =>
    answer !== "decline" && answer[id] != null
      ? `You asked: ${question}\nMy answer: ${[answer[id]].flat().join(", ")}`
      : [],
  );
  if (said.length === 0 || wanted.signal.aborted) return;
  try {
    const input = checkInput(said.join("\n\n"), core.options.limits);
    core.dialect.check({}, input);
    // Without `onTurn`, nobody would see the turn that it woke.
    const entry = { id: request.id, deliver: core.options.onTurn ? ("wake" as const) : ("now" as const), input };
    await core.keys.use(key, (conversation) => addEntries(core, conversation, [entry]));
  } catch (err) {
    core.log("error", { key, err }, "the answer to a question could not be stored");
  }
}

/** The key's open questions no longer want an answer. */
export function dropQuestions({ questions }: Core, key: string): void {
  for (const [question, owner] of questions) if (owner === key) question.abort();
}
