// `npm start`: three conversations with a host tool on one codex app-server, then a Shim whose work comes back later.
import { setTimeout as sleep } from "node:timers/promises";
import { Adapter, AdapterError, Shim } from "codex-host";
import { offlineCodex } from "codex-host/testkit";
import { useThrowawayHome } from "./throwaway-home.mjs";

const CITIES = {
  lisbon: "Lisbon climbs seven hills above the Tagus.",
  kyoto: "Kyoto keeps its temples between wooded hills.",
  oslo: "Oslo sits at the head of a long fjord.",
};
const guidebook = {
  name: "guidebook",
  description: "Looks up a city",
  inputSchema: { type: "object", properties: { city: { enum: Object.keys(CITIES) } }, required: ["city"] },
  execute: ({ city }) => CITIES[city],
};
const startBuild = {
  name: "start_build",
  description: "Starts a build of the target. The result comes in a later message.",
  inputSchema: { type: "object", properties: { target: { type: "string" } }, required: ["target"] },
};

const flags = process.argv.slice(2);
if (flags.some((flag) => flag !== "--live")) {
  console.error("Usage: npm start [-- --live]");
  process.exit(2);
}
const isLive = flags.includes("--live");
if (!isLive) useThrowawayHome();
const offline = isLive ? undefined : await offlineCodex(scriptedReply);
console.log(
  offline
    ? "Running the real codex binary, as it comes, with a scripted model. For your own Codex login: npm start -- --live"
    : "Running the real codex binary with your own Codex login.",
);

let adapter;
try {
  adapter = await Adapter.open({ ...offline?.options, tools: [guidebook, startBuild] });
  console.log("\nThree keys at once, streaming:");
  await Promise.all(Object.keys(CITIES).map(describe));
  console.log("\nA Shim launches work, and its result comes back in a later turn:");
  await buildInBackground();
} catch (error) {
  if (!(error instanceof AdapterError)) throw error;
  console.error(`${error.kind}: ${error.message}`);
  process.exitCode = 1;
} finally {
  await adapter?.close();
  await offline?.close();
}

async function describe(key) {
  const turn = await adapter.startTurn(key, `Look up ${key} in the guidebook, and tell me in one short sentence.`);
  for await (const event of turn) {
    if (event.type === "text") show(key, JSON.stringify(event.delta));
    if (event.type === "item" && event.item.type === "tool" && event.item.status !== "running")
      show(key, `${event.item.name}(${JSON.stringify(event.item.arguments)}) ${event.item.status}`);
    if (event.type === "toolCall") await turn.respond(event.call.callId, { success: false, output: "Not now." });
    if (event.type === "done") show(key, `${event.result.status}: ${JSON.stringify(event.result.text)}`);
  }
}

async function buildInBackground() {
  const builds = [];
  const shim = new Shim(adapter, "builder", {
    codec: {
      toolCallBox: (call) => ({ target: call.arguments.target, state: "started" }),
      boxText: (box) => `The build of ${box.target} has ${box.state}.`,
    },
    async launch(box) {
      builds.push(sleep(300, { ...box, state: "passed" }));
    },
  });
  const ask = async (prompt) => {
    show("host", prompt);
    for (const item of (await shim.infer(prompt)).items) show(item.type, JSON.stringify(item.text ?? item.box));
  };

  await ask("Start a build of the target docs.");
  await shim.recordBoxes(await Promise.all(builds));
  show("inbox", `${await shim.pendingBoxCount()} result waiting`);
  await ask("How did it go?");
}

function show(label, text) {
  console.log(`  ${label.padEnd(7)} ${text}`);
}

function scriptedReply({ lastUserText, lastToolOutput }) {
  const city = Object.keys(CITIES).find((key) => lastUserText.includes(key));
  if (city && lastToolOutput === undefined) return { toolCall: "guidebook", arguments: { city } };
  if (city) return { text: lastToolOutput.match(/(\S+ ?){1,3}/g) };
  if (lastToolOutput !== undefined) return "The build is under way.";
  if (lastUserText.startsWith("Start")) return { toolCall: "start_build", arguments: { target: "docs" } };
  return `I was told: ${lastUserText.split("\n")[0]}`;
}
