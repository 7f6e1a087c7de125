import type { ErrorCode } from "./error-codes.js";

export type { ErrorCode };

/** Why something failed. More kinds may be added. */
export type ErrorKind =
  | "Busy"
  | "Interrupted"
  | "InvalidToolResult"
  | "LaunchRejected"
  | "Protocol"
  | "Server"
  | "Unavailable"
  | "InvalidOutput"
  | "Unsupported"
  | "Store"
  | "InvalidArgument"
  | "Timeout"
  | "LimitExceeded";

/** What an error can say beside its kind and message. */
export interface ErrorDetails {
  cause?: unknown;
  retryable?: boolean;
  /** Any name is taken, as one may come from a newer server or a stored record. */
  code?: ErrorCode | (string & {});
  rpcCode?: number;
  text?: string;
  resetsAt?: Date;
}

const TRANSIENT: readonly ErrorKind[] = ["Busy", "Unavailable", "Timeout"];

// Kept off the error itself, so that logging or serialising one never prints the child's stderr.
const stderrOf = new WeakMap<AdapterError, () => string>();

/** The one error this library throws. Switch on `kind`. */
export class AdapterError extends Error {
  override readonly name: string = "AdapterError";
  readonly kind: ErrorKind;
  /** Whether trying again may work and repeats nothing. False once a tool of the turn has started. */
  readonly retryable: boolean;
  /** A name for the fault, the server's or ours, such as `"usageLimitExceeded"`. */
  declare readonly code?: ErrorCode;
  /** The JSON-RPC error code of a refused request. */
  declare readonly rpcCode?: number;
  /** The answer, where it did not fit `outputSchema` or could not be stored. */
  declare readonly text?: string;
  /** When a usage limit is lifted, where the server says. */
  declare readonly resetsAt?: Date;

  constructor(
    kind: ErrorKind,
    message: string,
    { cause, retryable, code, rpcCode, text, resetsAt }: ErrorDetails = {},
  ) {
    super(message, cause === undefined ? undefined : { cause });
    this.kind = kind;
    this.retryable = retryable ?? TRANSIENT.includes(kind);
    if (code !== undefined) this.code = code as ErrorCode;
    if (rpcCode !== undefined) this.rpcCode = rpcCode;
    if (text !== undefined) this.text = text;
    if (resetsAt !== undefined) this.resetsAt = resetsAt;
  }

  /** The child's stderr: whole up to 1 MiB, beyond that its head and tail. */
  get diagnostics(): string {
    return stderrOf.get(this)?.() ?? "";
  }
}

/** Says where an error's `diagnostics` come from. Anything but an `AdapterError` passes through. */
export function withDiagnostics<Thrown>(error: Thrown, read: () => string): Thrown {
  if (error instanceof AdapterError && !stderrOf.has(error)) stderrOf.set(error, read);
  return error;
}

/** The details of an error, to build a variant of it. */
export function detailsOf({ cause, retryable, code, rpcCode, text, resetsAt }: AdapterError): ErrorDetails {
  return { cause, retryable, code, rpcCode, text, resetsAt };
}

/** A copy of an error that must not be retried. */
export function unretryable(error: AdapterError): AdapterError {
  return new AdapterError(error.kind, error.message, { ...detailsOf(error), retryable: false });
}

/** Passes our own errors through, and wraps anything else as `kind`. */
export function asAdapterError(error: unknown, kind: ErrorKind, what: string): AdapterError {
  return error instanceof AdapterError
    ? error
    : new AdapterError(kind, `${what}: ${messageOf(error)}`, { cause: error });
}

/** The message of anything that was thrown. */
export function messageOf(error: unknown): string {
  try {
    return error instanceof Error ? error.message : String(error);
  } catch {
    return "an unprintable value was thrown";
  }
}

/** Rethrows anything but the server's word that it has no such thread. */
export function unlessMissing(error: unknown): undefined {
  if (!(error instanceof AdapterError && error.code === "threadMissing")) throw error;
}

/** The error for a key whose folder is not there. */
export function missingCwd(cwd: string): AdapterError {
  const message = `the key's \`cwd\`, ${JSON.stringify(cwd)}, does not exist. Create it, or change the setting`;
  return new AdapterError("InvalidArgument", message, { code: "cwdMissing" });
}
