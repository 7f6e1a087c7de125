import { mkdtemp, realpath, rm } from "node:fs/promises";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { anthropicApi } from "./anthropic-api.js";
import type { ModelScript, ScriptedModel } from "./scripted-model.js";
import { vendorModel } from "./vendor-model.js";

/** A scripted model, and a throwaway home that points Claude's real agent at it. */
export interface OfflineClaude {
  readonly model: ScriptedModel;
  /** Spread these into `Adapter.open`. */
  readonly options: { dialect: "claude"; executable?: string; env: Record<string, string> };
  /** Stops the model and deletes the home. Close the adapter first. */
  close(): Promise<void>;
}

/** Sets up all that Claude's agent needs to run from `script`, with no account. Without `executable`, it is found as usual. */
export async function offlineClaude(
  script: ModelScript,
  { executable, record }: { executable?: string; record?: boolean } = {},
): Promise<OfflineClaude> {
  const home = await realpath(await mkdtemp(join(tmpdir(), "codex-host-claude-")));
  const model = await vendorModel(script, anthropicApi, { record });
  const env = {
    HOME: home,
    CLAUDE_CONFIG_DIR: join(home, "config"),
    ANTHROPIC_BASE_URL: model.url,
    ANTHROPIC_API_KEY: "sk-ant-scripted",
    // By default the agent tries a failing request again for minutes, and at last without streaming.
    CLAUDE_CODE_MAX_RETRIES: "1",
    CLAUDE_CODE_DISABLE_NONSTREAMING_FALLBACK: "1",
  };
  return {
    model,
    options: { dialect: "claude", ...(executable && { executable }), env },
    async close() {
      await model.close();
      await rm(home, { recursive: true, force: true, maxRetries: 5 });
    },
  };
}
