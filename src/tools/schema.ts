import type { ErrorObject, FuncKeywordDefinition } from "ajv";
import { isDeeperThan } from "../checking.js";
import { AdapterError, asAdapterError } from "../errors.js";
import { withoutNullable } from "./nullable.js";

type PathStep = PropertyKey | { readonly key: PropertyKey };
type Verdict =
  | { readonly value: unknown; readonly issues?: undefined }
  | { readonly issues: readonly { message: string; path?: readonly PathStep[] | undefined }[] };

/** The part of the Standard Schema and Standard JSON Schema interfaces that we use. zod 4 has both. */
interface StandardSchema<Output = unknown> {
  readonly "~standard": {
    readonly validate: (value: unknown) => Verdict | Promise<Verdict>;
    readonly jsonSchema?: { readonly input: (options: { target: "draft-2020-12" }) => Record<string, unknown> };
    readonly types?: { readonly output: Output } | undefined;
  };
}

/** A JSON Schema, draft 07 or 2020-12. */
export type JsonSchema = { readonly [keyword: string]: unknown };

/** zod, any Standard Schema with JSON Schema output, or JSON Schema. */
export type Schema = StandardSchema | JsonSchema;

/** The type of the values that a schema lets through. */
export type Infer<Given> = Given extends StandardSchema<infer Output> ? Output : unknown;

/** The checked value, or what is wrong with it and where. */
export type Checked = { value: unknown; fault?: undefined } | { fault: string };

/** Checks a value against a schema. */
export type Validator = (value: unknown) => Checked | Promise<Checked>;

/** In binary, 19.99 / 0.01 is not quite whole. The slack is that of the rounding, so it scales with the numbers. */
const MULTIPLE_OF: FuncKeywordDefinition = {
  keyword: "multipleOf",
  type: "number",
  errors: false,
  error: { message: ({ schema }) => `must be multiple of ${schema}` },
  validate(step: number, value: number) {
    const times = value / step;
    if (Number.isInteger(step)) return value % step === 0;
    return Math.abs(times - Math.round(times)) <= 4 * Number.EPSILON * Math.abs(times);
  },
};

/** The server drops, without a word, a line that is 128 levels deep. The rest is what we wrap a schema in. */
const MAX_DEPTH = 120;

const validators = new WeakMap<Schema, Promise<Validator>>();

/** The schema as JSON Schema. `what` names it in errors. */
export function toJsonSchema(schema: Schema, what: string): JsonSchema {
  try {
    if (!isStandard(schema)) return checkDepth(JSON.parse(JSON.stringify(schema)), what);
    const { jsonSchema } = schema["~standard"];
    if (!jsonSchema) throw new Error("its library gives no JSON Schema. Use zod 4.2 or later, or pass JSON Schema");
    const { $schema: _, ...json } = jsonSchema.input({ target: "draft-2020-12" });
    return checkDepth(json, what);
  } catch (error) {
    throw asAdapterError(error, "InvalidArgument", `${what} cannot be sent as JSON Schema`);
  }
}

/** Refuses a schema that the server could not read. */
export function checkDepth(schema: JsonSchema, what: string): JsonSchema {
  if (!isDeeperThan(schema, MAX_DEPTH)) return schema;
  const message = `${what} nests more than ${MAX_DEPTH} levels of JSON, which is about ${MAX_DEPTH / 2} objects, and the server cannot read that. Move parts of it to \`$defs\``;
  throw new AdapterError("LimitExceeded", message);
}

/** The schema's validator, compiled once. */
export function validatorOf(schema: Schema, what: string): Promise<Validator> {
  const known =
    validators.get(schema) ??
    (isStandard(schema) ? Promise.resolve(standardValidator(schema)) : jsonValidator(schema, what));
  validators.set(schema, known);
  return known;
}

/** Whether a schema comes from a library, and is not JSON Schema. */
export function isStandard(schema: Schema): schema is StandardSchema {
  // zod hangs a hidden `~standard` on the JSON Schema it makes; that is still JSON Schema to whoever edits it.
  return "~standard" in schema && !Object.hasOwn(schema, "$schema");
}

function standardValidator(schema: StandardSchema): Validator {
  const judge = (verdict: Verdict): Checked => {
    if (!verdict.issues) return verdict;
    const steps = (path: readonly PathStep[] = []): PropertyKey[] =>
      path.map((step) => (typeof step === "object" ? step.key : step));
    return { fault: verdict.issues.map(({ path, message }) => describe(steps(path), message)).join("; ") };
  };
  return (value) => {
    const verdict = schema["~standard"].validate(value);
    return verdict instanceof Promise ? verdict.then(judge) : judge(verdict);
  };
}

// ajv reads `$async` as a wish for a promise, which would pass for a yes.
async function jsonValidator({ $schema, $async: _, ...schema }: JsonSchema, what: string): Promise<Validator> {
  const draft =
    $schema === undefined
      ? undefined
      : /^https?:\/\/json-schema\.org\/draft[-/](07|2020-12)\/schema#?$/.exec(String($schema))?.[1];
  if ($schema !== undefined && !draft) {
    throw new AdapterError(
      "InvalidArgument",
      `${what} has $schema ${JSON.stringify($schema)}. Use draft 07 or 2020-12`,
    );
  }
  const compile = async (as: string): Promise<Validator> => {
    const Ajv = as === "07" ? (await import("ajv")).Ajv : (await import("ajv/dist/2020.js")).Ajv2020;
    const validate = new Ajv({
      strict: false,
      validateFormats: false,
      logger: false,
      ownProperties: true,
      code: { regExp },
    })
      .removeKeyword("multipleOf")
      .addKeyword(MULTIPLE_OF)
      .compile(withoutNullable(schema) as JsonSchema);
    return (value) => (validate(value) ? { value } : { fault: (validate.errors ?? []).map(describeAjv).join("; ") });
  };
  try {
    return await (draft ? compile(draft) : compile("2020-12").catch(() => compile("07")));
  } catch (error) {
    throw asAdapterError(error, "InvalidArgument", `${what} is not valid JSON Schema`);
  }
}

/** Patterns written for other engines have escapes, such as `\_`, that JavaScript takes only without the `u` flag. */
function regExp(pattern: string, flags: string): RegExp {
  try {
    return new RegExp(pattern, flags);
  } catch {
    return new RegExp(pattern);
  }
}
regExp.code = "regExp";

function describeAjv({ instancePath, params, message = "is invalid" }: ErrorObject): string {
  const member = params.missingProperty ?? params.additionalProperty ?? params.unevaluatedProperty;
  const steps = instancePath.split("/").map((step) => step.replaceAll("~1", "/").replaceAll("~0", "~"));
  return describe([...steps.slice(1), ...(member ? [member] : [])], message);
}

function describe(path: PropertyKey[], message: string): string {
  return `${path.map(String).join(".") || "(root)"}: ${message}`;
}
