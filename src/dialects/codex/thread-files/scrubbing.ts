// `thread/delete` removes a thread's rows from the server's SQLite files, but their text stays in free pages and in
// the write-ahead logs. So after a deletion, the files are rewritten when the adapter closes.

import { randomUUID } from "node:crypto";
import { existsSync, mkdirSync, readdirSync, rmSync, statSync, writeFileSync } from "node:fs";
import { dirname, join } from "node:path";

const SERVER_DATABASE = /^[a-z_]+_\d+\.sqlite$/;

/** Notes on disk that a thread is being deleted, so that a host that is killed leaves the work to the next one. */
export function noteDeletion(home: string): void {
  // A server that we did not start may be on another machine.
  if (!existsSync(home)) return;
  const note = join(notesIn(home), randomUUID());
  mkdirSync(dirname(note), { recursive: true });
  writeFileSync(note, "");
}

/** Rewrites the databases in `folder`, if a deletion has been noted. The notes stay if that fails. */
export async function scrub(home: string, folder: string): Promise<void> {
  const notes = existsSync(notesIn(home)) ? readdirSync(notesIn(home)) : [];
  if (notes.length === 0) return;
  let isInUse = false;
  const { connect } = await import("../../../store/sqlite/connection.js");
  for (const name of readdirSync(folder).filter((each) => SERVER_DATABASE.test(each))) {
    const db = connect(join(folder, name), "write");
    try {
      db.exec("VACUUM; PRAGMA wal_checkpoint(TRUNCATE)");
    } finally {
      db.close();
    }
    // A checkpoint that another server's reader holds up reports no error.
    if (statSync(join(folder, `${name}-wal`), { throwIfNoEntry: false })?.size) isInUse = true;
  }
  if (isInUse) return;
  for (const note of notes) rmSync(join(notesIn(home), note), { force: true });
}

function notesIn(home: string): string {
  return join(home, "codex-host", "deletions");
}
