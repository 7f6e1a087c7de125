import { AdapterError } from "../../errors.js";
import type { Key } from "../../keys/key.js";
import { isWithin, realOr } from "../../paths.js";
import { whileForking } from "../lineage/lineage.js";
import type { Checkpoints } from "./checkpoints.js";

/** What a fork did to the new key's folder. */
export interface ForkedFiles {
  /** A folder with all that was in the way, at its relative paths. It goes with the new key's conversation. */
  saved: string;
  /** The files that could not be copied. */
  left: string[];
}

/**
 * Gives the folder of `target` the files of `source`, as they were before a turn or else as they are. It comes before
 * the fork of the conversation, so the new key never runs without its files, and after a crash it is simply done again.
 */
export function forkFiles(checkpoints: Checkpoints, source: Key, target: Key, turnId?: string): Promise<ForkedFiles> {
  const { settings } = source.shared;
  return whileForking(source, target, turnId, async () => {
    const [{ thread: own }, { thread: folder }] = [await settings(source.name), await settings(target.name)];
    const then = turnId === undefined ? undefined : await checkpoints.before(source, turnId);
    const [cwd, to] = [then?.cwd ?? own.cwd ?? ".", realOr(folder.cwd ?? ".")];
    // A key that was given no folder has the host's own working directory.
    const isUnfit = (from: string): boolean => isWithin(from, to) || isWithin(to, from);
    if (to === process.cwd() || [cwd, own.cwd ?? "."].map(realOr).some(isUnfit)) {
      const message = `a fork with \`files\` needs a \`cwd\` of its own, apart from the old key's and from the host's working directory. Have \`conversation\` return one for ${JSON.stringify(target.name)}`;
      throw new AdapterError("InvalidArgument", message);
    }
    const state = then?.before ?? (await checkpoints.take(source, own));
    return checkpoints.copy({ key: source, cwd, state }, target, folder);
  });
}
