// Every usage report reaches `onUsage` at least once. One that the handler has not accepted at once waits in the store.

import type { Usage } from "../../conversations/usage.js";
import { isJson } from "../../defined.js";
import type { Shared } from "../../keys/key.js";
import { put, remove } from "../../store/record-store.js";
import { backoff, ignore, within } from "../../waiting.js";

/** What one model request spent. */
export interface UsageReport<Context = unknown> {
  /** The same for every delivery of this report. */
  id: string;
  key: string;
  threadId: string;
  turnId: string | undefined;
  model: string | undefined;
  /** A `subAgent` may also be a turn that one of the key's tools has run. */
  source: "turn" | "compaction" | "subAgent";
  usage: Usage;
  /** Set for a request that was cut short. The provider may bill it, but the server gave no counts, so `usage` has 0. */
  uncounted?: true;
  /** Set for a request of a turn whose host died. That host may have reported it too, under the same `id`. */
  recovered?: true;
  /** The turn's `context`. A `recovered` report has none. */
  context: Context | undefined;
}

/** The id of the report on the request that took a thread's total input to `position`. Any host makes the same one. */
export function reportId(turnId: string | undefined, threadId: string, position: number): string {
  return `${turnId}:${threadId}:${position}`;
}

const [FIRST_PAUSE_MS, LONGEST_PAUSE_MS] = [200, 60_000];

/** Gives reports to the host, again and again until its handler returns without an error. */
export class UsageReports {
  readonly #onUsage: (report: UsageReport) => unknown;
  readonly #shared: () => Shared;
  readonly #delivering = new Set<Promise<unknown>>();

  constructor(onUsage: (report: UsageReport) => unknown, shared: () => Shared) {
    this.#onUsage = onUsage;
    this.#shared = shared;
  }

  send(report: UsageReport, failures = 0, isStored = false): void {
    const { store, log, state } = this.#shared();
    const { key, id, context } = report;
    let answer: unknown;
    try {
      answer = this.#onUsage({ ...report, usage: { ...report.usage } });
    } catch (error) {
      answer = Promise.reject(error);
    }
    // A handler that has returned already costs no write.
    if (!isStored && typeof Object(answer).then !== "function") return;
    const stored = { report: { ...report, context: isJson(context) ? context : undefined } };
    const storing =
      isStored ||
      store.write([put("usage", key, id, stored)]).then(
        () => true,
        () => false,
      );
    const delivering = Promise.resolve(answer).then(
      async () => (await storing) && store.write([remove("usage", key, id)]).catch(ignore),
      async (err) => {
        log("error", { key, err }, "onUsage failed, and gets the report again");
        const isKept = await storing;
        const again = (): unknown => this.#shared().state !== "closed" && this.send(report, failures + 1, isKept);
        if (state !== "closed")
          setTimeout(again, Math.min(backoff(failures, FIRST_PAUSE_MS), LONGEST_PAUSE_MS)).unref();
      },
    );
    this.#delivering.add(delivering);
    void delivering.then(() => this.#delivering.delete(delivering));
  }

  /** Sends the reports that earlier adapters have left. */
  async resume(): Promise<void> {
    for (const { record } of await this.#shared().store.scan("usage")) this.send(record.report as UsageReport, 0, true);
  }

  /** Gives the handlers that are running a moment to finish, so that their reports are not sent again. */
  async close(): Promise<void> {
    await within(Promise.all(this.#delivering), this.#shared().timeouts.closeMs);
  }
}
