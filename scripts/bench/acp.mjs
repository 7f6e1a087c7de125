// `npm run bench:acp`: the memory of each key on Gemini CLI and on opencode, after one turn with a scripted model.
import { Adapter } from "codex-host";
import { AGENTS } from "../installed-agents.mjs";
import { childMemory } from "./children.mjs";

for (const dialect of ["gemini", "opencode"]) {
  const { offline, executable } = AGENTS[dialect];
  const agent = await offline(() => "Hello", { executable, record: false });
  const adapter = await Adapter.open({ ...agent.options, timeouts: { handshakeMs: 180_000 } });
  await adapter.run("first", "hello");
  const first = childMemory();
  await adapter.run("second", "hello");
  console.log(
    `${dialect}: ${Math.round(first)} MB for the first key, ${Math.round(childMemory() - first)} MB for the second`,
  );
  await adapter.close();
  await agent.close();
}
