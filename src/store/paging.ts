import type { KeyRange } from "./store.js";

/** Orders strings by their code points, as their UTF-8 bytes are ordered. */
function compareKeys(a: string, b: string): number {
  let index = 0;
  while (index < a.length && a.charCodeAt(index) === b.charCodeAt(index)) index++;
  return (a.codePointAt(index) ?? -1) - (b.codePointAt(index) ?? -1);
}

/** The first of these keys that are in a range, in order. It sorts few more than it gives. */
export function firstKeys(keys: Iterable<string>, { prefix, after, limit }: KeyRange): string[] {
  let first: string[] = [];
  let bound: string | undefined;
  for (const key of keys) {
    if (!key.startsWith(prefix) || compareKeys(key, after) <= 0) continue;
    if (bound !== undefined && compareKeys(key, bound) > 0) continue;
    if (first.push(key) < 2 * limit) continue;
    first = first.sort(compareKeys).slice(0, limit);
    bound = first.at(-1);
  }
  return first.sort(compareKeys).slice(0, limit);
}
