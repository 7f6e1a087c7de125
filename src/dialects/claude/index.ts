import { AdapterError } from "../../errors.js";
import { type DialectFront, unsupported } from "../dialect.js";
import { otherThanImages, refuseRemoteImages } from "../shared/checks.js";
import { ANSWER_TOOL, BUILT_INS, lacks } from "./offer.js";

const EFFORTS = ["low", "medium", "high", "xhigh", "max"];
const LACKING = ["serviceTier", "agentKey", "metadata", "onTokenRefresh"] as const;

/** Anthropic's agent, on its own protocol, with a child for each loaded thread. */
export const claude: DialectFront = {
  vendor: "anthropic",
  homeVariable: "CLAUDE_CONFIG_DIR",
  hasLargeChildren: true,

  isTransient: () => false,

  check(settings, input = []) {
    const { tools = [], config = {}, reasoningEffort } = settings;
    const refused = [
      ...(settings.connected ? ["`connect`"] : []),
      ...(settings.mode === "plan" ? ["plan mode"] : []),
      ...(Object.keys(config).length > 0 ? ["`config`"] : []),
      ...LACKING.filter((name) => settings[name] !== undefined).map((name) => `\`${name}\``),
      ...otherThanImages(input),
    ];
    if (refused.length > 0) throw lacks(refused.join(", "));
    if (reasoningEffort !== undefined && !EFFORTS.includes(reasoningEffort))
      throw unsupported(`the \`reasoningEffort\` "${reasoningEffort}". Choose from ${EFFORTS.join(", ")}`, "claude");
    const taken = tools.find(({ name }) => [...BUILT_INS, ANSWER_TOOL].includes(name) || name.startsWith("mcp__"));
    if (taken)
      throw new AdapterError(
        "InvalidArgument",
        `the tool name "${taken.name}" is reserved by Claude's agent. Give the tool another name`,
      );
    refuseRemoteImages(input, "Claude's agent");
  },

  // A child takes all of its settings anew when it resumes a thread.
  frozen: () => ({}),

  async load() {
    const { ClaudeClient } = await import("./client.js");
    return { ...claude, connect: (options, surroundings) => new ClaudeClient(options, surroundings) };
  },
};
