import { AdapterError, type ErrorCode } from "../../errors.js";
import type { Result } from "./messages.js";

/** Our code for the agent's name of a fault, or for its reason to end a run. */
const CODES: Record<string, ErrorCode> = {
  prompt_too_long: "contextWindowExceeded",
  blocking_limit: "contextWindowExceeded",
  rapid_refill_breaker: "contextWindowExceeded",
  refusal: "contentFiltered",
  authentication_failed: "unauthorized",
  cloud_credential_error: "unauthorized",
  oauth_org_not_allowed: "forbidden",
  account_on_hold: "forbidden",
  verification_required: "forbidden",
  billing_error: "insufficientQuota",
  rate_limit: "rateLimitExceeded",
  overloaded: "serverOverloaded",
  server_error: "internalServerError",
  invalid_request: "badRequest",
  model_not_found: "modelNotFound",
  max_output_tokens: "outputLimitExceeded",
};

const BY_STATUS: Record<number, ErrorCode> = { 400: "badRequest", 403: "forbidden", 529: "serverOverloaded" };

const TRANSIENT: ErrorCode[] = ["rateLimitExceeded", "serverOverloaded", "internalServerError", "httpConnectionFailed"];

/** The code for a failed model request. With no status, the provider was not reached. */
export function codeOf(name: string | undefined, status: number | null | undefined): ErrorCode {
  const code = CODES[name ?? ""];
  if (!status) return code === "internalServerError" || name === "unknown" ? "httpConnectionFailed" : (code ?? "other");
  return (code === "insufficientQuota" ? code : BY_STATUS[status]) ?? code ?? "other";
}

/** Why a run failed. `name` is what the agent has called the fault before. */
export function errorOf(result: Result, name: string | undefined): AdapterError {
  const message = result.result || result.errors?.join("; ") || "Claude's agent gave no reason for failing";
  if (result.terminal_reason === "structured_output_retry_exhausted") return new AdapterError("InvalidOutput", message);
  const code =
    CODES[result.terminal_reason ?? ""] ?? CODES[result.stop_reason ?? ""] ?? codeOf(name, result.api_error_status);
  return new AdapterError("Server", message, { code, retryable: TRANSIENT.includes(code) });
}
