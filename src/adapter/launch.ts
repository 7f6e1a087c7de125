import { randomUUID } from "node:crypto";
import type { Artifact } from "../conversations/events.js";
import { AdapterError } from "../errors.js";
import { put } from "../store/ledger.js";
import type { InboxEntry, JournalEntry, TurnRecord } from "../store/records.js";
import type { Change } from "../store/store.js";
import type { Invocation, Launch } from "../tools/dispatch.js";
import { CallFailure, type CallResult, failure, toAnswer, toJson } from "../tools/results.js";
import { Stop } from "../tools/stop.js";
import { deferred, within } from "../waiting.js";
import type { Conversation } from "./conversation.js";
import type { Core } from "./core.js";
import { addEntries } from "./inbox.js";
import { closeLaunch } from "./journal.js";
import type { LiveTurn } from "./live-turn.js";

/** Journals a call as started. If that or its end cannot be written, the turn fails. */
export function openLaunch(
  core: Core,
  conversation: Conversation,
  turn: { live: LiveTurn; record: TurnRecord },
  invocation: Invocation,
  background: boolean,
): Launch {
  const { key } = conversation;
  const { live, record } = turn;
  const { call, parent } = invocation;
  const entry: JournalEntry = {
    id: randomUUID(),
    turnId: live.id,
    callId: call.callId,
    name: call.name,
    arguments: call.arguments,
    parentId: parent?.callId,
    background: background || undefined,
    status: "started",
    artifacts: undefined,
    startedAt: Date.now(),
  };
  const write = (changes: Change[]): Promise<void> =>
    core.ledger.write(changes).catch((error) => {
      live.stop(error);
      throw error;
    });
  const marked = record.toolStarted ? [] : [put("turn", key, record.id, { ...record, toolStarted: true })];
  return {
    written: write([put("launch", key, entry.id, entry), ...marked]).then(() => {
      record.toolStarted = true;
    }),
    async finish(result, artifacts) {
      if (!isCutOff(core, result)) await write(closeLaunch(core, key, entry, statusOf(result), artifacts));
    },
    detach: (run, artifacts, wake) =>
      startJob(core, conversation, entry, { run, artifacts, wake, nested: !!(parent || invocation.inCell) }),
  };
}

interface Work {
  run(stop: Stop): Promise<CallResult>;
  artifacts: Artifact[];
  wake: boolean;
  /** Whether a cell made the call. */
  nested: boolean;
}

function startJob(
  core: Core,
  conversation: Conversation,
  entry: JournalEntry,
  { run, artifacts, wake, nested }: Work,
): void {
  const { key } = conversation;
  const { id, callId, name, startedAt } = entry;
  const { limits, timeouts } = core.options;
  const stop = new Stop();
  const abandoned = deferred<CallResult>();
  let stopped: "cancelled" | "dropped" | "closing" | undefined;
  const forget = (): void => {
    conversation.jobs = conversation.jobs.filter((job) => job.id !== id);
  };
  if (conversation.jobs.length >= limits.maxJobs) {
    stop.abort(
      new CallFailure(
        "limit_exceeded",
        `LimitExceeded: ${limits.maxJobs} jobs are running already (limits.maxJobs), so this one did not start`,
      ),
    );
  }
  const done = core.keys.use(key, async () => {
    let ending: Change[] = [];
    try {
      const ran = await Promise.race([run(stop), abandoned.promise]);
      if (isCutOff(core, ran)) return;
      const result = stopped === "cancelled" && !ran.ok ? failure("aborted", "the job was cancelled") : ran;
      const answer = await toAnswer(result, limits.maxToolOutputBytes);
      // The model never saw the id of a call that a cell made, but it knows the arguments.
      if (nested) answer.output += `\n[a cell made this call as ${name}(${toJson(entry.arguments)?.slice(0, 500)})]`;
      const closed = closeLaunch(core, key, entry, statusOf(result), artifacts);
      const report: InboxEntry = {
        id,
        deliver: wake && !stopped ? "wake" : "now",
        result: { name, callId, ...answer },
      };
      ending = stopped === "dropped" ? closed : [put("inbox", key, id, report), ...closed];
      forget();
      await (stopped === "dropped" ? core.ledger.write(closed) : addEntries(core, conversation, [report], closed));
    } catch (err) {
      conversation.unwritten.push(...ending);
      core.log("error", { key, callId, err }, "a job's result could not be stored; the key's next use tries again");
    } finally {
      forget();
    }
  });
  const cancel = async (reason: NonNullable<typeof stopped>): Promise<void> => {
    stopped = reason;
    forget();
    stop.abort(new AdapterError("Interrupted", "the job was cancelled"));
    if (await within(done, timeouts.toolStopMs)) return;
    // A job that ignores its signal would keep its key in use, and might report into a later conversation.
    abandoned.resolve(failure("aborted", "the job did not stop"));
    await within(done, timeouts.toolStopMs);
  };
  conversation.jobs.push({ id, key, callId, name, startedAt, cancel });
}

/** A call that the adapter's closing stopped stays open in the journal, to be reported after the restart. */
function isCutOff(core: Core, result: CallResult): boolean {
  return core.state === "closed" && !result.ok && result.code === "aborted";
}

function statusOf(result: CallResult): JournalEntry["status"] {
  return result.ok ? "completed" : result.code === "aborted" || result.code === "timeout" ? "unknown" : "failed";
}
