import { AdapterError } from "../../errors.js";
import type { Key } from "../../keys/key.js";
import { isWithin, realOr } from "../../paths.js";
import { noConversation, refuseExisting, turnsFrom } from "../lineage/lineage.js";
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
export async function forkFiles(
  checkpoints: Checkpoints,
  source: Key,
  target: Key,
  turnId?: string,
): Promise<ForkedFiles> {
  const { store, settings } = source.shared;
  const supervisor = await source.server.holding(await store.get("conversation", source.name));
  await supervisor.sessionWith("fork", "forks");
  return target.whileIdle(async () => {
    refuseExisting(target);
    // Checked before the second key is taken, so that two opposite forks cannot wait for each other.
    if (!(await store.get("conversation", source.name))?.hasHistory) throw noConversation(source.name);
    return source.whileIdle(async () => {
      const [{ thread: own }, { thread: folder }] = [await settings(source.name), await settings(target.name)];
      const record = source.records.conversation;
      if (!record) throw noConversation(source.name);
      if (turnId !== undefined) await turnsFrom((await supervisor.session()).client, record, turnId);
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
  });
}
