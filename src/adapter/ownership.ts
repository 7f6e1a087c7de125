import { AdapterError } from "../errors.js";
import { put } from "../store/ledger.js";
import type { Change } from "../store/store.js";
import type { Conversation } from "./conversation.js";
import type { Core } from "./core.js";
import { recover } from "./recovery.js";

/** Makes this adapter the key's owner, and brings the store and our picture of it into step. */
export async function own(core: Core, conversation: Conversation): Promise<void> {
  const { ledger } = core;
  const { key, unwritten } = conversation;
  if (unwritten.length > 0) {
    const changes = [...unwritten];
    await ledger.write(changes);
    unwritten.splice(0, changes.length);
  }
  if (conversation.owned) return;
  if (!(await ledger.claim(key))) {
    throw new AdapterError(
      "Busy",
      "another process owns this key. It is freed when that one closes, dies or unloads it",
    );
  }
  try {
    [conversation.record, conversation.deliveries] = await Promise.all([
      ledger.get("conversation", key),
      ledger.list("delivery", key),
      recover(core, key),
    ]);
  } catch (error) {
    await ledger.release(key);
    throw error;
  }
  conversation.owned = true;
}

/** Takes a key over, if it is free, to close the books on its last owner and to start the turn that its inbox wants. */
export function takeOver(core: Core, key: string): Promise<void> {
  return core.keys
    .use(key, async (conversation) => {
      await conversation.inOrder("thread", () => own(core, conversation));
      if (!core.options.onTurn) return;
      const entries = await core.ledger.list("inbox", key);
      conversation.waking = entries.filter(({ deliver }) => deliver === "wake").map(({ id }) => id);
      core.wake(conversation);
    })
    .catch((err) => core.log("debug", { key, err }, "a key could not be taken over"));
}

/** Runs `work` as the key's owner, with no turn running. It is `Busy` if one is, or is waiting. */
export function whileIdle<Result>(
  core: Core,
  key: string,
  work: (conversation: Conversation) => Promise<Result>,
): Promise<Result> {
  return core.keys.use(key, async (conversation) => {
    if (conversation.tickets.length > 0) throw busy(key);
    return conversation.inOrder("thread", async () => {
      await own(core, conversation);
      while (conversation.active) await conversation.active.over;
      return work(conversation);
    });
  });
}

/** The change that stores a key's record as it now is. */
export function saveRecord({ key, record }: Conversation): Change[] {
  return record ? [put("conversation", key, "", record)] : [];
}

/** The error for a key that has a turn. */
export function busy(key: string): AdapterError {
  return new AdapterError(
    "Busy",
    `the key ${JSON.stringify(key)} has a turn running. Wait for it, interrupt it, or start turns with whenBusy: "queue"`,
  );
}
