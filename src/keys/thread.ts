import { randomUUID } from "node:crypto";
import { existsSync } from "node:fs";
import type { Ending } from "../conversations/signals.js";
import type { Thread } from "../dialects/contract/thread.js";
import { offered } from "../dialects/dialect.js";
import { AdapterError, detailsOf, messageOf, missingCwd, unlessMissing } from "../errors.js";
import type { ServerSession } from "../servers/session.js";
import { changedSettings, type Settings } from "../settings/settings.js";
import { put, remove } from "../store/record-store.js";
import type { ConversationRecord, ServerPlace } from "../store/records.js";
import { ignore, within } from "../waiting.js";
import type { Key } from "./key.js";
import { placeIn } from "./server.js";
import { deleteSpares, spare } from "./spare-threads.js";

/** Stands in a fingerprint for a setting that a thread which was made elsewhere does not have. */
export const FOREIGN = "foreign";

/** A key's thread, while the child has it loaded. */
export interface Loaded {
  session: ServerSession;
  thread: Thread;
  settings: Settings;
}

/** One key's thread: started, resumed, migrated and unloaded. Its caller owns the key, and has it to itself. */
export class KeyThread {
  readonly #key: Key;
  #loaded: Loaded | undefined;

  constructor(key: Key) {
    this.#key = key;
  }

  get loaded(): Loaded | undefined {
    return this.#loaded;
  }

  /** Has the thread loaded with these settings, and no delivery left open: as it is, resumed, migrated or started. */
  async load(settings: Settings): Promise<Loaded> {
    const { records, inbox, server } = this.#key;
    await server.named(settings);
    const migrating = mustMigrate(records.conversation, settings);
    if (records.deliveries.length > 0) await inbox.resolve((await this.#load(settings, false)).thread);
    const loaded = await this.#load(settings, migrating);
    const { fingerprint = {} } = records.conversation ?? {};
    // An outdated thread is migrated only if its settings are current. Under "keep", that would give it the new tools
    // too.
    const catchesUp = loaded.thread.isOutdated && changedSettings(fingerprint, settings.fingerprint).length === 0;
    return catchesUp ? this.#load(settings, true) : loaded;
  }

  /** Has the thread loaded, and not migrated. After a crash, the server lists all of its turns only then. */
  async reopen(settings: Settings): Promise<Loaded> {
    await this.#key.server.named(settings);
    // This is called only because it throws on settings that the thread cannot follow.
    mustMigrate(this.#key.records.conversation, settings);
    return this.#load(settings, false);
  }

  /** If the server is still running an interrupted turn on the thread, loaded or not, waits for that to end. */
  overrun(signal?: AbortSignal): Promise<Ending | undefined> | undefined {
    const threadId = this.#key.records.conversation?.threadId;
    return threadId === undefined ? undefined : this.#key.server.current.overruns?.wait(threadId, signal);
  }

  /** Unloads the thread, if it is loaded. It stays on disk. */
  async unload(): Promise<void> {
    const { runner, records } = this.#key;
    const { log } = this.#key.shared;
    const loaded = this.#loaded;
    this.#loaded = undefined;
    this.#key.shared.keys.leavePlace(this.#key);
    // The server may have started a turn since the caller looked. Once detached, it would never be heard to end.
    if (runner.active) {
      runner.active.running?.stop();
      await runner.turnOver();
    }
    if (!loaded?.session.alive) return;
    // Nobody will wait for the thread of a conversation that has ended.
    if (!records.conversation) loaded.session.overruns.end(loaded.thread.id);
    if (runner.state.leftovers) await this.endWork(loaded);
    this.#detach(loaded);
    await loaded.thread
      .unload()
      .catch((err) => loaded.session.alive && log("warn", { key: records.key, err }, "a thread could not be unloaded"));
  }

  /** Ends the thread's commands and sub-agents, whichever turn started them. */
  async endWork(loaded = this.#loaded): Promise<void> {
    if (!loaded?.session.alive) return;
    const { session, thread } = loaded;
    await within(
      session.endWork(thread, session.machine.hasCommands(thread.id)),
      this.#key.shared.timeouts.interruptMs,
    );
  }

  /** The server has unloaded the thread by itself. The key's next turn resumes it. */
  forget(): void {
    const loaded = this.#loaded;
    if (!loaded) return;
    this.#loaded = undefined;
    void this.#key.runner.maintain(async () => {
      if (this.#loaded?.thread.id !== loaded.thread.id) this.#detach(loaded);
    });
  }

  #detach({ session, thread }: Loaded): void {
    session.perform(session.machine.forgetWork(thread.id));
    for (const id of [thread.id, ...session.machine.subAgentsOf(thread.id)]) session.replayFilter?.forget(id);
    session.machine.detach(thread.id);
  }

  async #load(settings: Settings, migrating: boolean): Promise<Loaded> {
    const { records } = this.#key;
    const supervisor = this.#key.server.current;
    const loaded = this.#loaded;
    const { cwd } = settings.thread;
    // A server that we did not start may be on another machine.
    if (cwd && !supervisor.outlivesHosts && !existsSync(cwd)) throw missingCwd(cwd);
    if (!migrating && loaded?.session.alive && loaded.settings.hash === settings.hash)
      return Object.assign(loaded, { settings });
    // The server keeps a loaded thread's old settings without a word.
    await this.unload();
    const session = await supervisor.session();
    await this.#key.shared.keys.takePlace(this.#key);
    let { thread } = settings;
    for (const feature of this.#key.shared.features)
      if (feature.loading) thread = await feature.loading(this.#key, thread);
    const complete = { ...settings, thread };
    const record = records.conversation;
    if (migrating)
      offered(session.client.archive?.reviseThread, 'onSettingsChange: "migrate"', supervisor.info.dialect);
    const revised = record && migrating && (await this.#revise(session, record, complete));
    if (revised) return revised;
    const resumed =
      record?.threadId && !migrating
        ? await this.#resume(session, record, complete).catch((error) => {
            // A thread that is being attached has no memo yet, and is not the key's to change.
            if (Object(error).code !== "providerMissing" || record.memo === undefined) throw error;
            const fields = { key: records.key, code: "providerMissing" };
            this.#key.shared.log(
              "warn",
              fields,
              "the conversation's model provider is gone, so it moves to the current one",
            );
            return this.#revise(session, record, complete, ["provider"]);
          })
        : undefined;
    return resumed || this.#start(session, complete);
  }

