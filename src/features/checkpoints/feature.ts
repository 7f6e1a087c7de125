import { AdapterError, messageOf } from "../../errors.js";
import type { Feature, TurnHooks } from "../../keys/feature.js";
import type { Key } from "../../keys/key.js";
import type { RunningTurn } from "../../keys/turn/running-turn.js";
import { remove } from "../../store/record-store.js";
import type { Activity } from "./activity.js";
import type { Checkpoints, Folder, TurnCheckpoint } from "./checkpoints.js";

/** Takes the state of a key's folder before and after each turn, where its settings ask for that. */
export function checkpointing(checkpoints: Checkpoints): Feature {
  return {
    rewound: async ({ name }, turnIds) => turnIds.map((id) => remove("checkpoint", name, id)),
    discard: (key) => checkpoints.discard(key),
    erased: (key) => checkpoints.erase(key),
    turn: (key, request) => hooksFor(checkpoints, key, request),
  };
}

function hooksFor(checkpoints: Checkpoints, key: Key, request: { signal: AbortSignal }): TurnHooks {
  const { name, shared } = key;
  let activity: Activity | undefined;
  let before: string | AdapterError | undefined;
  let begun: Promise<TurnCheckpoint | AdapterError | undefined> | undefined;

  /** What is in the folder can make a checkpoint fail. The turn must run all the same, or nothing could repair the folder. */
  const takeOrFailure = (folder: Folder): Promise<string | AdapterError> =>
    checkpoints.take(key, folder, { signal: request.signal }).catch((error) => {
      if (error instanceof AdapterError && error.code === "checkpointFailed") return error;
      throw error;
    });

  async function begin({ id: turnId, settings: { thread } }: RunningTurn): Promise<TurnCheckpoint | AdapterError> {
    if (before === undefined) {
      // We did not start this turn, and have not seen all that it did. It has an earlier host's state, or a late one.
      activity = await checkpoints.announce(thread);
      activity.act();
      before = (await shared.store.get("checkpoint", name, turnId))?.before ?? (await takeOrFailure(thread));
    }
    if (typeof before !== "string") return before;
    const checkpoint = { turnId, cwd: thread.cwd ?? ".", before };
    await checkpoints.save(key, checkpoint);
    return checkpoint;
  }

  return {
    async before({ settings }) {
      if (!settings.checkpoints) return;
      activity ??= await checkpoints.announce(settings.thread);
      before = await takeOrFailure(settings.thread);
    },
    named(turn) {
      if (turn.settings.checkpoints) begun = begin(turn).catch((error) => void turn.stop(error));
    },
    event: (event) => activity?.observe(event),
    work: () => activity?.act(),
    async after(turn, outcome) {
      const { session, settings } = turn;
      const checkpoint = await begun;
      // The turn of a server that outlives its hosts runs on without us.
      if (!checkpoint || (!session.alive && session.outlivesHosts)) return outcome;
      if (!session.alive) {
        // A child that is on its way out may not have reported its commands, and they may still be writing.
        activity?.act();
        await session.stop();
      }
      try {
        if (checkpoint instanceof AdapterError) throw checkpoint;
        const after = await checkpoints.take(key, settings.thread, { endsTurn: true });
        const authorship = activity?.authorship(outcome.status === "completed");
        await checkpoints.save(key, { ...checkpoint, after, authorship });
        if (outcome.status === "failed") return outcome;
        const changes = await checkpoints.changesOf(key, checkpoint.cwd, [{ ...checkpoint, after }]);
        return { ...outcome, summary: { ...outcome.summary, changes } };
      } catch (err) {
        // The turn's work is done all the same.
        const message = `the turn's changes are not known: ${messageOf(err)}`;
        shared.log("error", { key: name, err }, message);
        turn.emit({ type: "warning", code: "checkpointFailed", message });
        return outcome;
      }
    },
    settled: () => activity?.close(),
  };
}
