import { constants } from "node:fs";

/** One version of a file, link or folder. `mode` has the type and the permissions. A folder's `blob` is its listing. */
export interface Entry {
  mode: number;
  blob: string;
}

/** How a path differs between two states. A side on which it does not exist is `undefined`. */
export interface Difference {
  path: string;
  from: Entry | undefined;
  to: Entry | undefined;
}

/** The `mode` of a symbolic link. */
export const LINK = 0o120000;
/** Something is there, but it is ignored, unreadable or past a limit. A folder stands for all in it. */
export const LEFT_OUT: Entry = { mode: 0, blob: "" };
/** A named pipe or a socket. It has no contents, so a file that it replaced counts as deleted. */
export const SPECIAL: Entry = { mode: constants.S_IFIFO, blob: "" };

/** Whether two entries have the same mode and contents, or are both absent. */
export const isSame = (a: Entry | undefined, b: Entry | undefined): boolean =>
  a?.mode === b?.mode && a?.blob === b?.blob;
