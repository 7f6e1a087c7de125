import type { LateResult, Parts } from "../../conversations/input.js";
import { defined } from "../../defined.js";
import type { ServerOptions, ThreadSettings } from "../dialect.js";

/** The id under which the server knows a key's own `provider`. */
export const HOST_PROVIDER = "codex_host";

/** With `environments: []`, this leaves the model only the host's tools. */
export const NO_BUILT_INS = {
  web_search: "disabled",
  "features.shell_tool": false,
  "features.view_image": false,
  "features.multi_agent": false,
  "features.multi_agent_v2": false,
  "agents.enabled": false,
  "features.goals": false,
  "features.sleep_tool": false,
  "features.image_generation": false,
  "features.send_message_to_user_async": false,
  "tools.experimental_request_user_input.enabled": false,
};

/** Work and prompt text that only a model with a shell has a use for. The host's own `config` can bring them back. */
export const SHELL_ONLY = {
  "features.shell_snapshot": false,
  "skills.include_instructions": false,
  include_permissions_instructions: false,
};

/** What starting, resuming and forking a thread all take. The server forgets `config`, so it is sent every time. */
export function threadParams(
  settings: ThreadSettings,
  options: ServerOptions,
  providerId?: string,
): Record<string, unknown> {
  const { model, cwd, provider, reasoningEffort, baseInstructions, developerInstructions } = settings;
  const window = options.compaction?.contextWindow;
  const config = defined({
    model_reasoning_effort: reasoningEffort === options.reasoningEffort ? undefined : reasoningEffort,
    model_context_window: window,
    model_auto_compact_token_limit: window && options.compaction && Math.floor(window * options.compaction.threshold),
    [`model_providers.${HOST_PROVIDER}`]: provider && {
      name: HOST_PROVIDER,
      base_url: provider.baseUrl,
      wire_api: "responses",
      experimental_bearer_token: provider.apiKey,
    },
    ...(settings.builtinTools === false &&
      Object.fromEntries(Object.entries(SHELL_ONLY).filter(([name]) => options.config?.[name] === undefined))),
    ...settings.config,
    ...(settings.builtinTools === false && NO_BUILT_INS),
  });
  return {
    model,
    // Naming the provider also stops a resume from bringing back a model or effort that was meant for one turn.
    modelProvider: providerId ?? (provider && HOST_PROVIDER),
    cwd,
    sandbox: settings.sandbox ?? "read-only",
    approvalPolicy: settings.approvalPolicy ?? (options.attended ? "on-request" : "never"),
    baseInstructions,
    developerInstructions,
    config: Object.keys(config).length > 0 ? config : undefined,
  };
}

/** Input, as the wire has it. */
export function toInput(parts: Parts): object[] {
  return parts.map((part) => (typeof part === "string" ? { type: "text", text: part } : part));
}

/** A late result as a tool's output. Such items have no id of ours, so the receipt travels in the text. */
export function toLateOutput({ callId, success, output, images = [] }: LateResult, receipt: string): unknown {
  const text = `[call ${callId} ${success ? "completed" : "failed"}; receipt ${receipt}]\n${output}`;
  if (images.length === 0) return text;
  return [{ type: "input_text", text }, ...images.map((url) => ({ type: "input_image", image_url: url }))];
}

/** The receipt in a late result's text. */
export function receiptIn(text: string): string | undefined {
  return /^\[call .*; receipt ([\w-]+)\]\n/.exec(text)?.[1];
}
