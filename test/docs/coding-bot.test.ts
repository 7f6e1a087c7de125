import { readFileSync } from "node:fs";
import { join } from "node:path";
import { expect, test } from "vitest";
import { deferred } from "../../src/waiting.js";
import { checkout, git } from "../support/checkout.js";
import { startCodex } from "../support/open.js";
import { registry } from "../support/registry.js";
import { scratch } from "../support/scratch.js";
import { shell } from "../support/steps.js";
import { jsonLines, run } from "./examples.js";

test.runIf(process.platform === "linux")(
  "the coding bot takes an upload, installs, edits, commits and returns a file, for two users at once",
  { timeout: 120_000 },
  async () => {
    const work = shell(`npm install greeting --no-audit --no-fund --no-update-notifier &&
      cat uploads/* >> index.js && git add index.js package.json && git commit -qm "Add $(cat uploads/*)" &&
      cat node_modules/greeting/index.js ../../*/work/uploads/* > report.md`);
    work.arguments.yield_time_ms = 30_000;
    // Neither user's turn goes on until both have begun.
    const both = deferred();
    const codex = await startCodex(async ({ lastToolOutput }, index) => {
      if (index === 1) both.resolve();
      await both.promise;
      return lastToolOutput === undefined ? work : "Done";
    });
    const source = await checkout(scratch({ "package.json": "{}", "index.js": "// " }));
    const cwd = scratch({ "a.txt": "apples", "b.txt": "beans" });
    const env = { npm_config_registry: `http://127.0.0.1:${(await registry("127.0.0.1")).port}/` };
    const ended = await run("coding-bot.mjs", codex, cwd, [source, "Add it", "ada=a.txt", "bob=b.txt"], env);
    expect([ended.exitCode, ended.stderr]).toEqual([0, expect.not.stringContaining("error")]);

    const results = jsonLines(ended.stdout);
    for (const [user, word] of Object.entries({ ada: "apples", bob: "beans" })) {
      const { commit, report } = results.find((each) => each.user === user);
      expect([commit, readFileSync(report, "utf8")]).toEqual([`Add ${word}`, `// hello${word}`]);
      const repository = join(cwd, "coding-bot", user, "repository");
      const { stdout } = await git(repository, ["show", "bot:index.js", "bot:package.json"]);
      expect(stdout).toMatch(new RegExp(`^// ${word}.*"greeting"`, "s"));
    }
  },
);
