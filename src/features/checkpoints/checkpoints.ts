// A key's folder, as it was before and after each turn. The states are in a repository under the server's home, and
// the store says which belong to which turn.

import { createHash, randomUUID } from "node:crypto";
import { existsSync } from "node:fs";
import { rm } from "node:fs/promises";
import { join } from "node:path";
import type { FileChange } from "../../conversations/requests.js";
import { AdapterError } from "../../errors.js";
import type { KeyRecords } from "../../keys/records.js";
import type { Supervisor } from "../../servers/supervisor.js";
import { put, type RecordStore, trim } from "../../store/record-store.js";
import type { Checkpoint } from "../../store/records.js";

/** A folder's state before a turn that has no id yet. */
export type Before = Omit<Checkpoint, "turnId">;

const workspace = () => import("../../workspace/index.js");

/** The checkpoints of all keys. */
export class Checkpoints {
  readonly #store: RecordStore;
  readonly #supervisor: Supervisor;
  readonly #storePath: string | undefined;

  constructor(store: RecordStore, supervisor: Supervisor, storePath: string | undefined) {
    this.#store = store;
    this.#supervisor = supervisor;
    this.#storePath = storePath;
  }

  /** Takes the state of a folder that a turn is about to work in. */
  async before(records: KeyRecords, cwd: string): Promise<Before> {
    if (!(await this.#store.get("repository", records.key)))
      await records.write("intent", [put("repository", records.key, "", { id: randomUUID() })]);
    return { cwd, before: await this.#take(records.key, cwd) };
  }

  /** Stores that state under its turn. A turn that we did not start has an earlier host's, or else a late one. */
  async begin(records: KeyRecords, turnId: string, cwd: string, before: Before | undefined): Promise<Checkpoint> {
    const known = before ?? (await this.#store.get("checkpoint", records.key, turnId));
    const checkpoint = { ...(known ?? (await this.before(records, cwd))), turnId };
    await save(records, checkpoint);
    return checkpoint;
  }

  /** Takes the state after the turn, and gives what it has changed. */
  async end(records: KeyRecords, checkpoint: Checkpoint): Promise<FileChange[]> {
    const { cwd, before } = checkpoint;
    const after = await this.#take(records.key, cwd, true);
    await save(records, { ...checkpoint, after });
    return (await workspace()).changesOf(await this.#repository(records.key, cwd), cwd, [{ before, after }]);
  }

  /** What the turns from one to another have changed, by default from the first to the last. */
  async changes(key: string, { from, to }: { from?: string; to?: string }): Promise<FileChange[]> {
    const all = await this.#store.list("checkpoint", key);
    const [first, last] = [from ? find(all, from) : all[0], to ? find(all, to) : all.at(-1)];
    if (!first || !last) throw missing("the key has no checkpoints");
    if (!last.after) throw missing(`the turn ${last.turnId} was cut off, so it has no checkpoint of its end`);
    if (first.cwd !== last.cwd || all.indexOf(first) > all.indexOf(last))
      throw new AdapterError(
        "InvalidArgument",
        "`from` must not come after `to`, and both must have run in the same `cwd`",
      );
    const steps = all.slice(all.indexOf(first), all.indexOf(last) + 1).filter(({ cwd }) => cwd === last.cwd);
    return (await workspace()).changesOf(await this.#repository(key, last.cwd), last.cwd, steps);
  }

  /** Puts back the files that these turns changed, and gives those that it had to leave. Or it only `check`s that it can. */
  async undo(key: string, turnIds: string[], how: "check" | "do"): Promise<string[]> {
    const all = await this.#store.list("checkpoint", key);
    const steps = turnIds.map((id) => find(all, id));
    const { checkUndo, undo } = await workspace();
    const left: string[] = [];
    for (const cwd of new Set(steps.map((step) => step.cwd))) {
      const own = steps.filter((step) => step.cwd === cwd);
      left.push(
        ...((await (how === "check" ? checkUndo : undo)(
          await this.#repository(key, cwd),
          cwd,
          own,
          await this.#ours(),
        )) ?? []),
      );
    }
    return left;
  }

  /** Deletes a conversation's checkpoints. */
  async erase(records: KeyRecords): Promise<void> {
    const [found] = await this.#store.scan("repository", records.key);
    if (!found) return;
    await rm(await this.#folderOf(found.record.id), { recursive: true, force: true });
    await records.write("intent", [trim("repository", records.key, 0), trim("checkpoint", records.key, 0)]);
  }

  async #take(key: string, cwd: string, endsTurn = false): Promise<string> {
    return (await workspace()).takeState(await this.#repository(key, cwd), cwd, await this.#ours(), endsTurn);
  }

  /** These change with every turn, and must never be put back. */
  async #ours(): Promise<string[]> {
    return [await this.#home(), ...(this.#storePath ? [this.#storePath] : [])].filter(existsSync);
  }

  async #repository(key: string, cwd: string): Promise<string> {
    const { id = "" } = (await this.#store.get("repository", key)) ?? {};
    return join(await this.#folderOf(id), digest(cwd));
  }

  async #folderOf(id: string): Promise<string> {
    return join(await this.#home(), "codex-host", "checkpoints", digest(id));
  }

  async #home(): Promise<string> {
    const home = this.#supervisor.home ?? (await this.#supervisor.session()).client.home;
    if (home && existsSync(home)) return home;
    throw new AdapterError("Unsupported", "`checkpoints` needs a server whose CODEX_HOME is on this machine");
  }
}

function save(records: KeyRecords, checkpoint: Checkpoint): Promise<void> {
  return records.write("fact", [put("checkpoint", records.key, checkpoint.turnId, checkpoint)]);
}

function digest(text: string): string {
  return createHash("sha256").update(text).digest("hex").slice(0, 24);
}

function find(all: Checkpoint[], turnId: string): Checkpoint {
  const found = all.find((each) => each.turnId === turnId);
  if (found) return found;
  throw missing(`the turn ${JSON.stringify(turnId)} has no checkpoint`);
}

function missing(what: string): AdapterError {
  const message = `${what}. Only a turn that ran on this key with \`checkpoints: true\` has one`;
  return new AdapterError("InvalidArgument", message, { code: "checkpointMissing" });
}
