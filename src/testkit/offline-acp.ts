import { mkdtemp, realpath, rm } from "node:fs/promises";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { HOME_VARIABLE } from "../dialects/acp/home.js";
import { chatApi } from "./chat-api.js";
import { geminiApi } from "./gemini-api.js";
import type { ModelScript, ScriptedModel } from "./scripted-model.js";
import { type ModelApi, vendorModel } from "./vendor-model.js";

/** A scripted model, and a throwaway home that points an agent on the Agent Client Protocol at it. */
export interface OfflineAcp {
  readonly model: ScriptedModel;
  /** Spread these into `Adapter.open`. */
  readonly options: { dialect: "gemini" | "opencode" | "acp"; executable?: string; env: Record<string, string> };
  /** Stops the model and deletes the home. Close the adapter first. */
  close(): Promise<void>;
}

/** Sets up all that Gemini CLI needs to run from `script`, with no account. Without `executable`, it is found as usual. */
export function offlineGemini(
  script: ModelScript,
  options: { executable?: string; record?: boolean } = {},
): Promise<OfflineAcp> {
  return offlineAcp(script, { ...options, dialect: "gemini", api: geminiApi }, (url) => ({
    GEMINI_API_KEY: "scripted",
    GOOGLE_GEMINI_BASE_URL: url,
  }));
}

/**
 * Sets up all that opencode needs to run from `script`. Its models are `scripted/one`, which is the default, and
 * `scripted/two`.
 */
export function offlineOpencode(
  script: ModelScript,
  options: { executable?: string; record?: boolean } = {},
): Promise<OfflineAcp> {
  const model = {
    limit: { context: 200_000, output: 8000 },
    modalities: { input: ["text", "image"], output: ["text"] },
  };
  return offlineAcp(script, { ...options, dialect: "opencode", api: chatApi("host_") }, (url) => ({
    OPENCODE_CONFIG_CONTENT: JSON.stringify({
      model: "scripted/one",
      enabled_providers: ["scripted"],
      provider: {
        scripted: {
          npm: "@ai-sdk/openai-compatible",
          options: { baseURL: `${url}/v1`, apiKey: "scripted" },
          models: { one: model, two: model },
        },
      },
    }),
    // Without these, opencode would fetch a list of models and install packages.
    OPENCODE_DISABLE_MODELS_FETCH: "1",
    OPENCODE_DISABLE_DEFAULT_PLUGINS: "1",
    npm_config_offline: "true",
    npm_config_registry: url,
  }));
}

/** Sets up any agent to run from `script`, given its provider's API and the variables that point it at a URL. */
export async function offlineAcp(
  script: ModelScript,
  { api, record, ...options }: Omit<OfflineAcp["options"], "env"> & { api: ModelApi; record?: boolean },
  variables: (url: string) => Record<string, string>,
): Promise<OfflineAcp> {
  const home = await realpath(await mkdtemp(join(tmpdir(), "codex-host-acp-")));
  const model = await vendorModel(script, api, { record });
  return {
    model,
    options: { ...options, env: { HOME: home, [HOME_VARIABLE]: join(home, "threads"), ...variables(model.url) } },
    async close() {
      await model.close();
      await rm(home, { recursive: true, force: true, maxRetries: 5 });
    },
  };
}
