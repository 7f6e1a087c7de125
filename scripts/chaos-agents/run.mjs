// `npm run chaos:agents -- --agent gemini`: keys on another vendor's real agent, while its children and their host are killed at seeded moments.
// The verdict comes from what the scripted model was sent, and from the host's log of what it was promised.
import { fork } from "node:child_process";
import { createHash } from "node:crypto";
import { once } from "node:events";
import { mkdtempSync, readdirSync, readFileSync, rmSync, writeFileSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { setTimeout as sleep } from "node:timers/promises";
import { parseArgs } from "node:util";
import { AGENTS } from "../installed-agents.mjs";

const defaults = { agent: "claude", seed: "1", keys: "4", turns: "200", "kill-every": "8" };
const flags = Object.entries(defaults).map(([name, value]) => [name, { type: "string", default: value }]);
const { values } = parseArgs({ options: Object.fromEntries(flags) });
const [keys, turns, killEvery] = [values.keys, values.turns, values["kill-every"]].map(Number);
const draw = (...about) =>
  createHash("sha256")
    .update([values.seed, ...about].join())
    .digest()
    .readUInt32BE() /
  2 ** 32;

const folder = mkdtempSync(join(tmpdir(), "codex-host-chaos-"));
const done = { child: 0, children: 0, host: 0, restart: 0, freeze: 0 };
const faults = { crossed: new Set(), doubled: new Set() };
const audits = new Map();
let isCalm = false;
let host;

if (!Object.hasOwn(AGENTS, values.agent)) throw new Error(`--agent takes ${Object.keys(AGENTS).join(", ")}`);
const { offline, executable } = AGENTS[values.agent];
const agent = await offline(answer, { executable, record: false });

function answer({ body }, index) {
  const text = JSON.stringify(body.input);
  const marks = text.match(/\{k\d+ \w+ \d+\}/g) ?? [];
  const [, round, audited] = /(CALM|AUDIT) (k\d+)(?!.*(CALM|AUDIT))/.exec(text) ?? [];
  if (new Set(marks.map((mark) => mark.split(" ")[0])).size > 1) faults.crossed.add(index);
  for (const [place, mark] of marks.entries()) if (marks.indexOf(mark) < place) faults.doubled.add(mark);
  isCalm ||= round !== undefined;
  if (round === "AUDIT") audits.set(audited, text);
  if (round) return "noted";
  if (draw("mishap", index) < 1 / killEvery) setTimeout(strike, draw("delay", index) ** 2 * 200, index);
  // Like a real model, it makes a call again if its history does not show that it has made it.
  // A conversation that was told again has its calls as text.
  const made = text.match(/k\d+\/\d+/g) ?? [];
  const step = marks
    .filter((mark) => mark.includes(" input "))
    .map((mark) => mark.slice(1, -1).replace(" input ", "/"))
    .find((each) => draw("calls", each) < 0.6 && !made.includes(each));
  const toolCall = draw("job", step) < 0.3 ? "job" : "work";
  return [{ delayMs: draw("think", index) * 40 }, step ? { toolCall, arguments: { step } } : { text: ["o", "k"] }];
}

function strike(index) {
  if (isCalm || !host.connected) return;
  const kind = ["child", "child", "child", "child", "host", "host", "restart", "freeze"][
    Math.floor(draw("kind", index) * 8)
  ];
  const children = agents().filter(({ parent }) => parent === host.pid);
  const child = children[Math.floor(draw("which", index) * children.length)];
  if (kind === "host") host.kill("SIGKILL");
  else if (kind === "restart") host.send("restart", () => {});
  else if (!child || !signal(child.pid, kind === "child" ? "SIGKILL" : "SIGSTOP")) return;
  done[kind]++;
}

function killChildren() {
  if (isCalm) return;
  for (const { pid } of agents()) if (signal(pid, "SIGKILL")) done.children++;
}

/** False if the process has ended meanwhile. */
function signal(pid, name) {
  try {
    return process.kill(pid, name);
  } catch {
    return false;
  }
}

/** The processes that have this run's home. */
function agents() {
  return readdirSync("/proc").flatMap((pid) => {
    try {
      if (!readFileSync(`/proc/${pid}/cmdline`, "utf8").includes(executable)) return [];
      if (!readFileSync(`/proc/${pid}/environ`, "utf8").includes(agent.options.env.HOME)) return [];
      return {
        pid: Number(pid),
        parent: Number(/^PPid:\s+(\d+)/m.exec(readFileSync(`/proc/${pid}/status`, "utf8"))[1]),
      };
    } catch {
      return [];
    }
  });
}

writeFileSync(join(folder, "log"), "");
const plan = JSON.stringify({ options: agent.options, folder, keys, steps: Math.ceil(turns / keys) });
for (let ending = "SIGKILL"; ending === "SIGKILL"; ) {
  host = fork(new URL("host.mjs", import.meta.url), [plan]);
  // Just after an input is accepted, the agent has not written it yet.
  host.on("message", (mark) => draw("early", mark) < 0.25 / killEvery && killChildren());
  [, ending] = await once(host, "exit");
}
for (let waited = 0; waited < 5000 && agents().length > 0; waited += 100) await sleep(100);

const log = readFileSync(join(folder, "log"), "utf8").split("\n");
const noted = (word) => log.filter((line) => line.startsWith(word)).map((line) => line.slice(word.length + 1));
const timesAudited = (about, text) => (audits.get(/k\d+/.exec(about)[0]) ?? "").split(text).length - 1;
const reportsOf = (callId) => [`call=\\"${callId}\\"`, `resultOfCall\\":\\"${callId}\\"`];
const jobs = noted("job").map((line) => [
  line,
  reportsOf(line.split(" ")[1]).reduce((sum, text) => sum + timesAudited(line, text), 0),
]);
const found = {
  "Turns that never settled": [...noted("unsettled"), ...(log.includes("finished") ? [] : ["the host"])],
  "Requests with another key's input": [...faults.crossed],
  "Calls that ran twice": noted("ran").filter((step, place, all) => all.indexOf(step) < place),
  "Accepted inputs that were lost": noted("accepted").filter((mark) => timesAudited(mark, mark) === 0),
  "Inputs that the model got twice": [...faults.doubled],
  "Jobs not reported exactly once": jobs.filter(([, times]) => times !== 1).map(([line]) => line),
  "Processes left behind": agents().map(({ pid }) => pid),
};
const failures = noted("failed").reduce((counts, why) => counts.set(why, (counts.get(why) ?? 0) + 1), new Map());
console.log(`${noted("began").length} turns, ${noted("accepted").length} inputs, ${noted("ran").length} calls`);
console.log("Mishaps:", done, "\nTurns that failed:", Object.fromEntries(failures));
for (const [name, cases] of Object.entries(found)) console.log(`${name}: ${cases.length}`, ...cases.slice(0, 5));
if (Object.values(found).some((cases) => cases.length > 0)) {
  console.log(`The log is in ${folder}, and the threads are in ${agent.options.env.HOME}`);
  process.exit(1);
}
await agent.close();
rmSync(folder, { recursive: true });
