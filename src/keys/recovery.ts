// A turn or a call has a record for as long as it runs. One that a key's new owner finds was cut off.

import { defined } from "../defined.js";
import type { Log } from "../log.js";
import type { RecordStore } from "../store/record-store.js";
import type { InboxEntry, JournalEntry, Recovered, TurnRecord } from "../store/records.js";
import type { Key } from "./key.js";
import type { KeyRecords } from "./records.js";

const LOST =
  "the job was lost: its host stopped while it ran, so it may or may not have had its effect. It was not run again";

/** A turn that was cut off. */
export type CutOffTurn = Recovered["turns"][number] & Pick<TurnRecord, "payer">;

/** Finds what dead owners left behind, and keeps it for `recovered()`. */
export class Recovery {
  readonly #store: RecordStore;
  readonly #outliveHosts: boolean;
  readonly #turns = new Map<string, CutOffTurn>();
  readonly #calls = new Map<string, Recovered["calls"][number]>();

  /** Where turns `outliveHosts`, one is cut off only once the server has said so. */
  constructor(store: RecordStore, outliveHosts: boolean) {
    this.#store = store;
    this.#outliveHosts = outliveHosts;
  }

  get found(): Recovered {
    return { turns: this.turns.map(({ payer, ...turn }) => turn), calls: [...this.#calls.values()] };
  }

  get turns(): CutOffTurn[] {
    return [...this.#turns.values()];
  }

  /** Looks at every key that has no owner. It changes nothing, so another crash loses no report. */
  async survey(log: Log): Promise<void> {
    const store = this.#store;
    const open = [...(await store.scan("turn")), ...(await store.scan("launch"))];
    for (const key of new Set(open.map(({ key }) => key))) {
      if (!(await store.claim(key))) continue;
      await this.#look(key).catch((err) => {
        if (err.code !== "damagedRecord") throw err;
        log("error", { key, err }, "a key's records cannot be read");
      });
      await store.release(key);
    }
  }

  /** Ends what a key's last owner left open. The model is told of its lost jobs. */
  async recover({ records }: Key): Promise<void> {
    const [turns, calls] = await this.#look(records.key);
    if (turns.length + calls.length === 0) return;
    const reports = calls.flatMap(({ id, name, callId, background }): InboxEntry[] =>
      background ? [{ id, deliver: "next", result: { name, callId, success: false, output: LOST } }] : [],
    );
    await records.endCutOff(
      turns,
      calls.map((call) => ({ ...call, status: "unknown" })),
      reports,
    );
  }

  /** Ends turns that could not be picked up. */
  cutOff(records: KeyRecords, turns: TurnRecord[]): Promise<void> {
    this.#note(
      records.key,
      turns.filter(({ givenUp }) => !givenUp),
    );
    return records.endCutOff(turns, [], []);
  }

  /** A key has been deleted. */
  forget(key: string): void {
    for (const reports of [this.#turns, this.#calls])
      for (const [id, report] of reports) if (report.key === key) reports.delete(id);
  }

  async #look(key: string): Promise<[TurnRecord[], JournalEntry[]]> {
    const [turns, calls] = await Promise.all([
      this.#outliveHosts ? [] : this.#store.list("turn", key).then((all) => all.filter(({ outlives }) => !outlives)),
      this.#store.list("launch", key),
    ]);
    this.#note(key, turns);
    for (const { id, status, ...call } of calls) this.#calls.set(id, { key, ...call });
    return [turns, calls];
  }

  #note(key: string, turns: TurnRecord[]): void {
    for (const { id, turnId, idempotencyKey, toolStarted, startedAt, payer } of turns)
      this.#turns.set(id, defined({ key, turnId, idempotencyKey, toolStarted, startedAt, payer }));
  }
}
