// What the Responses API refuses, by its published rules. A test that passes here would not get a 400 in production.

import { isToolOutput, type ModelRequest } from "./model-request.js";

const NOT_STRICT = "oneOf allOf not if then else dependentRequired dependentSchemas propertyNames prefixItems".split(
  " ",
);

/** Why the API would refuse this request, if it would. */
export function refusalOf({ input, text }: ModelRequest["body"]): string | undefined {
  const called = new Set<string>();
  const answered = new Set<string>();
  for (const item of input) {
    // An output with a name and no id is one that the client supplies, and answers no call.
    if (item.call_id == null) {
      if (isToolOutput(item) && !item.name) return "A tool output needs a call_id or a name.";
    } else if (!item.type?.endsWith("_output")) called.add(item.call_id);
    else if (called.has(item.call_id)) answered.add(item.call_id);
    else return `No tool call found for function call output with call_id ${item.call_id}.`;
  }
  const open = [...called].find((id) => !answered.has(id));
  if (open !== undefined) return `No tool output found for function call ${open}.`;

  const { strict, schema } = Object(Object(text).format);
  if (!strict) return undefined;
  const fault = schema?.type === "object" && !schema.anyOf ? strictFault(schema, "root") : "root must be an object";
  return fault && `Invalid schema for response_format: ${fault}.`;
}

function strictFault(given: unknown, path: string): string | undefined {
  const schema = Object(given);
  const banned = NOT_STRICT.find((keyword) => keyword in schema);
  if (banned) return `${path}: ${banned} is not permitted`;
  if (!["type", "anyOf", "$ref", "enum", "const"].some((keyword) => keyword in schema))
    return `${path} must have a type`;
  const types = [schema.type].flat();
  if (types.includes("array") && !schema.items) return `${path}: an array must have items`;
  if (types.includes("object")) {
    if (schema.additionalProperties !== false) return `${path}: additionalProperties must be false`;
    const optional = Object.keys(schema.properties ?? {}).find((name) => !schema.required?.includes(name));
    if (optional !== undefined) return `${path}: required must include ${optional}`;
  }
  const inner = [
    schema.properties,
    schema.$defs,
    schema.definitions,
    schema.anyOf,
    schema.items && { items: schema.items },
  ];
  return inner
    .flatMap((members) => Object.entries(members ?? {}))
    .map(([name, member]) => strictFault(member, `${path}.${name}`))
    .find(Boolean);
}
