import { Adapter } from "codex-host";

export async function open({ lean, ...options }) {
  const adapter = await Adapter.open({ ...options, builtinTools: lean ? false : undefined });
  return {
    async turn(key, text, onText) {
      for await (const event of await adapter.startTurn(key, text)) if (event.type === "text") onText(event.delta);
    },
    close: () => adapter.close(),
  };
}
