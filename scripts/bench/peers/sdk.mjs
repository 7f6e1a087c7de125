// The official SDK, which starts a process for each turn. It reports whole messages rather than deltas.
import { Codex } from "@openai/codex-sdk";

export async function open({ executable, env, cwd, lean = {} }) {
  const configOverrides = Object.entries(lean).map(([name, value]) => `${name}=${JSON.stringify(value)}`);
  const codex = new Codex({ codexPathOverride: executable, env, configOverrides });
  const threads = new Map();
  const settings = { workingDirectory: cwd, skipGitRepoCheck: true, sandboxMode: "read-only", approvalPolicy: "never" };
  return {
    async turn(key, text, onText) {
      if (!threads.has(key)) threads.set(key, codex.startThread(settings));
      onText((await threads.get(key).run(text)).finalResponse);
    },
    async close() {},
  };
}
