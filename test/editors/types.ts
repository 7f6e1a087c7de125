// Compiled, and never run: what a host with a typed `context` may and may not write.
import { Adapter, type Config, type ConfigValue, defineTool, type JsonSchema, type Progress, Shim } from "codex-host";
import { raw } from "codex-host/protocol";
import { z } from "zod";

export type Named = [Config, ConfigValue, JsonSchema, Progress];

const adapter = await Adapter.open<{ userId: number }>({
  tools: [
    defineTool({
      name: "who",
      description: "Says who asks",
      inputSchema: z.object({ digits: z.number() }),
      execute: ({ digits }, { context }) => context.userId.toFixed(digits),
    }),
  ],
  onApproval: (_, { context }) => (context?.userId === 1 ? "accept" : "defer"),
  onUsage: ({ context }) => context?.userId.toFixed(),
});
await adapter.run("alpha", "go", { context: { userId: 1 } });
// @ts-expect-error: not that type
await adapter.run("alpha", "go", { context: { userId: "1" } });
raw(adapter);
new Shim(adapter, "alpha", { codec: { toolCallBox: String, boxText: String }, launch() {} });
