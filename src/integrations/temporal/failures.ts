import { AdapterError, asAdapterError } from "../../errors.js";
import type { Failure } from "./messages.js";

/** An error, as it travels to the client. */
export function toFailure(error: unknown): Failure {
  const { kind, message, retryable, code, text } = asAdapterError(error, "Protocol", "the turn failed");
  return { kind, message, retryable, code, text };
}

/** The error again. */
export function fromFailure(failure: Failure): AdapterError {
  return new AdapterError(failure.kind, failure.message, failure);
}
