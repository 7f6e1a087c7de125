import * as z from "zod";
import { AdapterError, type ErrorCode } from "../../errors.js";
import { failureText, maybe } from "../wire.js";

/** The server's account of a failure. */
export const faultShape = z.object({
  message: failureText,
  additionalDetails: failureText,
  codexErrorInfo: z.unknown().optional(),
});

const withStatus = maybe(z.object({ httpStatusCode: z.number() }));

const SPENT = "Raise the spending limit with the provider, or use another API key";
const REMEDIES: Partial<Record<ErrorCode, string>> = {
  unauthorized: "Log in again with `codex login`, or check the API key",
  forbidden: "Check that the account may use this model, from this region",
  usageLimitExceeded: "Wait for the limit to reset, or use another account",
  insufficientQuota: "Add credit with the provider, or use another API key",
  apiKeySpendLimitExceeded: SPENT,
  projectSpendLimitExceeded: SPENT,
  organizationSpendLimitExceeded: SPENT,
  contextWindowExceeded: "Compact the conversation, or close it and start afresh",
  outputLimitExceeded: "Ask for a shorter answer, or lower `reasoningEffort`",
  flexUnavailable: "Try again later, or use another `serviceTier`",
  modelNotFound: "Choose a model from `adapter.models()`",
};

/** Faults that pass with time. */
const PASSING = new Set<ErrorCode>([
  "rateLimitExceeded",
  "flexUnavailable",
  "serverOverloaded",
  "policyCapacityUnavailable",
  "internalServerError",
  "httpConnectionFailed",
  "responseStreamConnectionFailed",
  "responseStreamDisconnected",
  "responseTooManyFailedAttempts",
]);

/** The server's codes that say only how a request failed, and not why. */
const VAGUE = /^(other|badRequest|httpConnectionFailed|response(Stream|TooMany).*)$/;

/** What providers say, in the words that the server passes on. */
const BY_WORDS: [RegExp, ErrorCode][] = [
  [
    /context_length_exceeded|maximum (context|prompt) length|exceeds? the (available |model's )?context|(prompt|input) is too long|exceeds the maximum number of tokens/i,
    "contextWindowExceeded",
  ],
  [
    /insufficient[ _](quota|credits?|balance|funds)|credit balance is too low|exceeded your current quota/i,
    "insufficientQuota",
  ],
  [/content_filter|content_policy_violation/, "contentFiltered"],
  [/reason: max_output_tokens/, "outputLimitExceeded"],
];

const BY_STATUS: Record<number, ErrorCode> = {
  400: "badRequest",
  401: "unauthorized",
  402: "insufficientQuota",
  403: "forbidden",
  413: "badRequest",
  422: "badRequest",
  429: "rateLimitExceeded",
  503: "serverOverloaded",
  529: "serverOverloaded",
};

/** For a fault that the server calls `other`. The body of an HTTP 400 is passed on as it came. */
const BY_FORM: [RegExp, ErrorCode][] = [
  [/^(stream disconnected before completion|request timed out)/i, "responseStreamDisconnected"],
  [/^\s*\{/, "badRequest"],
];

/** Turns the server's account of a failure into our error, with a code to switch on and a remedy. */
export function toError(fault: z.output<typeof faultShape> | undefined): AdapterError {
  const info = fault?.codexErrorInfo ?? undefined;
  const [name, detail] = typeof info === "object" ? (Object.entries(info)[0] ?? []) : [info];
  const status = withStatus.parse(detail)?.httpStatusCode;
  const reason = fault?.message || "the turn failed, and the server gave no reason";
  const code = typeof name === "string" ? codeOf(name as ErrorCode, status, reason) : undefined;
  const remedy = code && Object.hasOwn(REMEDIES, code) && REMEDIES[code];
  const retryable =
    code !== undefined &&
    PASSING.has(code) &&
    (status === undefined || status >= 500 || status === 429 || status === 408);
  const message = remedy ? `${reason.replace(/\.$/, "")}. ${remedy}` : reason;
  const resetsAt = code === "usageLimitExceeded" ? resetTimeIn(reason) : undefined;
  return new AdapterError("Server", message, { code, retryable, resetsAt, cause: fault });
}

/** The error for a request that the server keeps retrying, with a wait of minutes each time. */
export function stalled(stalledMs: number): AdapterError {
  const message = `the model's endpoint has sent nothing that the server can read for over ${stalledMs} ms (timeouts.stalledMs), in several attempts. On a WebSocket the server also passes over an error whose \`code\` is a number. Try again, or use a \`provider\`, which is reached over HTTP`;
  return new AdapterError("Server", message, { code: "modelStalled", retryable: true });
}

function codeOf(name: ErrorCode, status: number | undefined, reason: string): ErrorCode {
  const firstMatch = (table: typeof BY_WORDS) => table.find(([words]) => words.test(reason))?.[1];
  // The server files an empty account with a plan's limit, but no wait will fill it.
  if (name === "usageLimitExceeded" && reason.startsWith("Quota exceeded")) return "insufficientQuota";
  if (!VAGUE.test(name)) return name;
  return firstMatch(BY_WORDS) ?? BY_STATUS[status ?? 0] ?? (name === "other" ? firstMatch(BY_FORM) : name) ?? name;
}

/** The server gives that time only in words: in its own zone, to the minute, and with no date if it is today. */
function resetTimeIn(message: string): Date | undefined {
  const found = /try again at (?:(\w+ \d+)\w\w(, \d+) )?(\d+:\d+ [AP]M)/i.exec(message);
  if (!found) return undefined;
  const [, day, year, time] = found;
  const minute = Date.parse(`${day ? day + year : new Date().toDateString()} ${time}`);
  return Number.isNaN(minute) ? undefined : new Date(minute + 60_000);
}
