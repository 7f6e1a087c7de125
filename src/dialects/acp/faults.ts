import type { Ending } from "../../conversations/signals.js";
import { AdapterError, asAdapterError, type ErrorCode } from "../../errors.js";
import type { StopReason } from "./generated/protocol.js";

/** The protocol's error code for an agent that is not logged in. */
export const AUTH_REQUIRED = -32000;

/** Gemini CLI gives the provider's HTTP status as the error's code. */
const CODES: Record<number, ErrorCode> = {
  [AUTH_REQUIRED]: "unauthorized",
  400: "badRequest",
  401: "unauthorized",
  403: "forbidden",
  404: "modelNotFound",
  429: "rateLimitExceeded",
  503: "serverOverloaded",
};

const STOPS: Partial<Record<StopReason, [why: string, code: ErrorCode]>> = {
  max_tokens: ["the model has reached its limit on tokens", "outputLimitExceeded"],
  max_turn_requests: ["the agent has reached its limit on model requests in one turn", "other"],
  refusal: ["the model has refused to go on", "contentFiltered"],
};

/** How a prompt ended, by the reason in its answer, and by the last chunk of text from the `agent` of this name. */
export function endingOf(reason: StopReason, agent: string | undefined, lastChunk = ""): Ending {
  // Copilot tells of a failed model request only so, and then ends the prompt as usual.
  const said = agent === "Copilot" && reason === "end_turn" && /^Error: (\S.*)/s.exec(lastChunk)?.[1];
  if (said) return { status: "failed", error: new AdapterError("Server", said, { code: "other" }) };
  if (reason === "end_turn") return { status: "completed" };
  if (reason === "cancelled") return { status: "interrupted" };
  const [why, code] = STOPS[reason] ?? [`the agent has stopped, for the reason ${JSON.stringify(reason)}`, "other"];
  return { status: "failed", error: new AdapterError("Server", why, { code }) };
}

/** The error of a prompt that got no such answer. */
export function errorOf(thrown: unknown): AdapterError {
  const error = asAdapterError(thrown, "Protocol", "the turn could not go on");
  if (error.kind !== "Server") return error;
  const { rpcCode, cause } = error;
  const code = CODES[rpcCode ?? 0] ?? "other";
  const message = error.message.replace("session/prompt was refused: ", "");
  return new AdapterError("Server", message, { code, rpcCode, cause, retryable: rpcCode === 429 || rpcCode === 503 });
}
