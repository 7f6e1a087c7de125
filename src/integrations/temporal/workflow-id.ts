import { createHash } from "node:crypto";

/** The id of a key's workflow. A plain key is shown as it is. Any string may be a key, but not a workflow's id. */
export function workflowIdOf(taskQueue: string, key: string): string {
  const label = /^[\w.:@-]{1,128}$/.test(key) ? key : `#${createHash("sha256").update(key, "utf16le").digest("hex")}`;
  return `${taskQueue}/${label}`;
}
