import { AdapterError } from "../../errors.js";
import type { ThreadSettings } from "../contract/settings.js";
import type { ClientParts } from "../shared/client-parts.js";
import { HOST_SERVER, NO_TIMEOUT_MS } from "../shared/host-tools.js";
import { isOlder } from "../shared/versions.js";
import { Child, type Listener } from "./child.js";
import { Confinement, emptyFolder } from "./confinement/index.js";
import { BASE_ARGS, checkLogin, environmentFor, type Tuning, threadArgs } from "./launch.js";
import { BUILT_INS } from "./offer.js";
import { restore } from "./thread-files/restoring.js";
import { hasMessages, type SessionFile } from "./thread-files/session-file.js";

/** An older agent ignores `client_composed`, and so would read the files that a user's text names. */
const OLDEST_VERSION = "2.1.341";

const HOOK = { matcher: `^(${BUILT_INS.join("|")})$`, hookCallbackIds: ["host"], timeout: NO_TIMEOUT_MS / 1000 };
const HOOKS = { PreToolUse: [{ ...HOOK, onFailure: "block" }], PostToolUse: [HOOK], PostToolUseFailure: [HOOK] };

/** The approval policy that is ours to apply. For an isolated key the adapter itself asks, and nothing leaves the sandbox. */
export function policyOf(
  { options }: ClientParts,
  settings: ThreadSettings,
): NonNullable<ThreadSettings["approvalPolicy"]> {
  if (settings.isolation) return "never";
  return settings.approvalPolicy ?? (options.attended ? "on-request" : "never");
}

/** Starts a child that has a thread loaded, and shakes hands with it. */
export async function startChild(
  shared: ClientParts,
  { file, settings, tuning }: { file: SessionFile; settings: ThreadSettings; tuning: Tuning },
  listener: Listener,
): Promise<{ child: Child; confinement: Confinement | undefined }> {
  const { options, surroundings, home, info } = shared;
  const env = environmentFor(surroundings.env, settings.provider);
  checkLogin(env);
  const resumes = file.exists && hasMessages(await restore(file));
  const confinement = settings.builtinTools
    ? new Confinement(
        settings,
        { env, folder: file.folder, executable: shared.executable() },
        policyOf(shared, settings) !== "never",
      )
    : undefined;
  let child: Child | undefined;
  try {
    const args = [
      ...(options.args ?? []),
      ...BASE_ARGS,
      ...threadArgs(settings, tuning, env, confinement?.settings ?? {}),
      `${resumes ? "--resume" : "--session-id"}=${file.id}`,
    ];
    const cwd = confinement?.start ?? emptyFolder(home);
    child = new Child(
      { executable: shared.executable(), args, cwd, env: { ...env, ...confinement?.env } },
      surroundings,
      listener,
    );
    void child.gone.then(() => confinement?.dispose());
    const { claude_code_version: version = "0" } = await child.greet<{ claude_code_version?: string }>({
      sdkMcpServers: settings.tools.length > 0 ? [HOST_SERVER] : [],
      sdkMcpServerConfigs: { [HOST_SERVER]: { timeout: NO_TIMEOUT_MS, disableAutoBackground: true } },
      hooks: confinement && HOOKS,
      systemPrompt: settings.baseInstructions === undefined ? undefined : [settings.baseInstructions],
      appendSystemPrompt:
        [settings.developerInstructions, confinement?.instructions].filter(Boolean).join("\n\n") || undefined,
      // With a snapshot, the thread would keep the instructions of its first turn.
      systemPromptSnapshot: false,
      jsonSchema: tuning.outputSchema,
    });
    if (isOlder(version, OLDEST_VERSION)) {
      const message = `Claude's agent is older than ${OLDEST_VERSION}. Upgrade it, or name a newer one in \`executable\``;
      throw new AdapterError("Unsupported", message, { code: "serverTooOld" });
    }
    info.version = version;
    return { child, confinement };
  } catch (error) {
    await child?.stop();
    await confinement?.dispose();
    throw error;
  }
}
