// On its way to the model a tool's schema loses most keywords, and a large one its descriptions too. So what we
// enforce beyond types is spelled out in the tool's own description, which the server leaves alone.

type Node = Record<string, unknown>;

const STRIPPED = new Set(
  [
    "pattern format default minLength maxLength minimum maximum exclusiveMinimum exclusiveMaximum multipleOf",
    "minItems maxItems uniqueItems contains minContains maxContains minProperties maxProperties propertyNames",
    "patternProperties dependentRequired dependentSchemas dependencies not if then else nullable",
  ].flatMap((keywords) => keywords.split(" ")),
);

/** A tool as the server must be given it, for the model to know what its arguments have to be. */
export function spellOut(tool: { description: string; inputSchema: unknown }): {
  description: string;
  inputSchema: Node;
} {
  const rules: string[] = [];
  const inputSchema = lower(tool.inputSchema, "", rules);
  const list = [...new Set(rules)].map((rule) => `\n- ${rule}`).join("");
  return {
    description: list ? `${tool.description}\n\nRules for the arguments:${list}` : tool.description,
    inputSchema,
  };
}

/** The schema in terms that the server keeps. What those cannot say is added to `rules`. */
function lower(given: unknown, path: string, rules: string[]): Node {
  // The server would take `true`, and an array without `items`, to mean strings.
  if (typeof given !== "object" || given === null) return {};
  const { prefixItems, additionalItems, ...node } = given as Node;
  const said = Object.entries(node)
    .filter(([keyword, value]) => STRIPPED.has(keyword) && Math.abs(Number(value)) !== Number.MAX_SAFE_INTEGER)
    .map(
      ([keyword, value]) =>
        `${keyword} ${typeof value === "string" && keyword !== "default" ? value : JSON.stringify(value)}`,
    );
  const [places, rest] = Array.isArray(node.items) ? [node.items, additionalItems] : [prefixItems, node.items];
  if (Array.isArray(places)) {
    const kinds = places.map((place, index) => lower(place, `${path}[${index}]`, rules));
    said.unshift(
      `a tuple of ${kinds.length} items, in this order: ${kinds.map((kind) => JSON.stringify(kind)).join(", ")}`,
    );
    if (typeof rest === "object") kinds.push(lower(rest, `${path}[]`, rules));
    const distinct = [...new Map(kinds.map((kind) => [JSON.stringify(kind), kind])).values()];
    node.items = distinct.length > 1 ? { anyOf: distinct } : (distinct[0] ?? {});
  } else if (rest !== undefined || [node.type].flat().includes("array")) node.items = lower(rest, `${path}[]`, rules);
  if (said.length > 0) rules.push(`${path.replace(/^\./, "") || "(all)"}: ${said.join("; ")}`);

  // The server would also take an `enum` or a `const` with no `type` to mean strings.
  const values = "const" in node ? [node.const] : node.enum;
  if (Array.isArray(values) && !node.type) {
    const typeOf = (value: unknown): string =>
      value === null ? "null" : Array.isArray(value) ? "array" : typeof value;
    const types = [...new Set(values.map(typeOf))];
    node.type = types.length > 1 ? types : types[0];
  }
  for (const keyword of ["properties", "$defs", "definitions"].filter((each) => node[each])) {
    const prefix = keyword === "properties" ? path : keyword;
    const members = Object.entries(Object(node[keyword]));
    node[keyword] = Object.fromEntries(
      members.map(([name, member]) => [name, lower(member, `${prefix}.${name}`, rules)]),
    );
  }
  for (const keyword of ["anyOf", "oneOf", "allOf"]) {
    const branches = node[keyword];
    const at = (index: number): string => (keyword === "allOf" ? path : `${path}(case ${index + 1})`);
    if (Array.isArray(branches)) node[keyword] = branches.map((branch, index) => lower(branch, at(index), rules));
  }
  if (typeof node.additionalProperties === "object")
    node.additionalProperties = lower(node.additionalProperties, `${path}.*`, rules);
  return node;
}
