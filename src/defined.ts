/** Drops the members that are undefined, so that events compare and serialise as they read. */
export function defined<Shape extends object>(value: Shape): Shape {
  return Object.fromEntries(Object.entries(value).filter(([, member]) => member !== undefined)) as Shape;
}

/** `base`, with the members of `over` that are not undefined. */
export function layered<Base extends object>(base: Base, over: Partial<Base> = {}): Base {
  return { ...base, ...defined(over) };
}