  /** Goes on with a copy of the thread that has these settings. It gives nothing if there is no thread to copy. */
  async #revise(
    session: ServerSession,
    former: ConversationRecord,
    settings: Settings,
    also: string[] = [],
  ): Promise<Loaded | undefined> {
    const key = this.#key;
    const { name, records } = key;
    const { archive } = session.client;
    if (!archive?.reviseThread) return undefined;
    const { threadId: id } = former;
    const { fingerprint } = settings;
    const changed = [...changedSettings(former.fingerprint, fingerprint), ...also];
    const threadId = randomUUID();
    await records.write("intent", [spare(key, threadId)]);
    try {
      const memo = await archive.reviseThread(id, threadId, settings.thread, former.memo, changed);
      // The conversation changes over only once the server has shown that it can load the copy.
      await (await session.client.resumeThread(threadId, settings.thread, memo)).unload();
      // Whoever made a thread elsewhere may still want it there.
      const isOurs = !Object.values(former.fingerprint).includes(FOREIGN);
      await records.setConversation({ ...(records.conversation ?? former), threadId, memo, fingerprint }, [
        remove("closed", name, threadId),
        isOurs ? spare(key, id) : put("closed", name, id, { id }),
      ]);
    } catch (error) {
      // A write that has failed may yet land, and the copy is then the conversation.
      if (Object(error).kind !== "Store") await deleteSpares(key, archive);
      return unlessLost(former, error);
    }
    await deleteSpares(key, archive);
    return records.conversation && this.#resume(session, records.conversation, settings);
  }

  async #resume(session: ServerSession, record: ConversationRecord, settings: Settings): Promise<Loaded | undefined> {
    const { key } = this.#key.records;
    // A server that forgets its threads may since have given this id to another key.
    if ((session.machine.ownerOf(record.threadId) ?? key) !== key) {
      return unlessLost(
        record,
        new AdapterError("Server", "its id now names another thread", { code: "threadMissing" }),
      );
    }
    // Listen first: the thread's usage is replayed right behind the reply.
    session.machine.attach(record.threadId, key, "resumed");
    // The server may also begin a turn right behind the reply. It cannot be adopted until the thread counts as loaded.
    const release = session.holdTurns(record.threadId);
    // On a server that we did not start it may be at work. Unless someone is picking that turn up, it must be stopped.
    const mustBeIdle = session.replayFilter?.hold(record.threadId);
    try {
      const resume = (): Promise<Thread> => session.client.resumeThread(record.threadId, settings.thread, record.memo);
      let thread = await resume();
      if (mustBeIdle && thread.rejoining?.wasAtWork) {
        await thread.leftovers?.halt(thread.id);
        // A thread takes our settings only when it is loaded idle, so it is loaded again.
        await thread.unload();
        thread = await resume();
      }
      this.#loaded = { session, thread, settings };
      return this.#loaded;
    } catch (error) {
      session.machine.detach(record.threadId);
      const { current } = this.#key.server;
      if (!current.dialect.needsTranscript) return unlessLost(record, error);
      unlessMissing(error);
      for (const feature of this.#key.shared.features) await feature.move?.(this.#key, current);
      return undefined;
    } finally {
      if (mustBeIdle) session.replayFilter?.release(record.threadId);
      release();
    }
  }

  /** Starts a new thread, and stores it as the key's conversation. */
  async #start(session: ServerSession, settings: Settings): Promise<Loaded> {
    const { records } = this.#key;
    const supervisor = this.#key.server.current;
    const thread = await session.client.startThread(settings.thread, this.#key.shared.extra("thread", records.key));
    const record = newRecord(thread, settings.fingerprint, placeIn(supervisor));
    try {
      await records.setConversation({ ...record, total: records.conversation?.total });
    } catch (error) {
      await thread.unload().catch(ignore);
      throw error;
    }
    session.machine.attach(thread.id, records.key, "fresh");
    this.#loaded = { session, thread, settings };
    return this.#loaded;
  }
}

