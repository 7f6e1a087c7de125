import { expect, test } from "vitest";
import { gate } from "../support/gate.js";
import { onCodex } from "../support/open.js";
import { scratch } from "../support/scratch.js";
import { lookup } from "../support/tools.js";

test.for([
  ["by default", {}],
  ["where actions are held", { beforeTool: () => undefined }],
])("a sub-agent that is asked for with no history has the host's tools %s", async ([, options]) => {
  const helped = gate();
  const script = ({ lastUserText, lastToolOutput }) => {
    if (lastUserText === "help" && lastToolOutput === undefined) return { toolCall: "lookup" };
    if (lastUserText === "help") helped.open(lastToolOutput);
    if (lastToolOutput !== undefined || lastUserText !== "go") return [{ waitFor: helped.opened }, "done"];
    return { toolCall: "spawn_agent", arguments: { message: "help", task_name: "helper", fork_turns: "none" } };
  };
  const tools = [{ ...lookup, execute: () => "found" }];
  const { adapter } = await onCodex(script, { cwd: scratch(), tools, ...options });
  await adapter.run("alpha", "go");
  expect(await helped.opened).toBe("found");
});
