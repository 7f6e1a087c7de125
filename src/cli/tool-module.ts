import { Console } from "node:console";
import { pathToFileURL } from "node:url";
import { messageOf } from "../errors.js";
import type { Tool } from "../index.js";

/** The tools that a module exports, singly or in arrays, under any names. */
export async function loadTools(path: string): Promise<Tool[]> {
  // stdout is for the answer, so what a tool logs goes with the progress.
  globalThis.console = new Console(process.stderr);
  const exported: object = await import(pathToFileURL(path).href).catch((cause) => {
    throw new Error(`--tools ${path} cannot be loaded: ${messageOf(cause)}`, { cause });
  });
  // A CommonJS module's exports are members of its default export.
  const values = Object.values(exported).flatMap((value) =>
    value?.constructor === Object && !isTool(value) ? Object.values(value) : [value],
  );
  const tools = [...new Set(values.flat().filter(isTool))];
  if (tools.length === 0)
    throw new Error(
      `--tools ${path} exports no tool. Export { name, description, inputSchema, execute }, or an array of those`,
    );
  const idle = tools.find(({ execute }) => typeof execute !== "function");
  if (idle)
    throw new Error(`the tool "${idle.name}" in ${path} has no \`execute\`, and the command line cannot answer for it`);
  // A task waits for its jobs, and starts the turn for their results itself.
  return tools.map((tool) => ({ ...tool, wake: undefined }));
}

function isTool(value: unknown): value is Tool {
  return typeof value === "object" && value !== null && "name" in value && "inputSchema" in value;
}
