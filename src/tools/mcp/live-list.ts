import { isDeepStrictEqual } from "node:util";
import type { Client } from "@modelcontextprotocol/sdk/client/index.js";
import type { Transport } from "@modelcontextprotocol/sdk/shared/transport.js";
import { asAdapterError } from "../../errors.js";
import { ignore } from "../../waiting.js";
import type { Tool } from "../tool.js";
import { prepareTools } from "../toolbox.js";

type Source = Partial<Pick<Client, "transport" | "onerror">>;

/** How long a server may take over its changed list. */
const RELIST_MS = 30_000;

/** The lists that follow each connection. A host may ask for a new list every turn, so none is kept alive here. */
const followers = new WeakMap<Transport, Set<WeakRef<LiveList>>>();
/** A list lives as long as the host holds its array. */
const owners = new WeakMap<Tool[], LiveList>();

/** An array of a server's tools, which changes in place when the server sends `notifications/tools/list_changed`. */
export class LiveList {
  readonly tools: Tool[] = [];
  readonly #client: Source;
  readonly #list: (signal?: AbortSignal) => Promise<Tool[]>;
  readonly #ref = new WeakRef<LiveList>(this);
  /** What the server listed last, by name. The host may have taken some of these out of `tools`, or added its own. */
  #listed = new Map<string, Tool>();
  #isStale = false;
  #listing: Promise<unknown> = Promise.resolve();

  constructor(client: Source, list: (signal?: AbortSignal) => Promise<Tool[]>) {
    this.#client = client;
    this.#list = list;
    owners.set(this.tools, this);
  }

  /** Reads the list for the first time. A change that is announced meanwhile is read after it. */
  async open(signal: AbortSignal | undefined): Promise<Tool[]> {
    this.#follow();
    const listing = this.#list(signal).then((tools) => this.#apply(tools));
    this.#listing = listing.catch(ignore);
    await listing;
    return this.tools;
  }

  /** Resolves once every change announced so far has been read, or has failed to be. It never rejects. */
  async catchUp(): Promise<void> {
    // A client that was connected again may have another server behind it.
    if (this.#follow()) this.#isStale = true;
    this.#listing = this.#listing.then(() => (this.#isStale ? this.#relist() : undefined));
    await this.#listing;
  }

  /** Listens on the transport, because the client has one handler for each notification, and that is the host's. */
  #follow(): boolean {
    const { transport } = this.#client;
    if (!transport || followers.get(transport)?.has(this.#ref)) return false;
    const lists = followers.get(transport) ?? LiveList.#listenTo(transport);
    for (const ref of lists) if (!ref.deref()) lists.delete(ref);
    lists.add(this.#ref);
    return true;
  }

  static #listenTo(transport: Transport): Set<WeakRef<LiveList>> {
    const lists = new Set<WeakRef<LiveList>>();
    followers.set(transport, lists);
    const { onmessage } = transport;
    transport.onmessage = (message, extra) => {
      onmessage?.(message, extra);
      if (!("method" in message && message.method === "notifications/tools/list_changed")) return;
      for (const list of Array.from(lists).flatMap((ref) => ref.deref() ?? [])) {
        list.#isStale = true;
        void list.catchUp();
      }
    };
    return lists;
  }

  async #relist(): Promise<void> {
    this.#isStale = false;
    try {
      const usable: Tool[] = [];
      // One tool that the adapter would refuse must not fail every turn from now on.
      for (const tool of await this.#list(AbortSignal.timeout(RELIST_MS)))
        await prepareTools([tool]).then(
          () => usable.push(tool),
          (error) => this.#report(error),
        );
      this.#apply(usable);
    } catch (error) {
      this.#isStale = true;
      this.#report(error);
    }
  }

  #apply(tools: Tool[]): void {
    const before = this.#listed;
    const keepSame = (tool: Tool): Tool => {
      const known = before.get(tool.name);
      const isSame = known?.description === tool.description && isDeepStrictEqual(known.inputSchema, tool.inputSchema);
      return isSame ? known : tool;
    };
    const after = new Map(tools.map((tool) => [tool.name, keepSame(tool)]));
    const kept = this.tools.flatMap((tool) => (before.get(tool.name) === tool ? (after.get(tool.name) ?? []) : tool));
    this.tools.splice(0, this.tools.length, ...kept, ...tools.filter(({ name }) => !before.has(name)));
    this.#listed = after;
  }

  #report(error: unknown): void {
    try {
      this.#client.onerror?.(asAdapterError(error, "Unavailable", "the MCP server's changed tools could not be read"));
    } catch {
      // The host's handler threw, and there is nobody else to tell.
    }
  }
}
