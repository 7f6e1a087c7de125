// A host that dies under a turn may not have reported all of its model requests, and never reports the one that is open.

import type { PastRequests } from "../../dialects/contract/client.js";
import type { Feature } from "../../keys/feature.js";
import type { Key, Shared } from "../../keys/key.js";
import type { CutOffTurn } from "../../keys/recovery.js";
import { reportId, type UsageReports } from "./reports.js";

/** Reports the requests of turns that were cut off: those found at the start, and those found as a key is taken over. */
export class CutOffUsage implements Feature {
  readonly #reports: UsageReports;
  readonly #done = new Set<string>();

  constructor(reports: UsageReports) {
    this.#reports = reports;
  }

  /** Does not wait for the keys' next use, which may never come. */
  async resume({ recovery, keys, log }: Shared): Promise<void> {
    for (const turn of recovery.turns)
      await keys
        .use(turn.key, (key) => this.#report(key, turn))
        .catch((err) =>
          log("warn", { key: turn.key, err }, "a cut-off turn's usage is reported at its key's next use"),
        );
  }

  async owned(key: Key): Promise<void> {
    for (const turn of key.shared.recovery.turns) if (turn.key === key.name) await this.#report(key, turn);
  }

  async #report({ name: key, server, shared }: Key, { startedAt, payer, ...turn }: CutOffTurn): Promise<void> {
    const name = `${key} ${startedAt}`;
    if (this.#done.has(name)) return;
    const record = await shared.store.get("conversation", key);
    this.#done.add(name);
    if (!record) return;
    const supervisor = await server.holding(record).catch(() => undefined);
    // An adapter that closed under the turn has seen its end, and reported it.
    if (record.updatedAt > startedAt && !supervisor?.outlivesHosts) return;
    const found = await supervisor
      ?.session()
      .then(({ client }) => client.requestsSince?.(record.threadId, startedAt))
      .catch(() => undefined);
    const past: PastRequests[] = found ?? [{ threadId: record.threadId, ended: [], wasOpen: true }];
    const turnId = past[0]?.turnId ?? turn.turnId;
    for (const { threadId, model, ended, wasOpen } of past) {
      const source = payer || threadId !== record.threadId ? "subAgent" : "turn";
      const about = { key, turnId, ...payer, threadId, model, source, recovered: true, context: undefined } as const;
      for (const { usage, position } of ended)
        this.#reports.send({ id: reportId(about.turnId, threadId, position), ...about, usage });
      const usage = { inputTokens: 0, outputTokens: 0 };
      if (wasOpen) this.#reports.send({ id: `${threadId}:${startedAt}:open`, ...about, usage, uncounted: true });
    }
  }
}
