// The Responses API takes an answer's schema only in its strict form: an object at the root, every member required,
// no other members, and few keywords. Here a schema is rewritten to that, and an answer is mapped back.

import { isDeepStrictEqual } from "node:util";
import { AdapterError } from "../errors.js";
import type { JsonSchema } from "./schema.js";

/** A schema in strict form, and the way from an answer in that form to one in the original's. */
export interface Strict {
  schema: JsonSchema;
  restore(answer: unknown): unknown;
}

interface Rewritten extends Strict {
  /** Whether an answer has this shape, which tells the branches of a union apart. */
  fits(answer: unknown): boolean;
}

type Members = Record<string, unknown>;

const KEPT = "title description enum const pattern minLength maxLength minItems maxItems multipleOf"
  .concat(" minimum maximum exclusiveMinimum exclusiveMaximum")
  .split(" ");
/** Strict mode refuses these, so the model reads them in the description. The answer is checked against them. */
const DESCRIBED = "default format uniqueItems contains minContains maxContains minProperties maxProperties".split(" ");
const FORMATS = "date-time time date duration email hostname ipv4 ipv6 uuid".split(" ");
const INEXPRESSIBLE = "not if dependentRequired dependentSchemas dependencies patternProperties $dynamicRef".split(" ");

/** Rewrites a schema. With `defaults`, a member that the answer leaves out gets its default. */
export function toStrict(root: JsonSchema, what: string, defaults: boolean): Strict {
  const $defs: Members = {};
  const referred = new Map<string, { name: string; target?: Rewritten }>();
  const refuse = (path: string, why: string): never => {
    const member = path === "" ? "the root" : `\`${path.slice(1)}\``;
    throw new AdapterError("InvalidArgument", `${what} cannot be put in the model's strict form: ${member} ${why}`);
  };

  function lookUp(pointer: string, path: string): unknown {
    const steps = pointer.split("/").map((step) => decodeURIComponent(step).replace(/~1/g, "/").replace(/~0/g, "~"));
    const found = steps.slice(1).reduce<unknown>((parent, step) => Object(parent)[step], root);
    return (steps[0] === "#" && found) || refuse(path, `refers to ${pointer}. Put that in \`$defs\``);
  }

  /** One schema that says what the node, its `allOf` and its `$ref` say together. */
  function flatten(node: unknown, path: string, depth = 0): Members {
    const { allOf = [], $ref, ...own } = Object(node);
    if (depth > 32) refuse(path, "is made of itself. Move the recursion into a member");
    const parts = [...($ref ? [lookUp($ref, path)] : []), ...allOf].map((part) => flatten(part, path, depth + 1));
    return [...parts, own].reduce(merge);
  }

  function refer(pointer: string, path: string): Rewritten {
    let entry = referred.get(pointer);
    if (!entry) {
      const wanted = pointer.replace(/^.*\//, "").replace(/\W/g, "") || "root";
      entry = { name: Object.hasOwn($defs, wanted) ? `${wanted}_${referred.size}` : wanted };
      referred.set(pointer, entry);
      $defs[entry.name] = {};
      entry.target = rewrite(flatten(lookUp(pointer, path), path), path);
      $defs[entry.name] = entry.target.schema;
    }
    const known = entry;
    return {
      schema: { $ref: `#/$defs/${known.name}` },
      fits: (answer) => known.target?.fits(answer) ?? false,
      restore: (answer) => known.target?.restore(answer),
    };
  }

  function rewrite(given: unknown, path: string): Rewritten {
    const { $ref, allOf, properties, nullable } = Object(given);
    if (nullable === true) return union([rewrite({ ...Object(given), nullable: false }, path), NULL], {});
    if ($ref && !allOf && !properties) {
      // A reference may have nothing beside it.
      const notes = annotations(Object(given));
      return Object.keys(notes).length > 0 ? union([refer($ref, path)], notes) : refer($ref, path);
    }
    const node = flatten(given, path);
    const banned = INEXPRESSIBLE.find((keyword) => keyword in node);
    if (banned) refuse(path, `uses \`${banned}\`. Leave that out, or write the cases as a union`);
    const { anyOf, oneOf, description, title, default: _, ...shared } = node;
    const branches = anyOf ?? oneOf;
    if (Array.isArray(branches)) {
      const narrowed = branches.map((branch) => (typesOf(shared)[0] ? { allOf: [shared, branch] } : branch));
      return union(
        narrowed.map((branch) => rewrite(branch, path)),
        annotations({ description, title, default: node.default }),
      );
    }
    const types = typesOf(node);
    if (types.length === 0) refuse(path, "may be anything. Give it a type");
    const object = types.includes("object") ? rewriteObject(node, path) : undefined;
    const array = types.includes("array") ? rewriteArray(node, path) : undefined;
    const values = "const" in node ? [node.const] : (node.enum as unknown[] | undefined);
    const partFor = (answer: unknown) => (Array.isArray(answer) ? array : isObject(answer) ? object : undefined);
    return {
      schema: { type: types.length > 1 ? types : types[0], ...annotations(node), ...object?.schema, ...array?.schema },
      fits: (answer) =>
        values?.some((value) => isDeepStrictEqual(value, answer)) ??
        (types.some((type) => type.replace("integer", "number") === typeOf(answer)) &&
          partFor(answer)?.fits(answer) !== false),
      restore: (answer) => partFor(answer)?.restore(answer) ?? answer,
    };
  }

  function rewriteObject(node: Members, path: string): Rewritten {
    const required = (node.required ?? []) as string[];
    const unnamed = required.map((name) => [name, node.additionalProperties]);
    const given: Members = { ...Object.fromEntries(unnamed), ...Object(node.properties) };
    const isOpen = node.additionalProperties !== false && (!node.properties || node.additionalProperties);
    if (isOpen && Object.keys(given).length === 0)
      refuse(path, "is a record with keys of any name. List its members, or make it an array of { key, value }");
    const members = Object.entries(given).map(([name, member]) => {
      const own = rewrite(member, `${path}.${name}`);
      const nullIsAbsent = !required.includes(name) && !own.fits(null);
      return { name, nullIsAbsent, fallback: Object(member).default, ...(nullIsAbsent ? union([own, NULL], {}) : own) };
    });
    return {
      schema: {
        properties: Object.fromEntries(members.map(({ name, schema }) => [name, schema])),
        required: members.map(({ name }) => name),
        additionalProperties: false,
      },
      fits: (answer) =>
        Object.keys(Object(answer)).length === members.length &&
        members.every(({ name, fits }) => fits(Object(answer)[name])),
      restore(answer) {
        const restored = new Map(Object.entries(Object(answer)));
        for (const { name, nullIsAbsent, fallback, restore } of members) {
          if (nullIsAbsent && restored.get(name) === null) restored.delete(name);
          if (restored.has(name)) restored.set(name, restore(restored.get(name)));
          else if (defaults && fallback !== undefined) restored.set(name, structuredClone(fallback));
        }
        return Object.fromEntries(restored);
      },
    };
  }

  function rewriteArray(node: Members, path: string): Rewritten {
    const [fixed = [], rest] = Array.isArray(node.items)
      ? [node.items, node.additionalItems]
      : [node.prefixItems as unknown[] | undefined, node.items];
    const places = fixed.map((item, index) => rewrite(item, `${path}[${index}]`));
    const other = places.length === 0 || isObject(rest) ? rewrite(rest, `${path}[]`) : undefined;
    const all = other ? [...places, other] : places;
    const kinds = all.filter(({ schema }, at) => all.findIndex((it) => isDeepStrictEqual(it.schema, schema)) === at);
    const order = `In this order: ${places.map(({ schema }) => JSON.stringify(schema)).join(", ")}`;
    const description = [annotations(node).description, order].filter(Boolean).join("\n");
    const tuple = { description, minItems: node.minItems ?? places.length, ...(!other && { maxItems: places.length }) };
    return {
      schema: { items: kinds.length > 1 ? union(kinds, {}).schema : kinds[0]?.schema, ...(places[0] && tuple) },
      fits: (answer) => (answer as unknown[]).every((item, index) => (places[index] ?? other)?.fits(item)),
      restore: (answer) => (answer as unknown[]).map((item, index) => (places[index] ?? other)?.restore(item) ?? item),
    };
  }

  const { schema, restore } = rewrite(flatten(root, ""), "");
  const shared = referred.size > 0 && { $defs };
  if (schema.type === "object") return { schema: { ...schema, ...shared }, restore };
  const isWrapped = (answer: unknown): boolean => isObject(answer) && Object.keys(answer).join() === "value";
  return {
    schema: {
      type: "object",
      properties: { value: schema },
      required: ["value"],
      additionalProperties: false,
      ...shared,
    },
    // An endpoint that does not enforce schemas may answer in the original form.
    restore: (answer) => restore(isWrapped(answer) ? Object(answer).value : answer),
  };
}

const NULL: Rewritten = { schema: { type: "null" }, fits: (answer) => answer === null, restore: () => null };

function union(branches: Rewritten[], notes: Members): Rewritten {
  return {
    schema: { ...notes, anyOf: branches.map(({ schema }) => schema) },
    fits: (answer) => branches.some(({ fits }) => fits(answer)),
    restore: (answer) => branches.find(({ fits }) => fits(answer))?.restore(answer) ?? answer,
  };
}

/** The keywords of a node that say nothing of its members, as strict mode takes them. */
function annotations(node: Members): Members {
  const has = (keyword: string): boolean => node[keyword] !== undefined;
  const isKept = (keyword: string): boolean => keyword === "format" && FORMATS.includes(String(node.format));
  const kept = [...KEPT, ...DESCRIBED.filter(isKept)].filter(has).map((keyword) => [keyword, node[keyword]]);
  const said = DESCRIBED.filter((keyword) => has(keyword) && !isKept(keyword)).map(
    (keyword) => `${keyword}: ${JSON.stringify(node[keyword])}`,
  );
  const description = [node.description, ...said].filter(Boolean).join("\n");
  return { ...Object.fromEntries(kept), ...(description && { description }) };
}

/** Two schemas that must both hold. Where they differ on a bound the model sees the later, and both are checked. */
function merge(base: Members, more: Members): Members {
  const merged = { ...base, ...more };
  if (base.required && more.required) merged.required = [base.required, more.required].flat();
  if (base.properties && more.properties) {
    const earlier = Object(base.properties);
    const both = Object.entries(more.properties).map(([name, member]) => [
      name,
      Object.hasOwn(earlier, name) ? { allOf: [earlier[name], member] } : member,
    ]);
    merged.properties = { ...earlier, ...Object.fromEntries(both) };
  }
  return merged;
}

function typesOf(node: Members): string[] {
  if (node.type) return [node.type as string].flat();
  if ("const" in node || Array.isArray(node.enum)) return [...new Set(((node.enum ?? [node.const]) as []).map(typeOf))];
  return node.properties ? ["object"] : node.items || node.prefixItems ? ["array"] : [];
}

function typeOf(value: unknown): string {
  return value === null ? "null" : Array.isArray(value) ? "array" : typeof value;
}

function isObject(value: unknown): value is Members {
  return typeOf(value) === "object";
}
