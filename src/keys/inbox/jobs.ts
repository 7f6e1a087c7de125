import type { Artifact } from "../../conversations/events.js";
import { AdapterError } from "../../errors.js";
import type { InboxEntry, JournalEntry, StoredContext } from "../../store/records.js";
import { CallFailure, type CallResult, failure, toAnswer, toJson } from "../../tools/results.js";
import { Stop } from "../../tools/stop.js";
import { deferred, within } from "../../waiting.js";
import type { Key } from "../key.js";
import { ended, isCutOff } from "../turn/actions.js";

/** A background call that is still running. */
export interface Job {
  id: string;
  key: string;
  callId: string;
  name: string;
  startedAt: number;
}

/** The model is told of a job that was `cancelled`, and not of one that was `dropped`. */
type Reason = "cancelled" | "dropped" | "closing";

const NONE: readonly never[] = [];

/** A call that goes on as a job. */
export interface Detached {
  run(stop: Stop): Promise<CallResult>;
  artifacts: Artifact[];
  wake: boolean;
  fromCell: boolean;
  /** The context of the call's turn, for the turn that its result may wake. */
  context(): StoredContext | undefined;
}

/** One key's background calls. Each holds the key until its result is in the inbox. */
export class KeyJobs {
  readonly #key: Key;
  #running: readonly { job: Job; cancel(reason: Reason): Promise<void> }[] = NONE;

  constructor(key: Key) {
    this.#key = key;
  }

  list(): Job[] {
    return this.#running.map(({ job }) => ({ ...job }));
  }

  /** Aborts the job with this id, or else all, and waits for that. */
  async cancel(reason: Reason, id?: string): Promise<void> {
    await Promise.all(this.#running.flatMap(({ job, cancel }) => ((id ?? job.id) === job.id ? cancel(reason) : [])));
  }

  start(entry: JournalEntry, { run, artifacts, wake, fromCell, context }: Detached): void {
    const { runner, records, inbox, shared } = this.#key;
    const { limits, timeouts, log } = shared;
    const { key } = records;
    const { id, callId, name, startedAt } = entry;
    const stop = new Stop();
    const abandoned = deferred<CallResult>();
    let stopped: Reason | undefined;
    const forget = (): void => {
      this.#running = this.#running.filter(({ job }) => job.id !== id);
    };
    if (this.#running.length >= limits.maxJobs) {
      const message = `LimitExceeded: ${limits.maxJobs} jobs are running already (limits.maxJobs), so this one did not start`;
      stop.abort(new CallFailure("limit_exceeded", message));
    }
    const work = async (): Promise<void> => {
      const ran = await Promise.race([run(stop), abandoned.promise]);
      if (shared.state === "closed" && isCutOff(ran)) return;
      const result = stopped === "cancelled" && !ran.ok ? failure("aborted", "the job was cancelled") : ran;
      const answer = await toAnswer(result, limits);
      // The model never saw the id of a call that a cell made, but it knows the arguments.
      if (fromCell) answer.output += `\n[a cell made this call as ${name}(${toJson(entry.arguments)?.slice(0, 500)})]`;
      const calls = [ended(entry, result, artifacts)];
      const late = { name, callId, ...answer };
      const toEntry = (): InboxEntry =>
        wake && !stopped
          ? { id, deliver: "wake", context: context(), result: late }
          : { id, deliver: "now", result: late };
      forget();
      await (stopped === "dropped"
        ? records.endCalls(calls)
        : inbox.report(toEntry, (report) => records.endCalls(calls, [report])));
    };
    const done = runner
      .hold(work)
      .catch((err) => log("error", { key, callId, err }, "a job's result could not be stored, and is tried again"))
      .finally(forget);
    const cancel = async (reason: Reason): Promise<void> => {
      stopped = reason;
      forget();
      stop.abort(new AdapterError("Interrupted", "the job was cancelled"));
      if (await within(done, timeouts.toolStopMs)) return;
      // A job that ignores its signal would keep its key in use, and might report into a later conversation.
      abandoned.resolve(failure("aborted", "the job did not stop"));
      await within(done, timeouts.toolStopMs);
    };
    this.#running = [...this.#running, { job: { id, key, callId, name, startedAt }, cancel }];
  }
}
