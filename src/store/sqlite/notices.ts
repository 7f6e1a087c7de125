// SQLite cannot tell one process of another's write. So a notice is a file that is made and deleted at once, in a
// folder that every listening process watches.

import { closeSync, openSync, rmSync, watch } from "node:fs";
import { join } from "node:path";

const PREFIX = "notice-";

/** Tells the listeners on a folder about a topic. */
export function notifyIn(folder: string, topic: string): void {
  const path = join(folder, PREFIX + topic);
  closeSync(openSync(path, "w", 0o600));
  rmSync(path, { force: true });
}

/** Hears the notices in a folder. It returns the way to stop. */
export function listenIn(folder: string, listener: (topic?: string) => void): () => void {
  const watcher = watch(folder, { persistent: false }, (_, name) => {
    // Some systems do not always say which file it was.
    if (!name) listener();
    else if (name.startsWith(PREFIX)) listener(name.slice(PREFIX.length));
  }).on("error", () => listener());
  return () => watcher.close();
}
