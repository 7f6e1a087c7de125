// Which key waits for which. That is in the store, since the keys of a circle may have different owners.

import { randomUUID } from "node:crypto";
import { AdapterError } from "../../errors.js";
import type { Key, Shared } from "../../keys/key.js";
import { put, remove } from "../../store/record-store.js";
import { backoff } from "../../waiting.js";

const [FIRST_PAUSE_MS, LONGEST_PAUSE_MS] = [50, 5000];

/** Runs `work`, in which `key` waits for the key `other`. It is refused if that one is waiting for this one. */
export async function whileWaiting<Result>(key: Key, other: string, work: () => Promise<Result>): Promise<Result> {
  const { name, records, shared } = key;
  const { store, mailbox } = shared;
  const id = randomUUID();
  try {
    await mailbox.showLife();
    await store.exclusively("waits", async () => {
      const cycle = await pathTo(shared, name, other);
      if (cycle) {
        const message = `the keys ${[name, ...cycle].map((each) => JSON.stringify(each)).join(" → ")} would each wait for the next. Call a key that is not waiting for this one`;
        throw new AdapterError("InvalidArgument", message, { code: "cycle" });
      }
      await records.write("intent", [put("wait", name, id, { for: other, from: mailbox.address })]);
    });
    return await work();
  } finally {
    await endWait(shared, name, id);
  }
}

/** Deletes a row, and tries until it is gone. It counts for as long as this process lives, even if that loses the key. */
function endWait(shared: Shared, key: string, id: string, failures = 0): Promise<void> {
  const write = ({ records }: Key): Promise<void> => records.write("intent", [remove("wait", key, id)]);
  return shared.keys.use(key, write).catch(() => {
    const again = (): unknown => shared.state !== "closed" && endWait(shared, key, id, failures + 1);
    setTimeout(again, Math.min(backoff(failures, FIRST_PAUSE_MS), LONGEST_PAUSE_MS)).unref();
  });
}

/** The keys by which `from` waits for `goal`, if it does. The rows of a process that has died do not count. */
async function pathTo(
  shared: Shared,
  goal: string,
  from: string,
  seen = new Set<string>(),
): Promise<string[] | undefined> {
  if (from === goal) return [from];
  if (seen.has(from)) return undefined;
  seen.add(from);
  for (const { record } of await shared.store.scan("wait", from)) {
    const rest = (await shared.mailbox.isAlive(record.from)) && (await pathTo(shared, goal, record.for, seen));
    if (rest) return [from, ...rest];
  }
}
