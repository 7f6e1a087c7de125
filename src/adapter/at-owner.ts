// A method that needs its key runs in the process that owns the key, as the same method with the same arguments.

import type { Key } from "../keys/key.js";
import { orInterrupted } from "../keys/turn/request.js";

/** The methods that another process may call here. Their arguments and results are JSON. */
export const AT_OWNER = [
  "closeConversation",
  "deleteConversation",
  "fork",
  "rewind",
  "changes",
  "attach",
  "compact",
  "exportConversation",
  "importConversation",
] as const;

/** A call of one of those methods. `uncarried` names what it has that cannot be sent to another process. */
export type OwnerCall = {
  method: (typeof AT_OWNER)[number];
  args: unknown[];
  uncarried?: string;
  signal?: AbortSignal;
};

/** Runs `work` here if this process can have the key, and otherwise has the key's owner make the call. */
export async function atOwner<Result>(
  key: Key,
  { signal, ...call }: OwnerCall,
  work: () => Promise<Result>,
): Promise<Result> {
  try {
    return await work();
  } catch (error) {
    if (Object(error).code !== "keyOwned") throw error;
  }
  // These two methods use the files of this process's server, so the key should move here.
  const moves = call.method === "attach" || call.method === "importConversation";
  const reply = await orInterrupted(key.ownership.ask({ type: "call", ...call, moves }, signal), signal);
  return reply ? (reply.value as Result) : work();
}
