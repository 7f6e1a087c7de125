// The Responses API limits the size of a strict schema, and what its patterns and literals may hold. A rule that is
// past a limit moves to the member's description. The answer is still checked against the caller's own schema.

import { AdapterError } from "../errors.js";
import type { JsonSchema } from "./schema.js";

type Node = Record<string, unknown>;

const MAX_LEVELS = 10;
const MAX_PROPERTIES = 5000;
const MAX_ENUM_VALUES = 1000;
/** For the names of members and definitions, and the values of `enum` and `const`, together. */
const MAX_CHARACTERS = 120_000;
/** An enum with more values than this may have only so many characters. */
const LONG_ENUM = { values: 250, characters: 15_000 };

/** A copy of a strict schema that is within the API's limits. It throws `InvalidArgument` if there can be none. */
export function withinLimits(strict: JsonSchema, what: string): JsonSchema {
  const refuse = (why: string): never => {
    throw new AdapterError("InvalidArgument", `${what} cannot be put in the model's strict form: ${why}`);
  };
  const nodes: Node[] = [];
  function visit(node: Node, path: string[], levels: number): void {
    nodes.push(node);
    if (node.properties && levels >= MAX_LEVELS)
      refuse(`\`${path.join(".")}\` is an object past the API's ${MAX_LEVELS} levels. Flatten the schema`);
    for (const [name, member] of Object.entries<Node>(Object(node.properties)))
      visit(member, [...path, name], levels + 1);
    for (const [name, definition] of Object.entries<Node>(Object(node.$defs))) visit(definition, [name], 0);
    for (const part of [node.anyOf ?? [], node.items ?? []].flat()) visit(part as Node, path, levels);
  }
  const schema: Node = JSON.parse(JSON.stringify(strict));
  visit(schema, [], 0);

  const members = nodes.flatMap((node) => Object.keys(Object(node.properties)));
  if (members.length > MAX_PROPERTIES)
    refuse(`it has ${members.length} members, and the API takes ${MAX_PROPERTIES}. Ask for the answer in parts`);
  let characters = MAX_CHARACTERS - lengthOf([...members, ...Object.keys(Object(schema.$defs))]);
  if (characters < 0) refuse(`its names are over the API's ${MAX_CHARACTERS} characters in all. Shorten them`);

  for (const node of nodes) if (needsBacktracking(node.pattern)) describe(node, "pattern");
  let values = MAX_ENUM_VALUES;
  // The shortest lists go first, so that most members keep theirs.
  for (const node of nodes.toSorted((a, b) => literalsOf(a).length - literalsOf(b).length)) {
    const literals = literalsOf(node);
    const [count, length] = [node.enum ? literals.length : 0, lengthOf(literals)];
    const isTooLong = count > LONG_ENUM.values && length > LONG_ENUM.characters;
    if (count > values || length > characters || isTooLong || literals.some(needsEscapes)) {
      describe(node, "enum");
      describe(node, "const");
    } else {
      values -= count;
      characters -= length;
    }
  }
  return schema;
}

function describe(node: Node, keyword: string): void {
  if (!(keyword in node)) return;
  node.description = [node.description, `${keyword}: ${JSON.stringify(node[keyword])}`].filter(Boolean).join("\n");
  delete node[keyword];
}

/** Whether a pattern has a lookaround or a backreference. Other escapes and character classes are passed over. */
function needsBacktracking(pattern: unknown): boolean {
  const tokens = String(pattern ?? "").matchAll(/(\(\?<?[=!]|\\[1-9]|\\k<)|\\.|\[(?:\\.|[^\]\\])*\]/gs);
  return Array.from(tokens).some(([, found]) => found);
}

/** The API takes no literal with a quote, a backslash or a control character. */
function needsEscapes(literal: unknown): boolean {
  return typeof literal === "string" && JSON.stringify(literal).includes("\\");
}

function literalsOf(node: Node): unknown[] {
  return Array.isArray(node.enum) ? node.enum : "const" in node ? [node.const] : [];
}

function lengthOf(literals: unknown[]): number {
  return literals.reduce<number>((sum, literal) => sum + String(literal).length, 0);
}
