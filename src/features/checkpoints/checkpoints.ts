// A key's folder, as it was before and after each turn. The states are in a repository under the server's home, and
// the store says which belong to which turn.

import { once, setMaxListeners } from "node:events";
import { existsSync } from "node:fs";
import { mkdir } from "node:fs/promises";
import type { FileChange } from "../../conversations/requests.js";
import { AdapterError } from "../../errors.js";
import type { Key, Shared } from "../../keys/key.js";
import type { Supervisor } from "../../servers/supervisor.js";
import type { Settings } from "../../settings/settings.js";
import { put, type RecordStore, remove, trim } from "../../store/record-store.js";
import type { Checkpoint } from "../../store/records.js";
import type { Change } from "../../store/store.js";
import { ignore, within } from "../../waiting.js";
import type { Place, Step } from "../../workspace/index.js";
import { closedTo } from "../../workspace/ours.js";
import { Activity, type Authorship } from "./activity.js";
import { Folders, newFolderId } from "./folders.js";

/** What a rewind did to a key's folder. Paths are relative to its `cwd`. */
export interface Rewound {
  /** The files that it put back or took away. */
  changes: FileChange[];
  /** With `files`, a folder that has all that it removed or replaced, at those paths. It goes with the conversation. */
  saved?: string;
  /** What the turns changed and it could not undo. A path that ends in a slash stands for something in that folder. */
  left: string[];
}

/** A turn's checkpoint. Without `authorship`, its changes are its own. */
export type TurnCheckpoint = Checkpoint & { authorship?: Authorship };

/** A folder, and the paths that its key may not read. */
export type Folder = Pick<Settings["thread"], "cwd" | "hidden" | "readable">;

type Workspace = typeof import("../../workspace/index.js");

/** The checkpoints of all keys. */
export class Checkpoints {
  readonly #store: RecordStore;
  readonly #supervisor: Supervisor;
  readonly #storePath: string | undefined;
  readonly #closed = new AbortController();
  readonly #working = new Set<Promise<unknown>>();
  /** The folders of conversations that end with this adapter, because it has no store. */
  readonly #unstored = new Set<string>();

  constructor(store: RecordStore, supervisor: Supervisor, storePath: string | undefined) {
    this.#store = store;
    this.#supervisor = supervisor;
    this.#storePath = storePath;
    // Each key that is taking a checkpoint listens to it.
    setMaxListeners(0, this.#closed.signal);
  }

  /** Starts to delete what killed hosts have left under the server's home. */
  open({ servers: { own: supervisor }, keys, closed, log }: Shared): void {
    if (!supervisor.home) return;
    const sweeping = new Folders(supervisor.home).sweep().then(async () => {
      for (const { key } of await this.#store.scan("discarded")) await keys.use(key, (it) => this.erase(it));
    });
    this.#track(sweeping).catch((err) => {
      if (!closed.aborted) log("warn", { err }, "the checkpoints of a killed host could not be deleted");
    });
  }

