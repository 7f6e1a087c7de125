// An isolated key's HOME. It is kept with the conversation's checkpoints, and is deleted with them.

import { mkdir, realpath, writeFile } from "node:fs/promises";
import { join } from "node:path";
import { asAdapterError } from "../../errors.js";
import type { Feature } from "../../keys/feature.js";
import { ignore } from "../../waiting.js";
import type { Checkpoints } from "../checkpoints/checkpoints.js";

/** Git needs a name to commit under. */
const GIT_CONFIG = "[user]\n\tname = Codex\n\temail = codex@localhost\n";

/** Gives each isolated key its conversation's HOME when its thread is loaded. */
export function keepingHomes(checkpoints: Checkpoints): Feature {
  return {
    async loading(key, thread) {
      if (!thread.isolation) return thread;
      const path = await checkpoints.homeOf(key);
      try {
        await mkdir(path, { recursive: true, mode: 0o700 });
        // Whatever the agent has put in this file's place stays, and a link is not followed.
        await writeFile(join(path, ".gitconfig"), GIT_CONFIG, { flag: "wx" }).catch(ignore);
        return { ...thread, isolation: { ...thread.isolation, home: await realpath(path) } };
      } catch (error) {
        throw asAdapterError(error, "InvalidArgument", "the key's HOME could not be made for `isolation`");
      }
    },
  };
}
