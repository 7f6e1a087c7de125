import { z } from "zod";
import type { Request } from "../conversations/signals.js";
import { AdapterError } from "../errors.js";
import type { RequestId } from "../rpc/connection.js";

/** A field that we can do without: absent, null, or of a shape we don't know, it reads as undefined. */
export function maybe<Schema extends z.ZodType>(
  schema: Schema,
): z.ZodOptional<z.ZodType<z.output<Schema> | undefined>> {
  return schema
    .nullish()
    .catch(undefined)
    .transform((value) => value ?? undefined)
    .optional();
}

/** An optional string. */
export const text = maybe(z.string());

/** The thread and turn that a message names, whatever else is wrong with it. */
export const address = z.object({ threadId: text, turnId: text }).catch({});

/** Checks a result against the fields that we use. */
export function reading<Schema extends z.ZodType>(schema: Schema): (result: unknown) => z.output<Schema> {
  return (result) => {
    const parsed = schema.safeParse(result);
    if (parsed.success) return parsed.data;
    throw new Error(faultsOf(parsed.error));
  };
}

/** What is wrong with a message, on one line. */
export function faultsOf(error: z.ZodError): string {
  return error.issues.map(({ path, message }) => `${path.join(".") || "value"}: ${message}`).join("; ");
}

/** A request that gets an error reply. */
export function flawed(
  id: RequestId,
  params: unknown,
  flaw: "unknown" | "malformed" | "misplaced",
  message: string,
): Request {
  return { type: "request", id, ...address.parse(params), flaw, message };
}

/** Whether the server refused a request, with this code or for a reason that matches. */
export function refused(error: unknown, reason: RegExp | number): error is AdapterError {
  if (!(error instanceof AdapterError) || error.kind !== "Server") return false;
  return typeof reason === "number" ? error.rpcCode === reason : reason.test(error.message);
}

/** Drops the members that are undefined, so that events compare and serialise as they read. */
export function defined<Shape extends object>(value: Shape): Shape {
  return Object.fromEntries(Object.entries(value).filter(([, member]) => member !== undefined)) as Shape;
}
