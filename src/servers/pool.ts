// The servers that keys live on. The adapter's own always runs. Any other starts on first use, stops when it is idle,
// and gives way when more are wanted than may run at once.

import { canonical } from "../defined.js";
import { AdapterError } from "../errors.js";
import { type Deferred, deferred, ignore, unlessAborted } from "../waiting.js";
import { OWN_SERVER, type ServerSetting } from "./setting.js";
import type { Supervisor } from "./supervisor.js";

/** A key, as far as the pool must know it. */
export interface ServerUser {
  /** Whether it could leave its server without harm. */
  readonly isAtRest: boolean;
  /** Whether a turn that has a place is waiting for it. It then gets a server past the limit, or neither could go on. */
  readonly isAwaited?: boolean;
  /** Unloads its thread, after which it leaves. */
  evict(): Promise<void>;
}

interface Member {
  setting: string;
  supervisor: Supervisor;
  users: Set<ServerUser>;
  /** Whether it has a place among the servers that run. */
  hasPlace: boolean;
  usedAt: number;
  timer?: NodeJS.Timeout;
}

/** All of an adapter's servers. */
export class Servers {
  readonly own: Supervisor;
  readonly #make: (setting: ServerSetting) => Promise<Supervisor>;
  readonly #bounds: { maxServers: number; idleMs: number };
  readonly #members = new Map<string, Member>();
  /** The keys that have a large child to themselves, the longest idle first. */
  readonly #withChild = new Set<ServerUser>();
  /** The users that were refused a place and are waiting for one. They do not keep the server that they had before. */
  readonly #waiting = new Set<ServerUser>();
  /** One change to the pool at a time. */
  #changing: Promise<unknown> = Promise.resolve();
  #rested: Deferred<void> = deferred();
  #closed: AdapterError | undefined;

  constructor(
    own: Supervisor,
    make: (setting: ServerSetting) => Promise<Supervisor>,
    bounds: { maxServers: number; idleMs: number },
  ) {
    this.own = own;
    this.#make = make;
    this.#bounds = bounds;
  }

  all(): Supervisor[] {
    return [this.own, ...Array.from(this.#members.values(), ({ supervisor }) => supervisor)];
  }

  /** The server with this id, if a key has named it so far. */
  find(id: string): Supervisor | undefined {
    return id === OWN_SERVER ? this.own : this.#members.get(id)?.supervisor;
  }

  /** Gives a server, which keeps its place until `user` leaves. It waits for a place while every other is in use. */
  async use(setting: ServerSetting | undefined, user: ServerUser, signal: AbortSignal): Promise<Supervisor> {
    if (!setting || setting.id === OWN_SERVER) return this.own;
    for (;;) {
      const member = this.#members.get(setting.id);
      if (member?.hasPlace && member.setting === this.#spell(setting)) {
        member.users.add(user);
        return member.supervisor;
      }
      const rested = this.#rested.promise;
      const placing = this.#changing.then(() => this.#place(setting, user));
      this.#changing = placing.catch(ignore);
      if (!(await placing)) await unlessAborted(rested, signal).finally(() => this.#waiting.delete(user));
    }
  }

  /** Makes room for a key's own child, until the key leaves. It waits while `maxServers` others are in use. */
  async reserveChild(user: ServerUser, signal: AbortSignal): Promise<void> {
    const withChild = this.#withChild;
    while (!withChild.has(user)) {
      if (this.#closed) throw this.#closed;
      const isFull = withChild.size >= this.#bounds.maxServers;
      const idlest = isFull ? [...withChild].find(({ isAtRest }) => isAtRest) : undefined;
      if (isFull && !idlest && !user.isAwaited) await unlessAborted(this.#rested.promise, signal);
      else withChild.add(user);
      if (idlest && withChild.delete(idlest)) await idlest.evict().catch(ignore);
    }
  }

  /** A key has come to rest, or has just been used. */
  touch(user: ServerUser): void {
    if (this.#members.size + this.#withChild.size === 0) return;
    if (this.#withChild.delete(user)) this.#withChild.add(user);
    for (const member of this.#members.values()) if (member.users.has(user)) member.usedAt = performance.now();
    this.#rested.resolve();
    this.#rested = deferred();
  }

  /** A key no longer needs any server, or any but `kept`. */
  leave(user: ServerUser, kept?: Supervisor): void {
    for (const member of this.#members.values()) {
      if (member.supervisor === kept || !member.users.delete(user) || member.users.size > 0) continue;
      clearTimeout(member.timer);
      const stop = (): void => {
        this.#changing = this.#changing.then(() => (member.users.size === 0 ? this.#stop(member) : undefined));
      };
      member.timer = setTimeout(stop, member.usedAt + this.#bounds.idleMs - performance.now()).unref();
    }
    this.touch(user);
    if (!kept?.dialect.hasLargeChildren) this.#withChild.delete(user);
  }

  /** Fails what is in progress with `error`, and stops every server for good. */
  async close(error: AdapterError): Promise<void> {
    this.#closed = error;
    this.#rested.resolve();
    for (const { timer } of this.#members.values()) clearTimeout(timer);
    await Promise.all(this.all().map((supervisor) => supervisor.close(error)));
  }

  /** Gives a server a place, with these settings. False if one that would have to stop for that is in use. */
  async #place(given: ServerSetting, user: ServerUser): Promise<boolean> {
    const setting = this.#spell(given);
    const former = this.#members.get(given.id);
    // Settings that are refused must stop no server. Making a supervisor starts no child.
    const member: Member =
      former?.setting === setting
        ? former
        : { setting, supervisor: await this.#make(given), users: new Set(), hasPlace: false, usedAt: 0 };
    const yielding = member.hasPlace || this.#closed ? [] : this.#yieldingTo(former, user);
    if (!yielding) {
      this.#waiting.add(user);
      return false;
    }
    await Promise.all(yielding.map((other) => this.#stop(other, user)));
    if (member !== former) {
      await former?.supervisor.close(
        new AdapterError("Unavailable", "the server's settings have changed", { code: "restarted" }),
      );
    }
    if (this.#closed) throw this.#closed;
    this.#members.set(given.id, Object.assign(member, { hasPlace: true, usedAt: performance.now() }));
    member.users.add(user);
    return true;
  }

  /** The servers that must stop so that another can run, or nothing while they are in use. `former` has that one's id. */
  #yieldingTo(former: Member | undefined, user: ServerUser): Member[] | undefined {
    const isIdle = ({ users }: Member): boolean =>
      [...users].every((other) => other.isAtRest || other === user || this.#waiting.has(other));
    // A server that runs with other settings gives way to its successor. Otherwise those that were used longest ago do.
    if (former?.hasPlace) return isIdle(former) ? [former] : undefined;
    const placed = [...this.#members.values()].filter(({ hasPlace }) => hasPlace);
    const excess = Math.max(0, placed.length + 1 - this.#bounds.maxServers);
    const idle = placed.filter(isIdle).sort((a, b) => a.usedAt - b.usedAt);
    return excess === 0 || idle[0] || user.isAwaited ? idle.slice(0, excess) : undefined;
  }

  #spell(setting: ServerSetting): string {
    return canonical({ ...setting, dialect: setting.dialect ?? this.own.setting.dialect });
  }

  async #stop(member: Member, but?: ServerUser): Promise<void> {
    member.hasPlace = false;
    const others = [...member.users].filter((user) => user !== but);
    member.users.clear();
    await Promise.all(others.map((user) => user.evict().catch(ignore)));
    await member.supervisor.stopIdle();
    this.#rested.resolve();
    this.#rested = deferred();
  }
}
