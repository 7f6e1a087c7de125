import { messageOf } from "../../errors.js";
import type { Feature } from "../../keys/feature.js";
import type { Checkpoint } from "../../store/records.js";
import type { Before, Checkpoints } from "./checkpoints.js";

/** Takes the state of a key's folder before and after each turn, where its settings ask for that. */
export function checkpointing(checkpoints: Checkpoints): Feature {
  return {
    erased: ({ records }) => checkpoints.erase(records),
    turn({ name, records, shared }) {
      let before: Before | undefined;
      let begun: Promise<Checkpoint | undefined> | undefined;
      return {
        async before({ settings }) {
          if (settings.checkpoints) before = await checkpoints.before(records, settings.thread.cwd ?? ".");
        },
        named(turn) {
          const { settings } = turn;
          if (settings.checkpoints)
            begun = checkpoints
              .begin(records, turn.id, settings.thread.cwd ?? ".", before)
              .catch((error) => void turn.stop(error));
        },
        async after(turn, outcome) {
          const { session } = turn;
          // The turn of a server that outlives its hosts runs on without us.
          if (!begun || (!session.alive && shared.outlivesHosts)) return outcome;
          // The commands of a child that is on its way out may still be writing.
          if (!session.alive) await session.stop();
          try {
            const checkpoint = await begun;
            const changes = checkpoint && (await checkpoints.end(records, checkpoint));
            return outcome.status === "failed" ? outcome : { ...outcome, summary: { ...outcome.summary, changes } };
          } catch (err) {
            // The turn's work is done all the same.
            const message = `the turn's changes are not known: ${messageOf(err)}`;
            shared.log("error", { key: name, err }, message);
            turn.emit({ type: "warning", code: "checkpointFailed", message });
            return outcome;
          }
        },
      };
    },
  };
}
