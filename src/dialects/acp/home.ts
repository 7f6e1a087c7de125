import { homedir } from "node:os";
import { join, resolve } from "node:path";

/** The variable that names the folder in which threads are kept. */
export const HOME_VARIABLE = "CODEX_HOST_ACP_HOME";

/** Where threads are kept. It is never a folder of the agent's own. */
export function homeOf(env: NodeJS.ProcessEnv): string {
  const state = env.XDG_STATE_HOME || join(env.HOME || homedir(), ".local", "state");
  return resolve(env[HOME_VARIABLE] || join(state, "codex-host", "acp"));
}
