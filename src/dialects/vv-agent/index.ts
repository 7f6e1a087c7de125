import { AdapterError } from "../../errors.js";
import { type DialectFront, unsupported } from "../dialect.js";
import { isStock, NEVER_ASKS, stockIgnores } from "./caveats.js";

// The server takes these from its own agent definition, and passes over ours without a word.
const IGNORED = [
  "model",
  "reasoningEffort",
  "provider",
  "baseInstructions",
  "developerInstructions",
  "sandbox",
  "approvalPolicy",
  "outputSchema",
  "compaction",
  "budget",
  "serviceTier",
  "onTokenRefresh",
  "network",
] as const;

/** The app-server of the vv-agent project, protocol v1. */
export const vvAgent: DialectFront = {
  command: ({ executable = "vv-agent", args = ["app-server", "--listen", "stdio"] }) => ({
    executable,
    args: [...args],
  }),

  isTransient: () => false,

  explainExit(stderr) {
    const complaint = /vv-agent app-server: error: (.*)/.exec(stderr)?.[1];
    if (!complaint) return undefined;
    const message = `vv-agent refused its command line: ${complaint}. Set \`args\` to ["app-server", "--listen", "stdio", "--settings", FILE, "--backend", KEY, "--model", KEY]`;
    return new AdapterError("InvalidArgument", message);
  },

  check(settings, input = []) {
    const { tools = [], config = {}, builtinTools } = settings;
    if (settings.attended && isStock(settings.args)) throw stockIgnores(NEVER_ASKS);
    // No agent on the server can stand in for these.
    const codexOnly = [
      ...(settings.connected ? ["`connect`"] : []),
      ...(settings.mode === "plan" ? ["plan mode"] : []),
      ...(settings.checkpoints ? ["`checkpoints`"] : []),
      ...(settings.isolates ? ["`isolation`"] : []),
    ];
    if (codexOnly.length > 0)
      throw unsupported(`${codexOnly.join(", ")}. Leave that out, or use a codex server`, "vv-agent");
    const refused = [
      ...(tools.length > 0 ? ["host `tools`"] : []),
      ...IGNORED.filter((name) => settings[name] !== undefined).map((name) => `\`${name}\``),
      ...(Object.keys(config).length > 0 ? ["`config`"] : []),
      ...(settings.checksStops ? ["`beforeStop`"] : []),
      ...(settings.holdsActions ? ["`beforeTool`, `afterTool`"] : []),
      ...(builtinTools === false ? ["`builtinTools: false`"] : []),
    ];
    if (refused.length > 0)
      throw unsupported(
        `${refused.join(", ")}. Set up an agent on the server, and choose it by \`agentKey\``,
        "vv-agent",
      );
    // The server would show the model an image's JSON as text.
    if (input.some((part) => typeof part !== "string")) throw unsupported("image input. Send text only", "vv-agent");
  },

  frozen: ({ cwd, agentKey, metadata }) => ({ cwd, agentKey, metadata }),

  fixedTools: true,
  forgetsThreads: true,

  async load() {
    const { VvClient } = await import("./client.js");
    return { ...vvAgent, connect: (options, surroundings) => new VvClient(options, surroundings) };
  },
};
