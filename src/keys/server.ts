// Which server a key lives on.

import { existsSync } from "node:fs";
import { DIALECTS, type DialectName, formerDialect } from "../dialects/index.js";
import { AdapterError } from "../errors.js";
import type { ServerUser } from "../servers/pool.js";
import { OWN_SERVER, type ServerSetting } from "../servers/setting.js";
import type { Supervisor } from "../servers/supervisor.js";
import type { Settings } from "../settings/settings.js";
import type { ConversationRecord, ServerPlace } from "../store/records.js";
import type { Key } from "./key.js";

/** One key's use of the pool. Its callers keep the key in use, and it leaves its server when it is dropped. */
export class KeyServer implements ServerUser {
  readonly #key: Key;
  #current: Supervisor | undefined;

  constructor(key: Key) {
    this.#key = key;
  }

  /** The server that the key has used last. */
  get current(): Supervisor {
    return this.#current ?? this.#key.shared.servers.own;
  }

  get isAtRest(): boolean {
    return this.#key.runner.isAtRest;
  }

  get isAwaited(): boolean {
    return this.#key.runner.requests.some(({ caller }) => caller);
  }

  evict(): Promise<void> {
    const { runner, thread } = this.#key;
    // A key that has been given work meanwhile may be waiting for the pool, so this must not wait behind that.
    return runner.isAtRest ? runner.maintain(() => thread.unload()) : Promise.resolve();
  }

  /** The server that these settings name. The caller has the key to itself, as a conversation that is elsewhere moves there. */
  async named({ server }: Settings, signal?: AbortSignal): Promise<Supervisor> {
    const { records, thread, shared } = this.#key;
    const { servers, features } = shared;
    const wanted = { id: server?.id ?? OWN_SERVER, dialect: server?.dialect ?? servers.own.setting.dialect };
    const place = records.conversation && this.placeOf(records.conversation);
    const moves = place && (place.id !== wanted.id || place.dialect !== wanted.dialect);
    if (moves || this.current.setting.id !== wanted.id) await thread.unload();
    const supervisor = await this.use(server, signal);
    if (moves) for (const feature of features) await feature.move?.(this.#key, supervisor);
    // A move uses the old server too, which may have taken the new one's place.
    this.#current = moves ? await this.use(server, signal) : supervisor;
    if (server || moves) servers.leave(this, this.#current);
    if (this.#current.dialect.hasLargeChildren)
      await this.#waitFor((bound) => servers.reserveChild(this, bound), signal);
    return this.#current;
  }

  /** The server that has a conversation's threads or, with no conversation, the one that the key would get. */
  async holding(record: ConversationRecord | undefined): Promise<Supervisor> {
    const { name, shared } = this.#key;
    if (record) return this.at(this.placeOf(record));
    return this.use(shared.hasKeySettings ? (await shared.settings(name)).server : undefined);
  }

  /** The server at a place. If no setting names that any longer, one is started on its home. */
  async at({ id, dialect, home }: ServerPlace): Promise<Supervisor> {
    const { name, shared } = this.#key;
    const { servers } = shared;
    const known = servers.find(id);
    if (known?.setting.dialect === dialect) return this.use(known.setting);
    const { server } = id === OWN_SERVER ? { server: undefined } : await shared.settings(name);
    if (server?.id === id && (server.dialect ?? servers.own.setting.dialect) === dialect) return this.use(server);
    const variable = DIALECTS[dialect as DialectName]?.homeVariable;
    // The home of a remote server may be on another machine.
    if (!variable || (home ? !existsSync(home) : id !== OWN_SERVER)) {
      const message = `this key's conversation is on the ${dialect} server ${JSON.stringify(id)}, which no setting names any longer. Give the key that \`server\` for one more turn, or call closeConversation to start afresh`;
      throw new AdapterError("Unavailable", message, { code: "serverUnknown", retryable: false });
    }
    return this.use({
      id: `${dialect} at ${home}`,
      dialect: dialect as DialectName,
      env: home ? { [variable]: home } : undefined,
    });
  }

  /** Where a conversation's threads are. A record that does not say is from when the adapter's own server was the only one. */
  placeOf({ server }: ConversationRecord): ServerPlace {
    return server ?? { id: OWN_SERVER, dialect: formerDialect(this.#key.shared.servers.own.setting.dialect) };
  }

  /** Waits for a server to have a place: until `signal` aborts or, with none, for as long as a request may take. */
  async use(setting: ServerSetting | undefined, signal?: AbortSignal): Promise<Supervisor> {
    const { servers } = this.#key.shared;
    if (!setting || setting.id === OWN_SERVER) return servers.own;
    return this.#waitFor((bound) => servers.use(setting, this, bound), signal);
  }

  #waitFor<Place>(take: (bound: AbortSignal) => Promise<Place>, signal: AbortSignal | undefined): Promise<Place> {
    const { timeouts, limits } = this.#key.shared;
    const bound = signal ?? AbortSignal.timeout(timeouts.requestMs);
    return take(bound).catch((error) => {
      if (signal || !bound.aborted) throw error;
      const message = `all ${limits.maxServers} servers are in use (limits.maxServers). Try again, or raise that`;
      throw new AdapterError("LimitExceeded", message, { retryable: true });
    });
  }
}

/** The place of the threads that a server makes. */
export function placeIn({ setting, home }: Supervisor): ServerPlace {
  return { id: setting.id, dialect: setting.dialect, home };
}
