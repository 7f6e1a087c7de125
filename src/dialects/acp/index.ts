// Agents that speak the Agent Client Protocol. The protocol has no system prompt, no switch for built-in tools and no
// sandbox, so on an unknown agent those are refused. A preset knows one agent's own way to each.

import { type DialectFront, unsupported } from "../dialect.js";
import { otherThanImages, refuseRemoteImages } from "../shared/checks.js";
import { HOME_VARIABLE } from "./home.js";
import type { Preset } from "./preset.js";

type Checked = Parameters<DialectFront["check"]>[0];

const LACKING = [
  "provider",
  "serviceTier",
  "agentKey",
  "metadata",
  "onTokenRefresh",
  "outputSchema",
  "compaction",
  "network",
] as const;

/** Agents put up to nine characters before a tool's name, and cut or refuse a name of over 63. */
const MAX_TOOL_NAME = 54;

const AS_IT_IS = 'To accept the agent as it is, with its own tools and no sandbox, set `sandbox: "danger-full-access"`';

/** Any agent that speaks the protocol. */
export const acp = front("acp", async () => (await import("./preset.js")).plain, checkUnknownAgent);

/** Google's Gemini CLI. */
export const gemini = { ...front("gemini", async () => (await import("./gemini.js")).gemini), vendor: "gcp.gemini" };

/** opencode. */
export const opencode = front("opencode", async () => (await import("./opencode.js")).opencode);

function front(name: string, preset: () => Promise<Preset>, checkMore?: (settings: Checked) => void): DialectFront {
  const dialect: DialectFront = {
    homeVariable: HOME_VARIABLE,
    needsTranscript: true,
    hasLargeChildren: true,
    isTransient: () => false,

    check(settings, input = []) {
      const { tools = [], config = {} } = settings;
      const budget = Object(settings.budget);
      const refused = [
        ...(settings.connected ? ["`connect`"] : []),
        ...(settings.mode === "plan" ? ["plan mode"] : []),
        ...(settings.isolates ? ["`isolation`"] : []),
        ...(Object.keys(config).length > 0 ? ["`config`"] : []),
        ...LACKING.filter((each) => settings[each] !== undefined).map((each) => `\`${each}\``),
        // Usage comes only once a turn is over.
        ...["modelCalls", "tokens"].filter((each) => budget[each] !== undefined).map((each) => `\`budget.${each}\``),
        ...otherThanImages(input),
      ];
      if (refused.length > 0) throw unsupported(`${refused.join(", ")}. Leave that out, or use a codex server`, name);
      checkMore?.(settings);
      const long = tools.find((tool) => tool.name.length > MAX_TOOL_NAME);
      if (long) throw unsupported(`tool names of over ${MAX_TOOL_NAME} characters. Shorten "${long.name}"`, name);
      refuseRemoteImages(input, "this agent");
    },

    // Each child is told all of its thread's settings anew.
    frozen: () => ({}),

    async load() {
      const [{ AcpClient }, loaded] = await Promise.all([import("./client.js"), preset()]);
      return { ...dialect, connect: (options, surroundings) => new AcpClient(loaded, options, surroundings) };
    },
  };
  return dialect;
}

function checkUnknownAgent(settings: Checked): void {
  const { builtinTools, sandbox = "read-only", approvalPolicy, holdsActions } = settings;
  const refuse = (what: string): never => {
    throw unsupported(`${what}. The dialects "gemini" and "opencode" have that`, "acp");
  };
  if (holdsActions) refuse("`beforeTool` or `afterTool`, as the agent may act without asking. Leave them out");
  if (builtinTools === false)
    refuse(`\`builtinTools: false\`, which is the default without a \`cwd\`. ${AS_IT_IS}, and no \`builtinTools\``);
  if (builtinTools && sandbox !== "danger-full-access") refuse(`the \`sandbox\` "${sandbox}". ${AS_IT_IS}`);
  if (approvalPolicy === "untrusted")
    refuse('the `approvalPolicy` "untrusted", as the agent may act without asking. "on-request" passes on all it asks');
  for (const each of ["baseInstructions", "developerInstructions"] as const)
    if (settings[each] !== undefined) refuse(`\`${each}\`. Put the text in the agent's own settings, or in the input`);
}
