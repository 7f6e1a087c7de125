import { Adapter } from "codex-host";

/** With `watched`, each key has a watcher beside its turn's own reader. */
export async function open({ lean, sqlite, watched, ...options }) {
  const store = sqlite && (await import("codex-host/sqlite")).sqliteStore(sqlite);
  const adapter = await Adapter.open({ ...options, store, builtinTools: lean ? false : undefined });
  return {
    adapter,
    async turn(key, text, onText) {
      const watching = watched && watchOneTurn(adapter, key);
      for await (const event of await adapter.startTurn(key, text)) if (event.type === "text") onText(event.delta);
      await watching;
    },
    close: () => adapter.close(),
  };
}

export async function watchOneTurn(adapter, key) {
  for await (const { event } of adapter.watch(key)) {
    if (event.type === "done") return;
    if (event.type === "gap") throw new Error("a watcher has missed events");
  }
}
