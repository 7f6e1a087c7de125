// A host's side of `codex-host serve`: the hooks of its threads come over its connection, and are answered there.

import { randomUUID } from "node:crypto";
import * as z from "zod";
import { AdapterError } from "../../../errors.js";
import type { Requester } from "../../../rpc/connection.js";
import { ignore } from "../../../waiting.js";
import type { Config } from "../../contract/settings.js";
import { reading } from "../../wire.js";
import type { HookEndpoint, HookHandler } from "../hook-endpoint.js";
import { unlessRefused } from "../setup.js";
import type { Counted, TurnFile } from "../thread-files/index.js";
import { claimShape, greetingShape, hookShape, PREFIX, RELAY_VERSION, type Site } from "./messages.js";

const readVersion = reading(z.object({ version: z.number() }));

/** Stands for the hook endpoint of a child, on a server that `codex-host serve` runs. */
export class Relay implements HookEndpoint {
  /** Undefined until `greet` has found `serve` at the other end. */
  site: Site | undefined;
  entry: Config = {};
  readonly #rpc: Requester;
  readonly #handle: HookHandler;
  readonly #host = randomUUID();
  /** By id. A hook comes again after a dropped connection, and is handled only once. */
  readonly #hooks = new Map<string, { over: AbortController; result: Promise<object | undefined> }>();
  #reached = false;

  constructor(rpc: Requester, handle: HookHandler) {
    this.#rpc = rpc;
    this.#handle = handle;
  }

  /** Begins each connection. A plain server refuses the request. */
  async greet(through = this.#rpc): Promise<void> {
    const known = [...this.#hooks.keys()];
    const answer = await through.request(`${PREFIX}hello`, { host: this.#host }).catch(unlessRefused);
    if (answer === undefined) return;
    if (readVersion(answer).version !== RELAY_VERSION) {
      const message = "`codex-host serve` is of a release that this host cannot speak to. Run the same release in both";
      throw new AdapterError("Unsupported", message);
    }
    const { entry, open, ...site } = reading(greetingShape)(answer);
    this.entry = entry;
    this.site = site;
    for (const id of known) if (!open.includes(id)) this.#drop(id);
  }

  /** Has a thread's hooks sent here. It gives the actions that an earlier host let run, and did not see end. */
  async claim(threadId: string): Promise<unknown[]> {
    const { reached, actions } = await this.#rpc.request(`${PREFIX}claim`, { threadId }, reading(claimShape));
    this.#reached = reached;
    return actions;
  }

  /** Leaves an action with `serve` for the thread's next host or, with none given, takes it back. */
  note(threadId: string, name: string, action?: unknown): void {
    this.#rpc.request(`${PREFIX}note`, { threadId, name, action }).catch(ignore);
  }

  /** Has `serve` read a thread's file, which may be on another machine. */
  usageIn(file: TurnFile, through: Requester): Promise<Counted[]> {
    return through.request(`${PREFIX}usage`, file);
  }

  /** Takes a notification if it is from `serve`, and says whether it was. */
  takes(method: string, params: unknown): boolean {
    if (!method.startsWith(PREFIX)) return false;
    const { id, input, late } = hookShape.safeParse(params).data ?? {};
    if (id !== undefined && method === `${PREFIX}hook`) void this.#answer(id, input, late);
    else if (id !== undefined) this.#drop(id);
    return true;
  }

  wasReached(): boolean {
    return this.#reached;
  }

  close(): void {
    for (const id of this.#hooks.keys()) this.#drop(id);
  }

  async #answer(id: string, input: unknown, late: boolean | undefined): Promise<void> {
    const over = new AbortController();
    const hook = this.#hooks.get(id) ?? { over, result: this.#handle(input, over.signal, late).catch(() => undefined) };
    this.#hooks.set(id, hook);
    const result = await hook.result;
    if (!hook.over.signal.aborted) await this.#rpc.request(`${PREFIX}answer`, { id, result }).catch(ignore);
  }

  #drop(id: string): void {
    this.#hooks.get(id)?.over.abort();
    this.#hooks.delete(id);
  }
}
