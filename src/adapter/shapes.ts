// The arguments of the Adapter's smaller methods. Each shape is built on first use, which keeps importing cheap.

import * as z from "zod";
import { check } from "../checking.js";

const MAX_DESCRIPTION_BYTES = 64 * 1024;

const name = z.string().min(1);
const signal = z.instanceof(AbortSignal);

function checker<Schema extends z.ZodType>(what: string, build: () => Schema): (given: unknown) => z.output<Schema> {
  let schema: Schema | undefined;
  return (given) => {
    schema ??= build();
    return check(schema, given, what);
  };
}

/** One checker for each, by what it checks. */
export const checks = {
  id: checker("id", () => name),
  watch: checker("watch option", () => z.strictObject({ after: z.string(), signal }).partial()),
  decide: checker("decide option", () => z.strictObject({ wake: z.boolean().default(true) })),
  decision: checker("decision", () => {
    const decision = z.enum(["accept", "acceptForSession", "decline", "cancel"]);
    const expected = `expected one of ${decision.options.join(", ")}, or { decision, reason }`;
    return z.union([decision, z.strictObject({ decision, reason: z.string().optional() })], expected);
  }),
  import: checker("import option", () => z.strictObject({ replace: z.boolean().default(false) })),
  fork: checker("fork option", () => z.strictObject({ beforeTurnId: name, files: z.boolean() }).partial()),
  rewind: checker("rewind option", () =>
    z.strictObject({ files: z.boolean().default(false), inbox: z.boolean().default(false) }),
  ),
  changes: checker("changes option", () => z.strictObject({ from: name, to: name }).partial()),
  query: checker("conversations option", () =>
    z.strictObject({ prefix: z.string(), after: z.string(), limit: z.int().min(1) }).partial(),
  ),
  description: checker("description", () =>
    z
      .strictObject({ title: z.string().nullable(), data: z.json("expected plain JSON") })
      .partial()
      .refine(
        (given) => Buffer.byteLength(JSON.stringify(given)) <= MAX_DESCRIPTION_BYTES,
        `it may have ${MAX_DESCRIPTION_BYTES} bytes as JSON. Keep the rest in a table of your own`,
      ),
  ),
  review: checker("review target", () => {
    // The server puts these in the reviewer's git commands.
    const revision = z.string().regex(/^[^-\s][^\s]*$/, "expected a git revision");
    return z.discriminatedUnion("type", [
      z.strictObject({ type: z.literal("uncommittedChanges") }),
      z.strictObject({ type: z.literal("baseBranch"), branch: revision }),
      z.strictObject({ type: z.literal("commit"), sha: revision, title: z.string().optional() }),
      z.strictObject({ type: z.literal("custom"), instructions: z.string().trim().min(1) }),
    ]);
  }),
  login: checker("login", () => {
    const secret = z.string().trim().min(1);
    const onDeviceCode = z.custom<(prompt: { url: string; code: string }) => unknown>(
      (value) => typeof value === "function",
    );
    return z.union(
      [
        z.strictObject({ apiKey: secret }),
        z.strictObject({ onDeviceCode, signal: signal.optional() }),
        z.strictObject({ accessToken: secret, accountId: name, plan: name.optional() }),
      ],
      "expected { apiKey }, { onDeviceCode } or { accessToken, accountId }",
    );
  }),
};
