import { type Dialect, unsupported } from "../dialect.js";
import { threadNamedIn } from "../wire.js";
import { VvClient } from "./client.js";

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
] as const;

/** The app-server of the vv-agent project, protocol v1. */
export const vvAgent: Dialect = {
  envelope: { jsonrpc: "2.0" },

  command: ({ executable = "vv-agent", args = ["app-server", "--listen", "stdio"] }) => ({
    executable,
    args: [...args],
  }),

  isTransient: () => false,

  check(settings, input = []) {
    const { tools = [], config = {}, builtinTools } = settings;
    const refused = [
      ...(tools.length > 0 ? ["host `tools`"] : []),
      ...IGNORED.filter((name) => settings[name] !== undefined).map((name) => `\`${name}\``),
      ...(Object.keys(config).length > 0 ? ["`config`"] : []),
      ...(settings.connected ? ["`connect`"] : []),
      ...(settings.mode === "plan" ? ["plan mode"] : []),
      ...(settings.checkpoints ? ["`checkpoints`"] : []),
      ...(settings.isolates ? ["`isolation`"] : []),
      ...(settings.holdsActions ? ["`beforeTool`, `afterTool`"] : []),
      ...(builtinTools === false ? ["`builtinTools: false`"] : []),
    ];
    if (refused.length > 0)
      throw unsupported(
        `${refused.join(", ")}. Set up an agent on the server, and choose it by \`agentKey\``,
        "vv-agent",
      );
    // It would show the model an image's JSON as text.
    if (input.some((part) => typeof part !== "string")) throw unsupported("image input. Send text only", "vv-agent");
  },

  frozen: ({ cwd, agentKey, metadata }) => ({ cwd, agentKey, metadata }),

  threadNamedIn,
  ping: { method: "model/list", params: {} },
  forgetsThreads: true,

  connect: (connection, options) => new VvClient(connection, options),
};
