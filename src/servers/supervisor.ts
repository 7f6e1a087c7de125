import { setTimeout as sleep } from "node:timers/promises";
import type { Login } from "../dialects/contract/accounts.js";
import type { Restart, ServerInfo } from "../dialects/contract/client.js";
import { type Dialect, needsChild, offered, unsupported } from "../dialects/dialect.js";
import { AdapterError, detailsOf } from "../errors.js";
import { openSocket } from "../rpc/socket.js";
import type { Transport } from "../rpc/transport.js";
import { backoff, ignore } from "../waiting.js";
import { environmentOf, type Launched, launch } from "./launch.js";
import type { Overruns } from "./overruns.js";
import { keepConnected } from "./reconnecting.js";
import { ServerSession, type SessionSetup } from "./session.js";

const START_ATTEMPTS = 6;

/** Keeps one child available: starts it on demand, and again, with backoff, after it dies. */
export class Supervisor {
  readonly #setup: SessionSetup;
  readonly #closing = new AbortController();
  #first: Launched | undefined;
  #starting: Promise<ServerSession> | undefined;
  #replacing: Promise<void> | undefined;
  /** The session on which a turn failed for its login. */
  #unauthorized: ServerSession | undefined;
  /** A login that the server keeps in memory only, and that each new child needs again. */
  #login: Login | undefined;
  #latest: ServerSession | undefined;
  #info: ServerInfo | undefined;
  #crashes = { inARow: 0, lastAt: 0, total: 0 };

  /** `first` is a child that was started ahead, as `setup` would have it. */
  constructor(setup: SessionSetup, first: Launched | undefined) {
    this.#first = first;
    this.#setup = setup;
  }

  /** Names it among the adapter's servers. */
  get setting(): SessionSetup["setting"] {
    return this.#setup.setting;
  }

  get dialect(): Dialect {
    return this.#setup.dialect;
  }

  /** Whether someone else started the server, so that it and its turns outlive this process. */
  get outlivesHosts(): boolean {
    return this.#setup.options.connect !== undefined;
  }

  /** Reads the stderr of this server's children. */
  get diagnostics(): () => string {
    return this.#setup.diagnostics.read;
  }

