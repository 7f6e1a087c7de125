// The community AI SDK provider in its app-server mode, called directly, so that the `ai` package costs it nothing.
import { setMaxListeners } from "node:events";
import { createCodexAppServer } from "ai-sdk-provider-codex-cli";

// It adds listeners for each running turn, and Node would warn of that.
setMaxListeners(0);

export async function open({ executable, env, cwd, lean }) {
  const settings = {
    codexPath: executable,
    env,
    cwd,
    logger: false,
    approvalPolicy: "never",
    sandboxPolicy: "read-only",
  };
  const provider = createCodexAppServer({ defaultSettings: { ...settings, configOverrides: lean } });
  const threads = new Map();
  return {
    async turn(key, text, onText) {
      const { stream } = await provider("gpt-6.3-astra").doStream({
        prompt: [{ role: "user", content: [{ type: "text", text }] }],
        providerOptions: { "codex-app-server": { threadMode: "persistent", threadId: threads.get(key) } },
      });
      for await (const part of stream) {
        if (part.type === "error") throw part.error;
        if (part.type === "text-delta") onText(part.delta);
        if (part.type === "finish") threads.set(key, part.providerMetadata["codex-app-server"].threadId);
      }
    },
    close: () => provider.close(),
  };
}
