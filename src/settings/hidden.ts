// The host's own files that no key's shell may read. A dialect adds those of its server.

import { existsSync } from "node:fs";
import { homedir } from "node:os";
import { join } from "node:path";
import { realOr } from "../paths.js";
import { CREDENTIAL_FILES } from "../secrets.js";

/** What SQLite and the store keep beside a database. */
const STORE_SUFFIXES = ["", "-wal", "-shm", "-journal", "-locks"];

/** The credential files and the store's files that exist now, with links resolved. `childHome` is the child's HOME. */
export function hiddenPaths(storePath: string | undefined, childHome: string | undefined): string[] {
  const homes = new Set([homedir(), childHome || homedir()]);
  const credentials = [...homes].flatMap((home) => CREDENTIAL_FILES.map((name) => join(home, name)));
  const stores = storePath === undefined ? [] : [storePath, realOr(storePath)];
  const store = stores.flatMap((path) => STORE_SUFFIXES.map((suffix) => path + suffix));
  return [...new Set([...credentials, ...store].filter(existsSync).map(realOr))];
}
