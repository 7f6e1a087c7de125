import { AdapterError, detailsOf } from "../../errors.js";
import { refused } from "../wire.js";

const NO_SUCH_THREAD =
  /no rollout found|is empty|thread not (found|loaded)|not materialized|invalid (session|thread) id/;

/** How the server refuses a thread whose provider config.toml no longer has. */
export const NO_SUCH_PROVIDER = /Model provider `.*` not found|model provider .* no longer configured/;

/** Rethrows the refusal of a request about a thread, with a kind and code that say what stands in the way. */
export function explainThread(error: unknown): never {
  if (refused(error, /already has an active writer/)) {
    const message =
      "another process has this conversation's thread loaded (it already has an active writer). Close it there, or try again later";
    throw new AdapterError("Busy", message, { cause: error, rpcCode: error.rpcCode, code: "threadLocked" });
  }
  if (refused(error, /forked history still references/)) throw forked(error);
  if (refused(error, /required MCP servers failed/)) {
    const message = `${error.message}. Mend that server's entry in \`config\` or config.toml, or take away its \`required\``;
    throw new AdapterError("Server", message, { ...detailsOf(error), code: "mcpServerFailed" });
  }
  if (refused(error, /remote \w+ URLs are not supported|exceeds the maximum length/)) {
    throw new AdapterError("Server", error.message, { ...detailsOf(error), code: "inputRefused" });
  }
  if (refused(error, NO_SUCH_THREAD)) {
    throw new AdapterError("Server", error.message, { ...detailsOf(error), code: "threadMissing" });
  }
  throw error;
}

/** Rethrows any other refusal to load a thread with the ways out. */
export function explainLoad(error: unknown): never {
  if (!refused(error, /was refused/) || error.code || error.retryable) throw error;
  const message = `${error.message.replace(/\.$/, "")}. The conversation is kept: mend what that names and try again, or call closeConversation to start afresh`;
  throw new AdapterError("Server", message, {
    ...detailsOf(error),
    code: NO_SUCH_PROVIDER.test(message) ? "providerMissing" : "resumeRefused",
  });
}

/** The error for deleting a thread that a fork needs. */
export function forked(refusal?: AdapterError): AdapterError {
  const message = "a fork still uses this conversation's history. Delete its forks first";
  return new AdapterError("Server", message, { ...(refusal && detailsOf(refusal)), code: "hasForks" });
}
