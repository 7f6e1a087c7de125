/** Drops the members that are undefined, so that events compare and serialise as they read. */
export function defined<Shape extends object>(value: Shape): Shape {
  return Object.fromEntries(Object.entries(value).filter(([, member]) => member !== undefined)) as Shape;
}

/** `base`, with the members of `over` that are not undefined. */
export function layered<Base extends object>(base: Base, over: Partial<Base> = {}): Base {
  return { ...base, ...defined(over) };
}

/** JSON that does not depend on the order of members. */
export function canonical(value: unknown): string {
  return JSON.stringify(value, (_, member) =>
    member?.constructor === Object
      ? Object.fromEntries(Object.entries(member).sort(([a], [b]) => (a < b ? -1 : 1)))
      : member,
  );
}

/** Whether a value comes back from JSON as it was, but for members that are undefined. */
export function isJson(value: unknown, depth = 64): boolean {
  if (typeof value !== "object")
    return typeof value === "string" || typeof value === "boolean" || Number.isFinite(value);
  if (value === null) return true;
  if (depth === 0) return false;
  if (Array.isArray(value)) return value.every((member) => isJson(member, depth - 1));
  const prototype = Object.getPrototypeOf(value);
  if (prototype !== Object.prototype && prototype !== null) return false;
  return Object.values(value).every((member) => member === undefined || isJson(member, depth - 1));
}