  /** Gives the turns that are ending a moment for their last checkpoint, and then stops all work. */
  async close({ servers: { own: supervisor }, keys, timeouts, closed, log }: Shared): Promise<void> {
    // The adapter may first let its turns finish.
    if (!closed.aborted) await once(closed, "abort");
    await within(keys.quiet(), timeouts.closeMs);
    this.#closed.abort(closed.reason);
    await Promise.all(this.#working);
    for (const id of this.#unstored)
      await new Folders(supervisor.home ?? "")
        .erase(id)
        .catch((err) => log("warn", { err }, "a conversation's checkpoints could not be deleted"));
  }

  /** Announces that a turn is about to work in a folder. */
  async announce({ cwd = "." }: Folder): Promise<Activity> {
    return new Activity((await this.#folders()).running, cwd);
  }

  /** Stores the state of a key's folder, and gives its id. */
  async take(key: Key, folder: Folder, how: { endsTurn?: true; signal?: AbortSignal } = {}): Promise<string> {
    await this.#idFor(key);
    const [folders, place] = [await this.#folders(), await this.#place(key, folder)];
    const taking = { endsTurn: how.endsTurn, others: () => folders.repositories(place.cwd) };
    return this.#work(
      (workspace, signal) => workspace.takeState({ ...place, signal }, taking),
      key.shared.timeouts.checkpointMs,
      how.signal,
    );
  }

  save(key: Key, checkpoint: TurnCheckpoint): Promise<void> {
    return key.records.write("fact", [put("checkpoint", key.name, checkpoint.turnId, checkpoint)]);
  }

  /** What some turns in one folder have changed. */
  async changesOf(key: Key, cwd: string, steps: Step[]): Promise<FileChange[]> {
    const place = await this.#place(key, { cwd });
    return this.#work(
      (workspace, signal) => workspace.changesOf({ ...place, signal }, steps),
      key.shared.timeouts.checkpointMs,
    );
  }

  /** What the turns from one to another have changed, by default from the first to the last. */
  async changes(key: Key, { from, to }: { from?: string; to?: string }): Promise<FileChange[]> {
    const all = await this.#all(key);
    const [first, last] = [from ? find(all, from) : all[0], to ? find(all, to) : all.at(-1)];
    if (!first || !last) throw missing("the key has no checkpoints");
    if (!last.after) throw missing(`the turn ${last.turnId} was cut off, so it has no checkpoint of its end`);
    if (first.cwd !== last.cwd || all.indexOf(first) > all.indexOf(last))
      throw new AdapterError(
        "InvalidArgument",
        "`from` must not come after `to`, and both must have run in the same `cwd`",
      );
    const steps = all.slice(all.indexOf(first), all.indexOf(last) + 1).filter(({ cwd }) => cwd === last.cwd);
    return this.changesOf(key, last.cwd, steps);
  }

  /** Throws if the files that these turns changed cannot be put back. */
  async checkUndo(key: Key, turnIds: string[]): Promise<void> {
    for (const [place, steps] of await this.#stepsToUndo(key, turnIds))
      await this.#work((workspace, signal) => workspace.checkUndo({ ...place, signal }, steps));
  }

  /** Puts back the files that these turns changed. */
  async undo(key: Key, turnIds: string[]): Promise<Rewound> {
    const saved = (await this.#folders()).saved(await this.#idOf(key), turnIds[0] ?? "");
    let [changes, left]: [FileChange[], string[]] = [[], []];
    for (const [place, steps] of await this.#stepsToUndo(key, turnIds)) {
      const done = await this.#work((workspace, signal) => workspace.undo({ ...place, signal }, steps, saved));
      [changes, left] = [changes.concat(done.changes), left.concat(done.left)];
    }
    return { changes, saved, left };
  }

  /** The folder that a turn ran in, and its state before the turn. */
  async before(key: Key, turnId: string): Promise<{ cwd: string; before: string }> {
    return find(await this.#all(key), turnId);
  }

  /** Gives a folder of `key` the files of another key's state. */
  async copy(
    from: { key: Key; cwd: string; state: string },
    key: Key,
    folder: Folder,
  ): Promise<{ saved: string; left: string[] }> {
    const id = await this.#idFor(key);
    const [source, place] = [await this.#place(from.key, from), await this.#place(key, folder)];
    const saved = (await this.#folders()).saved(id, from.state);
    const left = await this.#work((workspace, signal) =>
      workspace.copyState({ ...source, signal }, from.state, { ...place, signal }, saved),
    );
    return { saved, left };
  }

  /** Where the conversation of an isolated key has its HOME. */
  async homeOf(key: Key): Promise<string> {
    const { home, outlivesHosts } = this.#supervisor;
    // Some agents make their home only with their first thread.
    if (home && !outlivesHosts) await mkdir(home, { recursive: true, mode: 0o700 });
    return (await this.#folders("isolation")).keyHome(await this.#idFor(key));
  }

  /** The changes that take a conversation's checkpoints from it, and note its folders for `erase`. */
  async discard({ name }: Key): Promise<Change[]> {
    const found = await this.#store.scan("repository", name);
    const noted = found.map(({ record }) => put("discarded", name, record.id, record));
    return [trim("repository", name, 0), trim("checkpoint", name, 0), ...noted];
  }

  /** Deletes the folders that a key has discarded: its checkpoints, its HOME, and what its rewinds have saved. */
  async erase({ name, records }: Key): Promise<void> {
    for (const { id } of await this.#store.scan("discarded", name)) {
      await (await this.#folders()).erase(id);
      this.#unstored.delete(id);
      await records.write("fact", [remove("discarded", name, id)]);
    }
  }

  #all(key: Key): Promise<TurnCheckpoint[]> {
    return this.#store.list("checkpoint", key.name);
  }

  /** The turns, by the folder that they ran in. */
  async #stepsToUndo(key: Key, turnIds: string[]): Promise<[Place, Step[]][]> {
    const all = await this.#all(key);
    const turns = turnIds.map((turnId) => find(all, turnId));
    // What changed during a turn that ran no tool counts as having changed before it.
    const stepOf = ({ before, after, authorship }: TurnCheckpoint): Step =>
      authorship === "none"
        ? { before: after ?? before, after }
        : { before, after, doubtful: authorship === "doubtful" };
    return Promise.all(
      Array.from(
        new Set(turns.map(({ cwd }) => cwd)),
        async (cwd): Promise<[Place, Step[]]> => [
          await this.#place(key, { cwd }),
          turns.filter((turn) => turn.cwd === cwd).map(stepOf),
        ],
      ),
    );
  }

  /** Runs work in the workspace, which stops at a close, with the caller's signal or after `timeoutMs`. */
  async #work<Result>(
    work: (workspace: Workspace, signal: AbortSignal) => Promise<Result>,
    timeoutMs?: number,
    callers?: AbortSignal,
  ): Promise<Result> {
    const stop = new AbortController();
    const follow = (): void => stop.abort(callers?.aborted ? callers.reason : this.#closed.signal.reason);
    const expire = (): void => {
      const message = `a checkpoint took more than ${timeoutMs} ms (timeouts.checkpointMs). List large folders in a .gitignore, or raise the limit`;
      stop.abort(new AdapterError("Timeout", message, { code: "checkpointFailed" }));
    };
    const timer = timeoutMs ? setTimeout(expire, timeoutMs) : undefined;
    const signals = [this.#closed.signal, callers];
    for (const signal of signals) signal?.addEventListener("abort", follow);
    if (signals.some((signal) => signal?.aborted)) follow();
    try {
      return await this.#track(import("../../workspace/index.js").then((workspace) => work(workspace, stop.signal)));
    } finally {
      clearTimeout(timer);
      for (const signal of signals) signal?.removeEventListener("abort", follow);
    }
  }

  #track<Result>(work: Promise<Result>): Promise<Result> {
    const over: Promise<unknown> = work.catch(ignore).then(() => this.#working.delete(over));
    this.#working.add(over);
    return work;
  }

  async #place(key: Key, folder: Folder): Promise<Place> {
    const { cwd = "." } = folder;
    const folders = await this.#folders();
    const ours = closedTo(folder, [folders.home, this.#storePath]);
    return {
      cwd,
      repository: folders.repository(await this.#idOf(key), cwd),
      scratch: folders.scratch,
      ours,
      limits: key.shared.limits,
    };
  }

  async #idOf(key: Key): Promise<string> {
    return (await this.#store.get("repository", key.name))?.id ?? "";
  }

  /** The id of the conversation's folder, which it gets at its first checkpoint or with its HOME. */
  async #idFor(key: Key): Promise<string> {
    const known = await this.#idOf(key);
    if (known) return known;
    const { sharesStore } = key.shared;
    const id = newFolderId(!sharesStore);
    if (!sharesStore) this.#unstored.add(id);
    await key.records.write("intent", [put("repository", key.name, "", { id })]);
    return id;
  }

  async #folders(setting = "checkpoints"): Promise<Folders> {
    const home = this.#supervisor.home ?? (await this.#supervisor.session()).client.home;
    if (home && existsSync(home)) return new Folders(home);
    throw new AdapterError("Unsupported", `\`${setting}\` needs a server whose CODEX_HOME is on this machine`);
  }
}

function find(all: TurnCheckpoint[], turnId: string): TurnCheckpoint {
  const found = all.find((each) => each.turnId === turnId);
  if (found) return found;
  throw missing(`the turn ${JSON.stringify(turnId)} has no checkpoint`);
}

function missing(what: string): AdapterError {
  const message = `${what}. Only a turn that ran on this key with \`checkpoints: true\` has one`;
  return new AdapterError("InvalidArgument", message, { code: "checkpointMissing" });
}
