// A turn's `context` says on whose behalf it acts. So whatever may start or join a later turn, such as an inbox entry
// or a deferred approval, carries the context that it came with.

import { randomUUID } from "node:crypto";
import { canonical, isJson } from "../defined.js";
import type { StoredContext } from "../store/records.js";

/** One key's contexts that are not JSON, and that only this process can therefore give back. */
export class Contexts {
  #byName: Map<string, unknown> | undefined;

  get size(): number {
    return this.#byName?.size ?? 0;
  }

  /** A context in the form that is stored. */
  store(context: unknown): StoredContext | undefined {
    if (context === undefined) return undefined;
    if (isJson(context)) return { json: structuredClone(context) };
    this.#byName ??= new Map();
    const name = [...this.#byName].find(([, known]) => known === context)?.[0] ?? randomUUID();
    this.#byName.set(name, context);
    return { name };
  }

  /** The context that was stored. It is `lost` if it was in the memory of another process. */
  restore(stored: StoredContext | undefined): { context: unknown; lost?: StoredContext } {
    if (stored?.name === undefined) return { context: stored?.json };
    return this.#byName?.has(stored.name)
      ? { context: this.#byName.get(stored.name) }
      : { context: undefined, lost: stored };
  }

  /** Forgets all but the contexts of these records. */
  keepOnly(records: readonly { context?: StoredContext }[]): void {
    const used = new Set(records.map(({ context }) => context?.name));
    for (const name of this.#byName?.keys() ?? []) if (!used.has(name)) this.#byName?.delete(name);
  }
}

/** Whether two stored contexts are the same: equal as JSON, or else the very same value. */
export function isSameContext(a: StoredContext | undefined, b: StoredContext | undefined): boolean {
  return a === b || canonical(a ?? null) === canonical(b ?? null);
}
