import { randomUUID } from "node:crypto";
import * as z from "zod";
import { check } from "../checking.js";
import type { Input, InputPart, Parts } from "../conversations/input.js";
import { defined, isJson } from "../defined.js";
import { AdapterError } from "../errors.js";
import type { KeyInbox } from "../keys/inbox/inbox.js";
import type { Deliver } from "../store/records.js";

/** A key's ordered queue of input, kept in the store and drained by any turn on that key. */
export interface Inbox<Context = unknown> {
  /** Resolves once the entry is stored. */
  add(input: Input, options?: EntryOptions<Context>): Promise<void>;
  /** Adds several entries: all of them, or none. */
  addAll(inputs: readonly Input[], options?: EntryOptions<Context>): Promise<void>;
  /** How many entries the server has not recorded yet. */
  size(): Promise<number>;
  /** Those entries in order, and then any that the server refused. */
  list(): Promise<WaitingEntry[]>;
  /** Deletes an entry. False if it has left, or is on its way to the server. */
  remove(id: string): Promise<boolean>;
}

/** How an entry is delivered, and on whose behalf. */
export interface EntryOptions<Context = unknown> {
  /** The default is `"next"`. */
  deliver?: Deliver;
  /** JSON. The entry goes only into a turn with an equal `context`, and a turn that it starts has this one. */
  context?: Context;
}

/** An entry of an inbox. */
export interface WaitingEntry {
  id: string;
  /** Empty for a background job's result. */
  input: (string | InputPart)[];
  deliver: Deliver;
  context?: unknown;
  result?: { name: string; callId: string; success: boolean; output: string };
  /** The server's reason, if it refused the entry. No turn takes it. */
  refused?: string;
}

const inboxOptions = z.strictObject({
  deliver: z.enum(["next", "now", "wake"]).default("next"),
  context: z.unknown().optional(),
});

/** The `Inbox` that the host sees. `enter` runs each of its calls on the key's own. */
export function inboxOf(
  enter: <Result>(work: (inbox: KeyInbox) => Promise<Result>) => Promise<Result>,
  checkInput: (input: Input) => Parts,
): Inbox {
  const addAll: Inbox["addAll"] = (inputs, options = {}) =>
    enter((inbox) => {
      const { deliver, context: json } = check(inboxOptions, options, "inbox option");
      if (json !== undefined && !isJson(json)) {
        const message =
          "an inbox entry is stored, so its `context` must be JSON. Pass an id, and look the rest up in your tool";
        throw new AdapterError("InvalidArgument", message, { code: "contextNotJson" });
      }
      const context = json === undefined ? undefined : { json: structuredClone(json) };
      const entries = inputs.map((input) => ({ id: randomUUID(), deliver, context, input: checkInput(input) }));
      if (entries.some(({ input }) => input.length === 0))
        throw new AdapterError("InvalidArgument", "an inbox entry cannot be empty");
      return inbox.add(entries);
    });
  return {
    add: (input, options) => addAll([input], options),
    addAll,
    size: () => enter((inbox) => inbox.size()),
    list: async () =>
      (await enter((inbox) => inbox.list())).map(({ context, ...entry }) =>
        defined({ input: [], ...entry, context: context?.name === undefined ? context?.json : undefined }),
      ),
    remove: (id) => enter((inbox) => inbox.remove(check(z.string(), id, "entry id"))),
  };
}
