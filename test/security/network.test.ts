import { readFileSync } from "node:fs";
import { join, resolve } from "node:path";
import { expect, test } from "vitest";
import { registry } from "../support/registry.js";
import { scratch } from "../support/scratch.js";
import { shell } from "../support/steps.js";
import { host, LINUX } from "./host.js";

test.runIf(LINUX).for([true, false])(
  "commands reach the listed hosts and no others (isolation: %s)",
  async (isolated) => {
    const [it, listed, other] = [await host(), await registry("127.0.0.1"), await registry("127.0.0.2")];
    const cwd = scratch({ "package.json": "{}" });
    const adapter = await it.start({
      cwd,
      sandbox: "workspace-write",
      isolation: isolated && { readable: [resolve(process.execPath, "../..")] },
      onApproval: () => "accept",
      conversation: (key) => ({ network: { allow: { alice: ["127.0.0.1"], byName: ["localhost"], none: [] }[key] } }),
    });
    const install = `npm install greeting --registry http://127.0.0.1:${listed.port} --cache .cache --no-audit --no-fund --no-update-notifier`;
    const step = shell(install);
    step.arguments.yield_time_ms = 25_000;
    expect(await it.attempt(adapter, step)).toContain("added 1 package");
    expect(readFileSync(join(cwd, "node_modules/greeting/index.js"), "utf8")).toBe("// hello");

    listed.asked.length = 0;
    for (const way of ["", "--noproxy '*'"])
      await it.attempt(adapter, shell(`curl -sm5 ${way} http://127.0.0.2:${other.port}/unlisted`));
    await it.attempt(adapter, shell(`curl -sm5 http://127.0.0.1:${listed.port}/none`), "none");
    await it.attempt(adapter, shell(`curl -sm5 http://localhost:${listed.port}/byName`), "byName");
    await it.attempt(adapter, shell(`curl -sm5 http://127.0.0.2:${other.port}/byName`), "byName");
    expect([listed.asked, other.asked]).toEqual([["/byName"], []]);
  },
);