/** The record of a thread that is new to us. */
export function newRecord(
  { id, memo }: Pick<Thread, "id" | "memo">,
  fingerprint: Settings["fingerprint"],
  server: ServerPlace,
): ConversationRecord {
  const context = { estimate: 0, correction: 0 };
  return { threadId: id, server, memo, fingerprint, hasHistory: false, context, updatedAt: Date.now() };
}

/** The threads that go when a conversation does, the newest first. */
export function ownThreads({ threadId, formerThreads = [] }: ConversationRecord): string[] {
  return [threadId, ...formerThreads.flatMap(({ id, own }) => (own ? id : [])).reverse()].filter(Boolean);
}

/** The threads that hold a conversation's history, its own or not, oldest first. */
export function allThreads({ threadId, formerThreads = [] }: ConversationRecord): string[] {
  return [...formerThreads.map(({ id }) => id), threadId].filter(Boolean);
}

/** Rethrows an error, unless it says that a thread is missing which never recorded anything. */
export function unlessLost({ hasHistory }: ConversationRecord, error: unknown): undefined {
  unlessMissing(error);
  if (!hasHistory) return undefined;
  const message = `the history of this key is gone from the server (${messageOf(error)}). Start it with the home folder that it had before, or call closeConversation to start afresh`;
  throw new AdapterError("Server", message, detailsOf(error as AdapterError));
}

function mustMigrate(record: ConversationRecord | undefined, settings: Settings): boolean {
  const changed = record?.threadId ? changedSettings(record.fingerprint, settings.fingerprint) : [];
  // Keeping the old provider would spend somebody else's credentials.
  if (changed.length === 0 || (settings.onChange === "keep" && !changed.includes("provider"))) return false;
  if (settings.onChange === "migrate") return true;
  throw new AdapterError(
    "InvalidArgument",
    `this key's ${changed.join(", ")} changed, which its thread cannot follow. Set onSettingsChange to "migrate" (the same history with the new ones) or "keep" (the old tools and instructions), or call closeConversation to start afresh`,
    { code: "settingsChanged" },
  );
}
