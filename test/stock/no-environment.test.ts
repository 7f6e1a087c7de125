import { existsSync } from "node:fs";
import { join } from "node:path";
import { expect, test } from "vitest";
import { onCodex } from "../support/open.js";
import { scratch } from "../support/scratch.js";

test("a key with no shell is never shown its folder: new, compacted, rewound, resumed or forked", async () => {
  const cwd = scratch({ "AGENTS.md": "Mention the walrus." });
  const { adapter, model, codex } = await onCodex(() => "Hi", { cwd, builtinTools: false });
  const check = async (key, when) => {
    for (const turn of ["first", "second"]) {
      await adapter.run(key, "go");
      const request = JSON.stringify(model.requests.at(-1).body);
      expect([when, turn, /walrus|tools\.apply_patch|<cwd>/.exec(request)?.[0]]).toEqual([when, turn, undefined]);
    }
  };
  await check("alpha", "new");
  await adapter.compact("alpha");
  await check("alpha", "compacted");
  await adapter.rewind("alpha", (await adapter.run("alpha", "taken back")).turnId);
  await check("alpha", "rewound");
  await adapter.restart();
  await check("alpha", "resumed");
  await adapter.fork("alpha", "beta");
  await check("beta", "forked");
  // The server's own skills are turned off for our threads, and stay in the home for its operator.
  expect(existsSync(join(codex.home.path, "skills/.system"))).toBe(true);
});
