import PQueue from "p-queue";
import { AdapterError } from "../errors.js";
import { type JsonSchema, toJsonSchema, type Validator, validatorOf } from "./schema.js";
import type { Tool } from "./tool.js";

/** A tool, ready to be called. */
export interface ReadyTool {
  definition: Tool;
  declared: { name: string; description: string; inputSchema: JsonSchema };
  /** Only a tool that we run has its arguments checked. */
  validate?: Validator;
  queue?: PQueue;
  /** Only `exec` has these: the tools that its cells can call, by their names there. */
  nested?: ReadonlyMap<string, ReadyTool>;
}

/** A key's tools, by name. */
export type Toolbox = ReadonlyMap<string, ReadyTool>;

/** The lines that calls wait in, by their tool's name and limit. */
export type Queues = Map<string, PQueue>;

const prepared = new WeakMap<Tool, Promise<ReadyTool>>();

/** Compiles a key's tools. Each tool object is compiled once, however many keys share it. */
export async function prepareTools(tools: readonly Tool[], queues: Queues = new Map()): Promise<Toolbox> {
  const toolbox = new Map<string, ReadyTool>();
  for (const tool of tools) {
    if (toolbox.has(tool.name))
      throw new AdapterError("InvalidArgument", `two tools are named "${tool.name}". Give each its own name`);
    const ready = prepared.get(tool) ?? prepare(tool);
    prepared.set(tool, ready);
    const compiled = await ready;
    // A tool that is made anew for each turn shares the line of the first with its name, or its limit would never bind.
    const line = `${tool.concurrency} ${tool.name}`;
    if (compiled.queue && !queues.has(line)) queues.set(line, compiled.queue);
    toolbox.set(tool.name, compiled.queue ? { ...compiled, queue: queues.get(line) } : compiled);
  }
  return toolbox;
}

async function prepare(definition: Tool): Promise<ReadyTool> {
  const { name, description, inputSchema, execute, concurrency, timeoutMs } = definition;
  if (!execute && (concurrency ?? timeoutMs) !== undefined) {
    throw new AdapterError(
      "InvalidArgument",
      `tool "${name}": \`timeoutMs\` and \`concurrency\` need \`execute\`. Add it, or apply them where you answer the call`,
    );
  }
  const what = `the inputSchema of tool "${name}"`;
  return {
    definition,
    declared: { name, description, inputSchema: toJsonSchema(inputSchema, what) },
    validate: execute && (await validatorOf(inputSchema, what)),
    queue: concurrency ? new PQueue({ concurrency }) : undefined,
  };
}
