// Plans a change, makes it under a budget, reviews it and prints the patch: `node ci-bot.mjs "Add tax" > /tmp/bot.patch`.
// Run it in a clean checkout. The plan and the review go to stderr.
import { Adapter } from "codex-host";

const [task] = process.argv.slice(2);
if (!task) {
  console.error("Usage: node ci-bot.mjs TASK");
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
});

try {
  report("Plan", await adapter.run(key, task, { mode: "plan", signal }));

  sandbox = "workspace-write";
  const edit = await adapter.run(key, "Carry out the plan. Do not commit.", { signal });
  report("Edit", edit);
  if (edit.changes.length === 0) throw new Error("the agent changed no file");

  sandbox = "read-only";
  const review = await adapter.review(key, { type: "uncommittedChanges" }, { signal });
  report("Review", await review.result());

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
