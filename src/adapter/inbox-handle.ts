import { randomUUID } from "node:crypto";
import * as z from "zod";
import { check } from "../checking.js";
import type { Input, InputPart } from "../conversations/input.js";
import { defined, isJson } from "../defined.js";
import { AdapterError } from "../errors.js";
import type { TimedEntries } from "../features/timed-entries/timed-entries.js";
import type { Key } from "../keys/key.js";
import type { Deliver } from "../store/records.js";
import { checkInput } from "./arguments.js";

/** A key's ordered queue of input, kept in the store and drained by any turn on that key. */
export interface Inbox<Context = unknown> {
  /** Resolves once the entry is stored. */
  add(input: Input, options?: EntryOptions<Context>): Promise<void>;
  /** Adds several entries: all of them, or none. */
  addAll(inputs: readonly Input[], options?: EntryOptions<Context>): Promise<void>;
  /** How many entries the server has not recorded yet. */
  size(): Promise<number>;
  /**
   * The entries that `size` counts, in order, then any that the server refused, and then those that wait for their
   * time.
   */
  list(): Promise<WaitingEntry[]>;
  /** Deletes an entry. False if it has left, or is on its way to the server. */
  remove(id: string): Promise<boolean>;
}

/** How an entry is delivered, and on whose behalf. */
export interface EntryOptions<Context = unknown> {
  /** An id that the key has had before adds nothing, also after its entry was delivered. */
  id?: string;
  /** The entry enters the inbox only then. */
  at?: Date;
  /** The default is `"next"`, and with `at` it is `"wake"`. */
  deliver?: Deliver;
  /** JSON. The entry goes only into a turn with an equal `context`, and a turn that it starts has this one. */
  context?: Context;
  /**
   * For input whose sender can no longer be told of a refusal. The entry is stored even in a full inbox. If it is past
   * a limit or the server would refuse it, the next turn sets it aside with a warning.
   */
  force?: boolean;
}

/** An entry of an inbox. */
export interface WaitingEntry {
  id: string;
  /** Empty for a background job's result. */
  input: (string | InputPart)[];
  deliver: Deliver;
  context?: unknown;
  at?: Date;
  result?: { name: string; callId: string; success: boolean; output: string };
  /** The server's reason, if it refused the entry. No turn takes it. */
  refused?: string;
}

const NO_LIMITS = { maxInputBytes: Number.POSITIVE_INFINITY, maxLineBytes: Number.POSITIVE_INFINITY };

const inboxOptions = z
  .strictObject({
    deliver: z.enum(["next", "now", "wake"]),
    context: z.unknown(),
    id: z.string().min(1).max(1024),
    at: z.date(),
    force: z.boolean(),
  })
  .partial();

/** The `Inbox` that the host sees. `enter` runs each of its calls on the key. */
export function inboxOf(
  enter: <Result>(work: (key: Key) => Promise<Result>) => Promise<Result>,
  timed: TimedEntries,
): Inbox {
  const addAll: Inbox["addAll"] = (inputs, options = {}) =>
    enter((key) => {
      const checked = check(inboxOptions, options, "inbox option");
      const { id, at, deliver = at ? "wake" : "next", context: json, force } = checked;
      if (json !== undefined && !isJson(json)) {
        const message =
          "an inbox entry is stored, so its `context` must be JSON. Pass an id, and look the rest up in your tool";
        throw new AdapterError("InvalidArgument", message, { code: "contextNotJson" });
      }
      const context = json === undefined ? undefined : { json: structuredClone(json) };
      const entries = inputs.map((given, index) => {
        const input = force ? checkInput(given, NO_LIMITS) : key.shared.checkInput(given, key.server.current.dialect);
        if (input.length === 0) throw new AdapterError("InvalidArgument", "an inbox entry cannot be empty");
        const entry = { id: (index === 0 && id) || randomUUID(), deliver, context, input };
        if (force) return key.inbox.checked(entry);
        key.server.current.dialect.checkEntry?.(input);
        return entry;
      });
      return timed.add(key, entries, { id, at: at?.getTime() }, force);
    });
  const list = async ({ name, inbox, shared }: Key): Promise<WaitingEntry[]> => {
    // Timed entries are read first. One that comes due between the reads is then found twice, and not missed.
    const [later, waiting] = await Promise.all([shared.store.list("timed", name), inbox.list()]);
    const entries = new Map([...waiting, ...later.sort((a, b) => a.at - b.at)].map((entry) => [entry.id, entry]));
    return Array.from(entries.values(), ({ context, at, ...entry }) =>
      defined({
        input: [],
        ...entry,
        context: context?.name === undefined ? context?.json : undefined,
        at: at === undefined ? at : new Date(at),
      }),
    );
  };
  return {
    add: (input, options) => addAll([input], options),
    addAll,
    size: () => enter(({ inbox }) => inbox.size()),
    list: () => enter(list),
    remove: (given) =>
      enter(async (key) => {
        const id = check(z.string(), given, "entry id");
        // Only the key's owner can tell that the entry is not being sent at this moment.
        const reply = key.shared.sharesStore ? await key.ownership.ask({ type: "removeEntry", id }) : undefined;
        return (reply ? reply.value : await key.inbox.remove(id)) || timed.remove(key, id);
      }),
  };
}