  /** What the latest child said of itself. */
  get info(): ServerInfo {
    if (!this.#info) throw new AdapterError("Unavailable", "the app-server has not started");
    return this.#info;
  }

  /** Whether the server is known to have a capability. */
  offers(capability: keyof ServerInfo["capabilities"]): boolean {
    return this.#info?.capabilities[capability] === true;
  }

  /** The session, if the server has a capability. Otherwise it rejects, and names `what` is not offered. */
  async sessionWith(capability: keyof ServerInfo["capabilities"], what: string): Promise<ServerSession> {
    const session = await this.session();
    offered(this.offers(capability) || undefined, what, this.setting.dialect);
    return session;
  }

  /** Where the latest server keeps its threads, if it has said. */
  get home(): string | undefined {
    return this.#latest?.client.home;
  }

  /** The interrupted turns that the latest child has yet to end. */
  get overruns(): Overruns | undefined {
    return this.#latest?.overruns;
  }

  /** The running child's process id, and how often a child has died. */
  get gauges(): { pid: number | undefined; crashes: number } {
    return { pid: this.#latest?.alive ? this.#latest.transport.pid : undefined, crashes: this.#crashes.total };
  }

  /** The session with a child that has shaken hands. */
  async session(): Promise<ServerSession> {
    this.#closing.signal.throwIfAborted();
    if (!this.#starting && this.#latest?.alive) return this.#latest;
    this.#starting ??= this.#launch().finally(() => {
      this.#starting = undefined;
    });
    return this.#starting;
  }

  /** The replacement that is under way, which new turns wait for. It never rejects. */
  get replacing(): Promise<void> | undefined {
    return this.#replacing?.catch(ignore);
  }

  /** Replaces the child once `drained` has resolved. What is still running on it then fails. */
  replace(drained: () => Promise<void>): Promise<void> {
    if (this.#setup.options.connect) throw needsChild("`restart`");
    if (this.#setup.dialect.forgetsThreads)
      throw unsupported("restarts, as its threads may end with it", this.info.dialect);
    this.#replacing ??= (async () => {
      await this.#starting?.catch(ignore);
      await drained();
      await this.#starting?.catch(ignore);
      await this.#latest?.close(new AdapterError("Unavailable", "the app-server was restarted", { code: "restarted" }));
      this.#crashes.inARow = 0;
      await this.session();
    })().finally(() => {
      this.#replacing = undefined;
    });
    return this.#replacing;
  }

  /** Stops a child that nothing uses. The next use starts another. */
  async stopIdle(): Promise<void> {
    await this.#starting?.catch(ignore);
    await this.#latest?.close(new AdapterError("Unavailable", "the app-server was idle", { code: "restarted" }));
  }

  /** Logs the server in or, with nothing, out. */
  async login(login: Login | undefined): Promise<void> {
    const { client } = await this.session();
    const accounts = offered(client.accounts, "logins", this.info.dialect);
    const isStored = login ? await accounts.login(login) : await accounts.logout();
    this.#login = isStored || (login && "onDeviceCode" in login) ? undefined : login;
    this.#unauthorized = undefined;
  }

  /** A turn has failed for the server's own login, which it reads only once. */
  noteUnauthorized(session: ServerSession): void {
    if (session.client.accounts && !session.replayFilter) this.#unauthorized = session;
  }

  /** Whether only a new child can have the user's login. Where that is a guess, it costs no running work. */
  needsNewLogin(isIdle: () => boolean): boolean {
    return this.#unauthorized?.alive === true && (this.#unauthorized.client.accounts?.loginChanged() ?? isIdle());
  }

  /** A turn has completed, so the child is not in a crash loop. */
  noteProgress(): void {
    this.#crashes.inARow = 0;
  }

  /** Fails what is in progress with `error`, and stops the child for good. */
  async close(error: AdapterError): Promise<void> {
    this.#closing.abort(error);
    await Promise.all([this.#latest?.close(error), this.#starting?.catch(ignore)]);
    await this.#latest?.client
      .tidy?.()
      .catch((err) =>
        this.#setup.log(
          "error",
          { err },
          "deleted conversations are still in the server's files, until the next close",
        ),
      );
  }

  async #launch(): Promise<ServerSession> {
    const { limits, timeouts, connect } = this.#setup.options;
    // The old child holds its threads' files until it is gone.
    const cause = await this.#latest?.transport.gone;
    // Trying to connect costs nothing, and the server may be back at any time.
    if (connect || Date.now() - this.#crashes.lastAt > timeouts.crashLoopMs) this.#crashes.inARow = 0;
    const { inARow } = this.#crashes;
    if (inARow > limits.maxRestarts) {
      const message = `the app-server is in a crash loop: it died ${inARow} times in a row (limits.maxRestarts), and is left down for ${timeouts.crashLoopMs} ms. The error's \`diagnostics\` hold its stderr`;
      throw new AdapterError("Unavailable", message, { cause });
    }
    if (inARow > 1) await this.#pause(Math.min(backoff(inARow - 2, 100), 5000));
    for (let attempt = 1; ; attempt++) {
      const tried: { child?: Launched } = {};
      try {
        return await this.#start(tried);
      } catch (error) {
        if (attempt < START_ATTEMPTS && this.#setup.dialect.isTransient(tried.child?.stderr.tail ?? ""))
          await this.#pause(backoff(attempt, 50));
        else throw this.#noteCrash(error);
      }
    }
  }

  async #start(tried: { child?: Launched }, extra: Restart = {}): Promise<ServerSession> {
    const { dialect, options } = this.#setup;
    const server = {
      ...this.#setup.server,
      config: { ...this.#setup.server.config, ...extra.config },
    };
    this.#closing.signal.throwIfAborted();
    const env = { ...environmentOf(options), ...extra.env };
    let child: Launched | undefined;
    let transport: Transport;
    if (options.connect) transport = await openSocket(options.connect, server.handshakeMs, options.limits.maxLineBytes);
    else {
      child = tried.child = this.#first ?? launch(dialect, server, env, this.#setup.diagnostics);
      this.#first = undefined;
      transport = child.transport;
    }
    const session = new ServerSession(transport, { ...this.#setup, server }, env);
    child?.release();
    keepConnected(session, options.timeouts.reconnectMs, this.#setup.log);
    if (this.#closing.signal.aborted) void session.close(this.#closing.signal.reason);
    this.#latest = session;
    const greeting = await session.client.handshake().catch(async (error) => {
      await session.close(new AdapterError("Unavailable", "the handshake failed"));
      throw child ? (dialect.explainExit?.(child.stderr.tail) ?? explainHandshake(error, child.executable)) : error;
    });
    if ("startAgainWith" in greeting) {
      await session.close(new AdapterError("Unavailable", "the app-server is started again"));
      const { config, env: more } = greeting.startAgainWith;
      return this.#start(tried, { config: { ...extra.config, ...config }, env: { ...extra.env, ...more } });
    }
    if (this.#login)
      await session.client.accounts
        ?.login(this.#login)
        .catch((err) => this.#setup.log("error", { err }, "the new child could not be logged in"));
    this.#info = greeting;
    if (child) child.stderr.isStarting = false;
    session.watch();
    session.whenClosed((error) => error.code === "restarted" || this.#noteCrash(error));
    return session;
  }

  #noteCrash(error: unknown): unknown {
    if (this.#closing.signal.aborted) return error;
    this.#crashes = { inARow: this.#crashes.inARow + 1, lastAt: Date.now(), total: this.#crashes.total + 1 };
    this.#setup.log("error", { err: error }, "the app-server is down");
    return error;
  }

  #pause(ms: number): Promise<void> {
    return sleep(ms, undefined, { signal: this.#closing.signal }).catch(ignore);
  }
}

function explainHandshake(error: unknown, executable: string): unknown {
  if (!(error instanceof AdapterError) || !error.retryable) return error;
  const remedy = `Check that ${JSON.stringify(executable)} is an app-server (the \`executable\` and \`args\` options), and read the error's \`diagnostics\``;
  return new AdapterError(error.kind, `the handshake failed: ${error.message}. ${remedy}`, detailsOf(error));
}
