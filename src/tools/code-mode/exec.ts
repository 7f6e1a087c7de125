import { setMaxListeners } from "node:events";
import * as z from "zod";
import { AdapterError, messageOf } from "../../errors.js";
import { dispatch, type Scope } from "../dispatch.js";
import { CallFailure, type CallResult, failure, isImage, toJson } from "../results.js";
import { toJsonSchema, validatorOf } from "../schema.js";
import { Stop } from "../stop.js";
import type { ToolContext } from "../tool.js";
import type { ReadyTool, Toolbox } from "../toolbox.js";
import type { CellError, Settlement } from "./messages.js";
import type { Sandbox } from "./sandbox.js";
import { signatureOf } from "./signatures.js";

const NAME = "exec";
const INPUT = z.object({ code: z.string().describe("The body of an async function") });
const MANUAL = `Runs JavaScript that calls the tools below. Use it to chain, loop over or filter calls in one step, as in \`const a = await tools.first({ id: 1 }); return await tools.second({ id: a.next })\`. You see only what the code returns, which must be JSON. Promise.all runs calls in parallel. A call that fails throws an Error with a \`code\`. There is no file system, network, console, timer or import. Call no other tool while this one runs.`;

/** A key's tools with `exec` added, which can call all of them that are not `directOnly`. */
export async function withExec(toolbox: Toolbox): Promise<Toolbox> {
  if (toolbox.has(NAME)) {
    throw new AdapterError(
      "InvalidArgument",
      'the tool name "exec" belongs to toolMode: "code". Give the tool another name',
    );
  }
  const nested = new Map<string, ReadyTool>();
  for (const tool of toolbox.values()) {
    const { name, cellName = name, directOnly } = tool.definition;
    if (directOnly) continue;
    if (nested.has(cellName)) {
      throw new AdapterError(
        "InvalidArgument",
        `two tools are named "${cellName}" in cells. Give each its own cellName`,
      );
    }
    nested.set(cellName, tool);
  }
  // Sorted, so that the order of the host's list is no change of settings.
  const signatures = Array.from(nested)
    .sort(([a], [b]) => (a < b ? -1 : 1))
    .map(([name, { declared }]) => `  ${signatureOf(name, declared.description, declared.inputSchema)}\n`);
  const description = `${MANUAL}\n\ndeclare const tools: {\n${signatures.join("")}};`;
  const declared = { name: NAME, description, inputSchema: toJsonSchema(INPUT, NAME) };
  return new Map(toolbox).set(NAME, {
    definition: declared,
    declared,
    validate: await validatorOf(INPUT, NAME),
    nested,
  });
}

/** `exec`, ready for dispatch in one turn. */
export function execFor(exec: ReadyTool, scope: Scope, sandbox: Sandbox): ReadyTool {
  const execute = async ({ code }: z.output<typeof INPUT>, call: ToolContext): Promise<string> => {
    const settlement = await runCell(code, exec.nested ?? new Map(), call, scope, sandbox);
    if (settlement.ok) return `{"ok":true,"value":${settlement.json ?? "null"}}`;
    throw new CallFailure(call.signal.aborted ? "aborted" : "tool_error", JSON.stringify(settlement));
  };
  return { ...exec, definition: { ...exec.definition, execute } };
}

/** Runs a cell, and resolves once the calls that it made have ended too. */
async function runCell(
  code: string,
  tools: Toolbox,
  exec: ToolContext,
  scope: Scope,
  sandbox: Sandbox,
): Promise<Settlement> {
  const { maxCellCalls, maxCellOutputBytes } = sandbox.limits;
  const controller = new Stop();
  const { signal } = controller;
  setMaxListeners(0, signal);
  const stop = (error: CellError): undefined => void controller.abort(error);
  const exceed = (message: string): undefined => stop({ code: "limit_exceeded", message });
  const onAbort = (): undefined => stop({ code: "aborted", message: "the cell was stopped" });
  exec.signal.addEventListener("abort", onAbort);

  let outputBytes = 0;
  const parent = {
    callId: exec.callId,
    onOutput(text: string): void {
      outputBytes += Buffer.byteLength(text);
      if (outputBytes <= maxCellOutputBytes) return;
      exceed(`the cell's tools passed the output byte limit of ${maxCellOutputBytes} (limits.maxCellOutputBytes)`);
    },
  };
  const calls: Promise<unknown>[] = [];
  const nest = async (name: string, json: string): Promise<Settlement | undefined> => {
    if (calls.length >= maxCellCalls)
      return exceed(`the cell passed the limit of ${maxCellCalls} calls (limits.maxCellCalls)`);
    const tool = tools.get(name);
    if (!tool) return toSettlement(failure("unknown_tool", `there is no tool named ${JSON.stringify(name)} in cells`));
    const call = {
      callId: `${exec.callId}/${calls.length + 1}`,
      name: tool.definition.name,
      arguments: JSON.parse(json),
    };
    const result = await dispatch(tool, { call, stop: controller, parent }, scope);
    // A denial is not the cell's to catch, or it could ask again and again.
    return !result.ok && result.code === "denied"
      ? stop({ code: result.code, message: result.message })
      : toSettlement(result);
  };
  const call = (name: string, json: string): Promise<Settlement | undefined> => {
    // Dispatch rejects when the journal has failed, and the turn with it.
    const answer = nest(name, json).catch((error) => stop({ code: "aborted", message: messageOf(error) }));
    calls.push(answer);
    return answer;
  };

  const settlement = await sandbox.run({ code, names: [...tools.keys()], signal, call });
  if (!settlement.ok) stop(settlement.error);
  await Promise.all(calls);
  exec.signal.removeEventListener("abort", onAbort);
  return signal.aborted ? { ok: false, error: signal.reason } : settlement;
}

function toSettlement(result: CallResult): Settlement {
  if (!result.ok) return { ok: false, error: { code: result.code, message: result.message } };
  const omit = (part: unknown): unknown => (isImage(part) ? { type: "image", omitted: true } : part);
  try {
    return { ok: true, json: toJson(Array.isArray(result.value) ? result.value.map(omit) : omit(result.value)) };
  } catch (error) {
    return toSettlement(failure("tool_error", `the tool ran, but its result could not be read: ${messageOf(error)}`));
  }
}
