import { lengthOf } from "../../conversations/input.js";
import { defined } from "../../defined.js";
import { AdapterError } from "../../errors.js";
import { locateCodex, thisMachine } from "../../process/locate.js";
import type { DialectFront } from "../dialect.js";
import { NO_GIT } from "../shared/confinement/no-git.js";
import { masked } from "./confinement/masking.js";
import { hookDefinitions, hookEvents } from "./hook-definitions.js";
import { checkToolNames } from "./host-tools.js";
import { initializeParams } from "./opening.js";
import { RETRY_LOG } from "./retry-log.js";
import { withoutSecrets } from "./secret-config.js";
import { hasSpawnHook, withSpawnHook } from "./sub-agents.js";
import { toToml } from "./toml.js";

const MAX_MESSAGE_LENGTH = 2 ** 20;

/** OpenAI's `codex app-server`. */
export const codex: DialectFront = {
  vendor: "openai",
  homeVariable: "CODEX_HOME",
  maxMessageLength: MAX_MESSAGE_LENGTH,

  command(options, env) {
    const { executable, args, cwd, reasoningEffort, config, isolates, inheritConfig } = options;
    const given = hasSpawnHook(options) ? withSpawnHook(withoutSecrets(config)) : withoutSecrets(config);
    const overrides = {
      "history.persistence": "none",
      // Until a thread is unloaded, no other process can take its key.
      thread_unload_delay_secs: 0,
      ...defined({ model_reasoning_effort: reasoningEffort }),
      ...given,
      ...hookDefinitions(hookEvents(options), given),
      ...(isolates && { [`shell_environment_policy.set.${NO_GIT.name}`]: env[NO_GIT.name] ?? "0" }),
    };
    const flags = Object.entries(overrides).flatMap(([name, value]) => ["-c", `${name}=${toToml(value ?? "")}`]);
    const plain = {
      executable: executable ?? (env.CODEX_HOST_EXECUTABLE || locateCodex(thisMachine(env.PATH ?? env.Path))),
      args: [...(args ?? ["app-server"]), ...flags],
    };
    return {
      ...(inheritConfig ? plain : masked(plain, env, cwd)),
      env: {
        [RETRY_LOG.name]: env[RETRY_LOG.name] ?? RETRY_LOG.value,
        ...(isolates && { [NO_GIT.name]: NO_GIT.value }),
      },
    };
  },

  opening: (options) => ({ id: 0, method: "initialize", params: initializeParams(options) }),

  isTransient: (stderr) => stderr.includes("failed to initialize sqlite state runtime"),

  explainExit(stderr) {
    const [, flaw, setting] = /^Error: (.*)\nin (`.*`)$/m.exec(stderr) ?? [];
    if (setting) {
      const message = `the app-server refused the setting ${setting}: ${flaw}. Correct it in \`config\` (-c) or in config.toml`;
      return new AdapterError("Unavailable", message, { code: "configRefused", retryable: false });
    }
    const reason = /Error: (CODEX_HOME points to .*)/.exec(stderr)?.[1];
    if (!reason) return undefined;
    const message = `the app-server could not start: ${reason}. Create that folder, or change CODEX_HOME`;
    return new AdapterError("Unavailable", message, { code: "homeMissing", retryable: false });
  },

  checkEntry(input) {
    if (!input.some((part) => typeof part === "object" && "url" in part && !/^data:/i.test(part.url))) return;
    const message =
      "the server takes the `url` of an image or of audio only as a data: URL. Download the file, and pass it so or as a localImage or localAudio";
    throw new AdapterError("InvalidArgument", message);
  },

  check(settings, input = []) {
    const { agentKey, metadata } = settings;
    if (lengthOf(input) > MAX_MESSAGE_LENGTH) {
      const message = `the input has ${lengthOf(input)} characters of text, and the server takes ${MAX_MESSAGE_LENGTH} in one message. Split it, or put it in a file`;
      throw new AdapterError("LimitExceeded", message);
    }
    if (agentKey !== undefined || metadata !== undefined) {
      throw new AdapterError("Unsupported", '`agentKey` and `metadata` need `dialect: "vv-agent"`');
    }
    for (const [name, setting] of Object.entries({ sandbox_mode: "sandbox", approval_policy: "approvalPolicy" }))
      if (settings.config?.[name] !== undefined)
        throw new AdapterError(
          "InvalidArgument",
          `${name} in \`config\` would have no effect. Use the setting \`${setting}\``,
        );
    checkToolNames(settings);
  },

  frozen: ({ tools, baseInstructions, developerInstructions, provider, config }) => ({
    tools: tools.length > 0 ? tools.toSorted((a, b) => (a.name < b.name ? -1 : 1)) : undefined,
    baseInstructions,
    developerInstructions,
    // A provider's address and key can change, but not which provider the thread uses.
    provider: provider ? true : config?.model_provider,
  }),

  load: async () => ({ ...codex, ...(await import("./client.js")).connecting }),
};
