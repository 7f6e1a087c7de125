// A session's link to the database, over one connection after another. The session's sign of life is an advisory lock
// on its `holder` number, and the same connection carries its writes, so neither outlasts the other. A key whose row
// still has that number after a break has had no other owner meanwhile.

import { randomBytes } from "node:crypto";
import { setTimeout as sleep } from "node:timers/promises";
import PQueue from "p-queue";
import type { Client, ClientConfig } from "pg";
import { AdapterError, asAdapterError, messageOf } from "../../errors.js";
import { type Deferred, deferred, ignore } from "../../waiting.js";
import { connect } from "./connection.js";

/** How long a session may be without a connection before it gives up its keys. */
export const GRACE_MS = 4000;
const [FIRST_PAUSE_MS, LAST_PAUSE_MS] = [20, 250];

/** What a session does when its connection breaks. */
export interface LinkListener {
  /** Readies a new connection, which has the holder's lock, before any call uses it. */
  connected(client: Client): Promise<void>;
  /** The break has lasted too long. The next connection has another holder, so all keys are lost. */
  gaveUp(): void;
}

/** Runs a session's calls in order. During a short break they wait, and during a long one they fail at once. */
export class Link {
  holder = newHolder();
  readonly #config: ClientConfig;
  readonly #listener: LinkListener;
  readonly #line = new PQueue({ concurrency: 1 });
  #client: Client | undefined;
  /** Resolves when the break is over, or is given up on. */
  #waiting: Deferred<void> | undefined;
  #cause: unknown;
  #closing: Promise<void> | undefined;

  constructor(config: ClientConfig, listener: LinkListener) {
    this.#config = config;
    this.#listener = listener;
  }

  /** Makes the first connection, on which `prepare` runs before anything else. */
  async open(prepare: (client: Client) => Promise<void>): Promise<void> {
    await this.#adopt(await connect(this.#config, true), prepare).catch((error) => {
      throw asAdapterError(error, "Store", "the PostgreSQL store failed");
    });
  }

  /** Runs `work` after all earlier work. If the connection breaks under it, it runs again on the next. */
  async use<Value>(work: (client: Client) => Promise<Value>): Promise<Value> {
    if (this.#closing) throw new AdapterError("Store", "this session of the PostgreSQL store is closed. Open another");
    return this.#line.add(async () => {
      for (;;) {
        await this.#waiting?.promise;
        const client = this.#client;
        if (!client) throw this.#lost();
        try {
          return await work(client);
        } catch (error) {
          // The server's last words reach the query before the socket closes.
          await client.query("").catch(() => this.#break(client, error));
          if (this.#client === client) throw asAdapterError(error, "Store", "the PostgreSQL store failed");
        }
      }
    });
  }

  /** Ends the connection after all earlier work, and `last`. Harmless twice. */
  close(last: (client: Client) => Promise<unknown>): Promise<void> {
    this.#closing ??= this.#line.add(async () => {
      const client = this.#client;
      this.#client = undefined;
      this.#waiting = undefined;
      // The end of the connection frees the keys, whether or not this works.
      if (client) await last(client).catch(ignore);
      await client?.end().catch(ignore);
    });
    return this.#closing;
  }

  async #adopt(client: Client, prepare?: (client: Client) => Promise<void>): Promise<void> {
    const { holder } = this;
    try {
      await prepare?.(client);
      const { rows } = await client.query("SELECT pg_try_advisory_lock($1) AS taken", [holder]);
      if (!rows[0]?.taken) throw new Error("the server has yet to notice that the last connection has ended");
      await this.#listener.connected(client);
      if (holder !== this.holder || this.#closing) throw new Error("the connection came too late");
    } catch (error) {
      await client.end().catch(ignore);
      throw error;
    }
    this.#client = client.on("error", (error) => this.#break(client, error));
  }

  #break(client: Client, cause: unknown): void {
    if (this.#client !== client) return;
    this.#client = undefined;
    this.#cause = cause;
    client.end().catch(ignore);
    void this.#reconnect();
  }

  async #reconnect(): Promise<void> {
    const waiting = deferred();
    this.#waiting = waiting;
    const grace = setTimeout(() => {
      this.holder = newHolder();
      this.#listener.gaveUp();
      waiting.resolve();
    }, GRACE_MS);
    for (let pause = FIRST_PAUSE_MS; !this.#client && !this.#closing; pause = Math.min(2 * pause, LAST_PAUSE_MS)) {
      await connect(this.#config, false)
        .then((client) => this.#adopt(client))
        .catch(() => sleep(pause));
    }
    clearTimeout(grace);
    waiting.resolve();
  }

  #lost(): AdapterError {
    const cause = this.#cause;
    const message = `the connection to PostgreSQL was lost (${messageOf(cause)}), and is being made again. Try again`;
    return new AdapterError("Store", message, { cause, code: "connectionLost", retryable: true });
  }
}

function newHolder(): string {
  return String(randomBytes(8).readBigInt64BE());
}
