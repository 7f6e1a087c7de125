import type { JsonSchema } from "../schema.js";

const SIMPLE: Record<string, string> = {
  string: "string",
  number: "number",
  integer: "number",
  boolean: "boolean",
  null: "null",
};

/** A tool as a method in a TypeScript object type. */
export function signatureOf(name: string, description: string, schema: JsonSchema): string {
  return `${comment(description)}${member(name)}(input: ${typeOf(schema, schema, [])}): Promise<any>;`;
}

/** `followed` holds the references that we are inside of, where a recursive one must stop. */
function typeOf(given: unknown, root: JsonSchema, followed: string[]): string {
  if (typeof given !== "object" || given === null) return given === false ? "never" : "unknown";
  const schema = given as JsonSchema;
  const inner = (other: unknown): string => typeOf(other, root, followed);
  const { $ref, type, items, prefixItems = items, anyOf = schema.oneOf, allOf } = schema;
  if (typeof $ref === "string") {
    if (!$ref.startsWith("#") || followed.includes($ref) || followed.length > 4) return "unknown";
    const target = $ref
      .split("/")
      .slice(1)
      .reduce<unknown>((parent, step) => Object(parent)[step], root);
    return typeOf(target, root, [...followed, $ref]);
  }
  if ("const" in schema) return JSON.stringify(schema.const);
  if (Array.isArray(schema.enum)) return schema.enum.map((value) => JSON.stringify(value)).join(" | ");
  if (Array.isArray(type)) return type.map((each) => inner({ ...schema, type: each })).join(" | ");
  if (schema.properties) return objectOf(schema, inner);
  if (Array.isArray(anyOf)) return anyOf.map(inner).join(" | ");
  if (Array.isArray(allOf)) return allOf.map((each) => `(${inner(each)})`).join(" & ");
  if (type === "array")
    return Array.isArray(prefixItems) ? `[${prefixItems.map(inner).join(", ")}]` : `Array<${inner(items)}>`;
  if (type === "object") return `Record<string, ${inner(schema.additionalProperties)}>`;
  return (typeof type === "string" && Object.hasOwn(SIMPLE, type) && SIMPLE[type]) || "unknown";
}

function objectOf({ properties, required }: JsonSchema, inner: (schema: unknown) => string): string {
  const members = Object.entries<JsonSchema | undefined>(Object(properties)).map(([name, schema]) => {
    const mark = Array.isArray(required) && required.includes(name) ? "" : "?";
    return `${comment(schema?.description)}${member(name)}${mark}: ${inner(schema)}`;
  });
  return members.length > 0 ? `{ ${members.join("; ")} }` : "{}";
}

function member(name: string): string {
  return /^[A-Za-z_$][\w$]*$/.test(name) && name !== "new" ? name : JSON.stringify(name);
}

function comment(text: unknown): string {
  return typeof text === "string" && text ? `/** ${text.replaceAll("*/", "*\\/").replace(/\s+/g, " ")} */ ` : "";
}
