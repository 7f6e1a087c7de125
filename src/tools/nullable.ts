// OpenAPI's `nullable` is no part of JSON Schema. ajv refuses it without `type`, and beside `enum` or `$ref` it would
// still reject null.

const words = (text: string): Set<string> => new Set(text.split(" "));

const HOLD_SCHEMAS = words(
  "items prefixItems additionalItems unevaluatedItems contains additionalProperties unevaluatedProperties propertyNames allOf anyOf oneOf not if then else",
);
const HOLD_NAMED_SCHEMAS = words("properties patternProperties dependentSchemas dependencies $defs definitions");
/** Beside `type`, only these can reject null. The others stay in place, where a `$ref` may point at them. */
const JUDGE_NULL = words("$ref enum const allOf anyOf oneOf not if then else");

/** The same schema, with each `nullable` said in JSON Schema's own terms. */
export function withoutNullable(schema: unknown): unknown {
  if (Array.isArray(schema)) return schema.map(withoutNullable);
  if (typeof schema !== "object" || schema === null) return schema;
  const { nullable, ...rest } = schema as Record<string, unknown>;
  const keywords = Object.entries(rest).map(([keyword, value]): [string, unknown] => [keyword, within(keyword, value)]);
  if (nullable !== true) return Object.fromEntries(keywords);
  const judges = keywords.filter(([keyword]) => JUDGE_NULL.has(keyword));
  return {
    ...Object.fromEntries(keywords.filter(([keyword]) => !JUDGE_NULL.has(keyword))),
    ...(rest.type !== undefined && { type: [...new Set([rest.type, "null"].flat())] }),
    ...(judges.length > 0 && { if: { type: "null" }, else: Object.fromEntries(judges) }),
  };
}

function within(keyword: string, value: unknown): unknown {
  if (HOLD_SCHEMAS.has(keyword)) return withoutNullable(value);
  if (!HOLD_NAMED_SCHEMAS.has(keyword) || typeof value !== "object" || value === null || Array.isArray(value))
    return value;
  return Object.fromEntries(Object.entries(value).map(([name, member]) => [name, withoutNullable(member)]));
}
