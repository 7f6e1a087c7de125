import * as z from "zod";
import { AdapterError } from "../../errors.js";
import { maybe, text } from "../wire.js";

/** The server's account of a failure. */
export const faultShape = z.object({ message: text, additionalDetails: text, codexErrorInfo: z.unknown().optional() });

const withStatus = maybe(z.object({ httpStatusCode: z.number() }));

const SPENT = "Raise the spending limit with the provider, or use another API key";
const REMEDIES: Record<string, string> = {
  unauthorized: "Log in again with `codex login`, or check the API key",
  usageLimitExceeded: "Wait for the limit to reset, or use another account",
  apiKeySpendLimitExceeded: SPENT,
  projectSpendLimitExceeded: SPENT,
  organizationSpendLimitExceeded: SPENT,
  contextWindowExceeded: "Compact the conversation, or close it and start afresh",
  modelNotFound: "Choose a model from `adapter.models()`",
};
const PASSING =
  /^(rateLimitExceeded|serverOverloaded|internalServerError|httpConnectionFailed|response(Stream|TooMany).*)$/;

/** Turns the server's account of a failure into our error, with a code to switch on and a remedy. */
export function toError(fault: z.output<typeof faultShape> | undefined): AdapterError {
  const info = fault?.codexErrorInfo ?? undefined;
  const [name, detail] = typeof info === "object" ? (Object.entries(info)[0] ?? []) : [info];
  const status = withStatus.parse(detail)?.httpStatusCode;
  // A rejected key is reported as a failed connection, which would invite retries.
  const code = status === 401 ? "unauthorized" : typeof name === "string" ? name : undefined;
  const reason = fault?.message || "the turn failed, and the server gave no reason";
  const remedy = code && Object.hasOwn(REMEDIES, code) && REMEDIES[code];
  const retryable =
    PASSING.test(code ?? "") && (status === undefined || status >= 500 || status === 429 || status === 408);
  const message = remedy ? `${reason.replace(/\.$/, "")}. ${remedy}` : reason;
  const resetsAt = code === "usageLimitExceeded" ? resetTimeIn(reason) : undefined;
  return new AdapterError("Server", message, { code, retryable, resetsAt, cause: fault });
}

/** The server gives that time only in words: in its own zone, to the minute, and with no date if it is today. */
function resetTimeIn(message: string): Date | undefined {
  const found = /try again at (?:(\w+ \d+)\w\w(, \d+) )?(\d+:\d+ [AP]M)/i.exec(message);
  if (!found) return undefined;
  const [, day, year, time] = found;
  const minute = Date.parse(`${day ? day + year : new Date().toDateString()} ${time}`);
  return Number.isNaN(minute) ? undefined : new Date(minute + 60_000);
}
