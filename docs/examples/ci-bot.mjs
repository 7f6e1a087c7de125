// Plans a change, works on it until a check passes, reviews it and prints the patch. The rest goes to stderr.
// In a clean checkout: `node ci-bot.mjs "Add tax" "npm test" > /tmp/bot.patch`. The check runs with no sandbox.
import { exec } from "node:child_process";
import { promisify } from "node:util";
import { Adapter } from "codex-host";

const [task, check = "npm test"] = process.argv.slice(2);
if (!task) {
  console.error("Usage: node ci-bot.mjs TASK [CHECK]");
  process.exit(2);
}

const key = "job";
const signal = AbortSignal.timeout(30 * 60_000);
let sandbox = "read-only";

// With no `onApproval` the agent cannot ask for more than its sandbox allows.
const adapter = await Adapter.open({
  checkpoints: true,
  budget: { modelCalls: Number(process.env.MAX_MODEL_CALLS ?? 40), tokens: 2_000_000 },
  conversation: () => ({ sandbox }),
  async beforeStop(_, { signal }) {
    if (sandbox === "read-only") return;
    const { code, stdout, stderr } = await promisify(exec)(check, { signal, maxBuffer: Infinity }).catch((red) => red);
    if (code !== undefined) return { continue: `Fix what makes \`${check}\` fail:\n${(stdout + stderr).slice(-8000)}` };
  },
});

try {
  report("Plan", await adapter.run(key, task, { mode: "plan", signal }));
  sandbox = "workspace-write";
  const edit = await adapter.run(key, "Carry out the plan. Do not commit.", { signal });
  report("Edit", edit);
  if (edit.changes.length === 0) throw new Error("the agent changed no file");
  sandbox = "read-only";
  const review = await (await adapter.review(key, { type: "uncommittedChanges" }, { signal })).result();
  report("Review", review);
  const { correct, findings } = review.output;
  // A reviewer that objects only in prose gives no findings.
  if (findings[0] ? findings.some(({ priority }) => priority <= 1) : !correct) throw new Error("a serious finding");
  process.stdout.write(edit.changes.map(({ diff }) => diff).join(""));
} catch (error) {
  console.error(`No patch: ${JSON.stringify(error.message)}`);
  process.exitCode = 1;
} finally {
  // The conversation's checkpoints go with it.
  await adapter.deleteConversation(key).finally(() => adapter.close());
}

function report(step, { status, text }) {
  if (status !== "completed") throw new Error(`${step} was interrupted`);
  // The model's words stay text: no control characters, and no line that a CI runner would take for a command.
  console.error(`${step}:\n${text.replace(/[^\P{Cc}\n\t]/gu, "").replace(/^/gm, "| ")}`);
}
