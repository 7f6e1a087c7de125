import { defined } from "../defined.js";
import { AdapterError, detailsOf, type ErrorDetails, type ErrorKind } from "../errors.js";

/** An error as JSON, on its way to another process. */
export type StoredError = Omit<ErrorDetails, "cause" | "resetsAt"> & {
  kind: ErrorKind;
  message: string;
  resetsAt?: number;
};

/** An error without its cause, which may be anything. */
export function toStoredError(error: AdapterError): StoredError {
  const { cause, resetsAt, ...details } = detailsOf(error);
  return defined({ kind: error.kind, message: error.message, ...details, resetsAt: resetsAt?.getTime() });
}

/** The error that was stored. */
export function fromStoredError({ kind, message, resetsAt, ...details }: StoredError): AdapterError {
  return new AdapterError(kind, message, {
    ...details,
    resetsAt: resetsAt === undefined ? undefined : new Date(resetsAt),
  });
}
