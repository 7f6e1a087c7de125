import * as z from "zod";
import { SELDOM } from "../checking.js";
import type { Progress } from "../conversations/events.js";
import type { Notice, Request } from "../conversations/signals.js";
import { AdapterError } from "../errors.js";
import type { RequestId } from "../rpc/connection.js";
import { withBareAddresses } from "../secrets.js";

/** A field that we can do without: absent, null, or of a shape we don't know, it reads as undefined. */
export function maybe<Schema extends z.ZodType>(
  schema: Schema,
): z.ZodOptional<z.ZodType<z.output<Schema> | undefined>> {
  // Chaining `nullish`, `catch` and `transform` would make three times as many schemas while the library loads.
  return z.transform((value) => (value == null ? undefined : schema.safeParse(value, SELDOM).data)).optional();
}

/** An optional string. */
export const text = maybe(z.string());

/** An optional string that tells of a failure, and may quote an address with a secret in it. */
export const failureText = maybe(z.string().transform(withBareAddresses));

/** The thread and turn that a message names, whatever else is wrong with it. */
const address = z.object({ threadId: text, turnId: text }).catch({});

/** Checks a result against the fields that we use. */
export function reading<Schema extends z.ZodType>(schema: Schema): (result: unknown) => z.output<Schema> {
  return (result) => {
    const parsed = schema.safeParse(result, SELDOM);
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

/** From this many uses on, compiling a schema pays. */
const OFTEN = 20;

/** Handles one kind of notification. False if it was malformed. */
export type Handler<Reading> = (params: unknown, reading: Reading) => boolean;

/** A handler for notifications of this shape. Its schema is built on first use, which keeps importing cheap. */
export function on<Shape extends z.ZodRawShape, Reading>(
  shape: Shape,
  handle: (params: z.output<z.ZodObject<Shape>>, reading: Reading) => void,
): Handler<Reading> {
  let schema: z.ZodObject<Shape> | undefined;
  let uses = 0;
  return (params, reading) => {
    schema ??= z.object(shape);
    const parsed = schema.safeParse(params, ++uses < OFTEN ? SELDOM : undefined);
    if (parsed.success) handle(parsed.data, reading);
    return parsed.success;
  };
}

/** Reports a notification that could not be read. If it was a turn's end, the turn must not wait for another. */
export function malformed(
  method: string,
  params: unknown,
  { emit, warn }: { emit(notice: Notice): void; warn(message: string): void },
): void {
  warn(`a malformed ${method} was ignored`);
  const { threadId } = address.parse(params);
  if (method !== "turn/completed" || !threadId) return;
  emit({ type: "quiet", threadId, error: new AdapterError("Protocol", "the server sent a malformed turn/completed") });
}

/** The notice that carries an event to its turn. */
export function progress({ threadId, turnId }: { threadId: string; turnId?: string }, event: Progress): Notice {
  return { type: "progress", threadId, turnId, event };
}

/** The thread named in a piece of a message that was too long to parse. */
export function threadNamedIn(excerpt: string): string | undefined {
  return /"threadId":\s*"([^"]+)"/.exec(excerpt)?.[1];
}
