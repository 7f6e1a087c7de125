// A stand-in for the model, so that the chat runs with no account. The Codex binary, its commands and its edits are real.
import { randomUUID } from "node:crypto";
import { cp, mkdir } from "node:fs/promises";
import { resolve } from "node:path";
import { Adapter } from "codex-host";
import { offlineHome, scriptedModel } from "codex-host/testkit";

/** Whether Codex has a login, or a provider that needs none. */
export async function isLoggedIn() {
  const adapter = await Adapter.open({});
  try {
    const { login, requiresLogin } = await adapter.account();
    return !!login || !requiresLogin;
  } finally {
    await adapter.close();
  }
}

/** Starts the model, and gives the `env` of a Codex home in `folder` that talks to it. */
export async function startScripted(folder) {
  const model = await scriptedModel(answer, { stock: true, record: false });
  // The test kit's home is new each time. Copied over ours, it brings the model's new port and leaves the histories.
  const fresh = await offlineHome(model.url, { stock: true });
  const home = resolve(folder, "home");
  await cp(fresh.path, home, { recursive: true });
  await fresh.remove();
  const env = Object.entries(fresh.env).map(([name, value]) => [name, value.replace(fresh.path, () => home)]);
  // The server starts a login shell, which should not run your own profile.
  const HOME = resolve(folder, "user");
  await mkdir(HOME, { recursive: true });
  return { env: { ...Object.fromEntries(env), HOME }, close: model.close };
}

const WRITE = `*** Add File: total.sh
+total=0
+for price in "$@"; do
+  total=$((total + price))
+done
+echo "Total: $total"`;

const TAX = `*** Update File: total.sh
@@
 done
-echo "Total: $total"
+tax=$((total * 20 / 100))
+echo "Total: $((total + tax)), with $tax tax"`;

const ABOUT = `I am a **scripted** stand-in for a model, but all around me is real: the Codex binary, its sandbox and the store.

Reload this page while I write, or open it in a second tab. Both end with this whole answer, once, because the turn belongs to the server and each page only watches it.

Ask me to **write a script**, to **add tax** to it or to **save a note**, and I will wait for your approval. You can even kill the server while I wait. Start it again, approve, and I carry on.

For a real model, run \`npx codex login\` and start the server again.`;

/** What the model can do: its words, its call, and the step or the answer that follows. */
const STEPS = {
  write: { say: "I'll put it in `total.sh`.", call: () => ({ patch: WRITE }), next: "run" },
  tax: { say: "I'll add 20% on top of the total.", call: () => ({ patch: TAX }), next: "run" },
  run: {
    say: "Now to try it on three prices.",
    call: () => ({ toolCall: "exec_command", arguments: { cmd: "sh total.sh 12 30 8", login: false } }),
    end: "It works. Give `total.sh` any number of prices, and it prints what they come to.",
  },
  note: {
    say: "I'll save that.",
    call: (note) => ({ toolCall: "save_note", arguments: { note } }),
    end: "Your note is in `notes.ndjson`.",
  },
};

function answer({ body, userTexts, lastToolOutput }) {
  // The server and the adapter add messages of their own, in tags.
  const asked = userTexts.findLast((text) => !/^<\w+_\w+>/.test(text)) ?? "";
  // A call's id starts with its step's name, so the history says where we were, even after a restart.
  const last = body.input.findLast((item) => item.call_id)?.call_id.split("_")[0];
  const take = (name) => [
    ...say(STEPS[name].say, "commentary"),
    { ...STEPS[name].call(asked), callId: `${name}_${randomUUID()}` },
  ];
  if (lastToolOutput !== undefined) {
    // A decision on a request from before a restart comes as a note, which asks for the same call again.
    if (/^It is now accepted/m.test(lastToolOutput)) return take(last);
    if (/declined|denied|rejected/i.test(lastToolOutput)) return say("All right, I have left that alone.");
    if (/failed|unsupported|"exit_code":[1-9]/i.test(lastToolOutput))
      return say(`That did not work:\n\`\`\`\n${lastToolOutput}\n\`\`\``);
    return STEPS[last].next ? take(STEPS[last].next) : say(STEPS[last].end);
  }
  if (/\bnote\b/i.test(asked)) return take("note");
  if (/\btax\b/i.test(asked)) return take("tax");
  return /\bscript\b/i.test(asked) ? take("write") : say(ABOUT);
}

/** A message that comes a word at a time. A `text` step would send all of its words at once. */
function say(text, phase = "final_answer") {
  const item = { id: `msg_${randomUUID()}`, type: "message", role: "assistant", phase };
  const word = (delta) => [{ raw: { type: "response.output_text.delta", item_id: item.id, delta } }, { delayMs: 40 }];
  return [
    { raw: { type: "response.output_item.added", item: { ...item, content: [] } } },
    ...text.split(/(?<= )/).flatMap(word),
    { raw: { type: "response.output_item.done", item: { ...item, content: [{ type: "output_text", text }] } } },
  ];
}
