import { randomUUID } from "node:crypto";
import { z } from "zod";
import { check } from "../checking.js";
import type { Input, Parts } from "../conversations/input.js";
import { AdapterError } from "../errors.js";
import type { Deliver } from "../store/records.js";
import { checkInput } from "./arguments.js";
import type { Core } from "./core.js";
import { addEntries } from "./inbox.js";

/** A key's ordered queue of input, kept in the store and drained by any turn on that key. */
export interface Inbox {
  /** Resolves once the entry is stored. `deliver` is `"next"` by default. */
  add(input: Input, options?: { deliver?: Deliver }): Promise<void>;
  /** Adds several entries: all of them, or none. */
  addAll(inputs: readonly Input[], options?: { deliver?: Deliver }): Promise<void>;
  /** How many entries the server has not recorded yet. */
  size(): Promise<number>;
}

const inboxOptions = z.strictObject({ deliver: z.enum(["next", "now", "wake"]).default("next") });

/** The `Inbox` that the host sees. `enter` runs each of its calls on the adapter. */
export function inboxOf(key: string, enter: <Result>(work: (core: Core) => Promise<Result>) => Promise<Result>): Inbox {
  const addAll: Inbox["addAll"] = (inputs, options = {}) =>
    enter((core) => {
      const { deliver } = check(inboxOptions, options, "inbox option");
      const entries = inputs.map((input) => ({ id: randomUUID(), deliver, input: checkEntry(core, input) }));
      return core.keys.use(key, (conversation) => addEntries(core, conversation, entries));
    });
  return {
    add: (input, options) => addAll([input], options),
    addAll,
    size: () =>
      enter(({ keys, ledger }) =>
        keys.use(key, (conversation) => conversation.inOrder("inbox", () => ledger.count("inbox", key))),
      ),
  };
}

function checkEntry({ options, dialect }: Core, input: Input): Parts {
  const parts = checkInput(input, options.limits);
  if (parts.length === 0) throw new AdapterError("InvalidArgument", "an inbox entry cannot be empty");
  dialect.check({}, parts);
  return parts;
}
