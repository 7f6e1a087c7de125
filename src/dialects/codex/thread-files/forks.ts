import { basename } from "node:path";
import { ignore } from "../../../waiting.js";
import { filesIn, linesIn, metaOf } from "./rollout.js";

/** A thread whose file continues another's. */
interface Fork {
  id: string;
  path: string;
  /** The id in the name of that other file. */
  base: string;
  madeAt: number;
}

/** Finds the forks in a home. A file's first line never changes, so each is read once. */
export class Forks {
  #read = new Map<string, Fork | undefined>();

  /** The other threads that continue one of these. A sub-agent's goes with its parent, and does not count. */
  async of(home: string, ids: string[]): Promise<Fork[]> {
    const paths = await filesIn(home);
    const own = paths.filter((path) => ids.some((id) => basename(path).includes(id)));
    if (own.length === 0) return [];
    const read = new Map<string, Fork | undefined>();
    for (const path of paths.filter((each) => !own.includes(each))) {
      const meta = this.#read.has(path) ? undefined : await metaOf(path).catch(ignore);
      const { id, history_base: base, parent_thread_id: parent, timestamp = "" } = meta ?? {};
      if (id)
        read.set(path, base && !parent ? { id, path, base: base.thread_id, madeAt: Date.parse(timestamp) } : undefined);
      else if (this.#read.has(path)) read.set(path, this.#read.get(path));
    }
    this.#read = read;
    return [...read.values()].flatMap((fork) =>
      fork && own.some((path) => path.endsWith(`${fork.base}.jsonl`)) ? fork : [],
    );
  }

  /** The ids of those that were made between two times, and have had no turn of their own. */
  async unused(home: string, id: string, from: number, to: number): Promise<string[]> {
    const unused: string[] = [];
    for (const { id: fork, path, madeAt } of await this.of(home, [id]))
      if (madeAt >= from && madeAt <= to && !(await hasTurn(path))) unused.push(fork);
    return unused;
  }
}

async function hasTurn(path: string): Promise<boolean> {
  for await (const { payload } of linesIn({ path })) if (payload?.type === "task_started") return true;
  return false;
}
