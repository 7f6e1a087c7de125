// A chain of ten dependent calls on the real binary, direct and in code mode, and what a warm cell costs by itself.
import { Adapter, defineTool } from "codex-host";
import { fakeServer, offlineCodex } from "codex-host/testkit";
import { z } from "zod";
import { useThrowawayHome } from "../throwaway-home.mjs";
import { interleave, spread, timed } from "./measure.mjs";

useThrowawayHome();
const next = defineTool({
  name: "next",
  description: "Gives the number after n",
  inputSchema: z.object({ n: z.number() }),
  execute: ({ n }) => n + 1,
});
const CHAIN = "let n = 0; for (let i = 0; i < 10; i++) n = await tools.next({ n }); return n";

let sent;
const codex = await offlineCodex(
  ({ headers, lastUserText, lastToolOutput }) => {
    sent.requests++;
    sent.bytes += Number(headers["content-length"]);
    if (lastUserText === "code") return lastToolOutput ?? { toolCall: "exec", arguments: { code: CHAIN } };
    return lastToolOutput === "10" ? "10" : { toolCall: "next", arguments: { n: Number(lastToolOutput ?? 0) } };
  },
  { record: false, stock: false },
);
const conversation = (key) => ({ toolMode: key.split(" ")[0] });
const adapter = await Adapter.open({ ...codex.options, tools: [next], builtinTools: false, conversation });
const traffic = {};
const chain = (mode) => async (round) => {
  sent = traffic[mode] = { requests: 0, bytes: 0 };
  return timed(async () => {
    const { text } = await adapter.run(`${mode} ${round}`, mode);
    if (!text.includes("10")) throw new Error(`the chain came to ${text}`);
  });
};
const chains = await interleave(15, { direct: chain("direct"), code: chain("code") });
await adapter.close();
await codex.close();

console.log("| Mode | Model round trips | Bytes sent to the model | Time |\n|---|---|---|---|");
for (const [mode, times] of Object.entries(chains)) {
  console.log(
    `| ${mode} | ${traffic[mode].requests} | ${traffic[mode].bytes.toLocaleString("en")} | ${spread(times)} ms |`,
  );
}

const fake = await fakeServer();
const onFake = await Adapter.open({ ...fake.options, tools: [next], toolMode: "code" });
(await onFake.startTurn("alpha", "go")).result().catch(() => {});
const server = await fake.nextTurn();
const calls = await interleave(500, {
  direct: () => timed(() => server.callTool("next", { n: 1 })),
  cell: () => timed(() => server.callTool("exec", { code: "return tools.next({ n: 1 })" })),
});
await onFake.close();
await fake.close();
const added = calls.cell.map((time, index) => time - calls.direct[index]);
console.log(
  `\nOne call on the fake takes ${spread(calls.direct)} ms direct. A warm cell around it adds ${spread(added)} ms.`,
);
