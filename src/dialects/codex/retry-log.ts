// The server announces no first retry of a model request on a WebSocket. Its log has a line for every retry.

/** The variable that turns those lines on, beside the errors that the server logs anyway. A host's own value stays. */
export const RETRY_LOG = { name: "RUST_LOG", value: "error,codex_core::responses_retry=warn" };

const RETRY = /retrying response stream.*?turn_id.*?([0-9a-f]{8}-[0-9a-f-]{27})/g;

/** The turn's id for each retry in a piece of the server's stderr. */
export function retriesIn(log: Buffer): string[] {
  return Array.from(log.toString().matchAll(RETRY), ([, turnId = ""]) => turnId);
}
