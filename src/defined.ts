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
