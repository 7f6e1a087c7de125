import type { Client } from "@modelcontextprotocol/sdk/client/index.js";
import type { CallToolResult, Tool as Listed, Progress } from "@modelcontextprotocol/sdk/types.js";
import * as z from "zod";
import { AdapterError, messageOf } from "../../errors.js";
import { LONGEST_TIMER, within } from "../../waiting.js";
import { CallFailure } from "../results.js";
import type { Tool, ToolContext } from "../tool.js";
import { toValue } from "./content.js";
import { LiveList } from "./live-list.js";
import { unlessLost } from "./liveness.js";
import { wireName } from "./names.js";

/** How an MCP server's tools are offered. */
export interface McpOptions {
  /** The host's name for the server. It is part of each tool's name, so keep it the same across restarts. */
  server: string;
  /** Run its tools without asking `onApproval`. */
  trusted?: boolean;
  /** Aborts the listing. Calls have their own signals. */
  signal?: AbortSignal;
}

type McpClient = Pick<Client, "listTools" | "callTool" | "getServerCapabilities"> &
  Partial<Pick<Client, "ping" | "transport" | "onerror">>;

const mcpOptions = z.strictObject({
  server: z.string().min(1),
  trusted: z.boolean().optional(),
  signal: z.instanceof(AbortSignal).optional(),
});

// The SDK gives up after a minute unless told otherwise, and this is the longest that a timer can wait.
const timeout = LONGEST_TIMER;

/** How long a call's result waits for the list that the call has changed. */
const CATCH_UP_MS = 2000;

/**
 * The tools of a connected MCP client, as host tools. The array changes in place when the server's list does. The
 * client stays the host's to close.
 */
export async function mcpTools(client: McpClient, options: McpOptions): Promise<Tool[]> {
  const checked = mcpOptions.safeParse(options);
  if (!checked.success) {
    const faults = checked.error.issues.map(({ path, message }) => [...path, message].join(": ")).join("; ");
    throw new AdapterError("InvalidArgument", `mcpTools takes { server, trusted?, signal? }: ${faults}`);
  }
  const capabilities = client?.getServerCapabilities?.();
  if (!capabilities)
    throw new AdapterError("InvalidArgument", "mcpTools needs a connected MCP client. Await client.connect() first");
  const { server, trusted, signal } = checked.data;
  if (!capabilities.tools) return [];
  const toTool = ({ name, title, description, inputSchema }: Listed): Tool => ({
    name: wireName(server, name),
    cellName: `mcp__${server}__${name}`,
    description: description ?? title ?? "",
    inputSchema,
    needsApproval: !trusted,
    execute: (args, call) =>
      callTool(client, name, args as Record<string, unknown>, call).finally(() => within(list.catchUp(), CATCH_UP_MS)),
  });
  const list = new LiveList(client, async (own) => (await listAll(client, server, own)).filter(isForModel).map(toTool));
  return list.open(signal);
}

/** Leaves out a tool that runs only as an MCP task, and one that is meant only for the server's own interface. */
function isForModel({ execution, _meta }: Listed): boolean {
  const { visibility } = Object(_meta?.ui);
  return execution?.taskSupport !== "required" && (!Array.isArray(visibility) || visibility.includes("model"));
}

async function listAll(client: McpClient, server: string, signal = new AbortController().signal): Promise<Listed[]> {
  const tools = new Map<string, Listed>();
  const cursors = new Set<string | undefined>();
  const label = `the MCP server ${JSON.stringify(server)}`;
  let cursor: string | undefined;
  do {
    if (cursors.has(cursor)) throw new AdapterError("Protocol", `${label} repeats a page, so its tool list never ends`);
    cursors.add(cursor);
    const page = await during(signal, (own) => client.listTools({ cursor }, { signal: own.signal, timeout })).catch(
      (cause) => {
        const kind = signal.aborted ? "Interrupted" : "Unavailable";
        throw new AdapterError(kind, `${label} did not list its tools: ${messageOf(cause)}`, { cause });
      },
    );
    for (const tool of page.tools) tools.set(tool.name, tool);
    cursor = page.nextCursor;
  } while (cursor);
  return [...tools.values()];
}

async function callTool(
  client: McpClient,
  name: string,
  args: Record<string, unknown>,
  call: ToolContext,
): Promise<unknown> {
  const onprogress = ({ message, progress, total }: Progress): void =>
    call.emitOutput(`${message ?? (total === undefined ? progress : `${progress}/${total}`)}\n`);
  const result = await during(call.signal, (own) =>
    unlessLost(client, own, (options) =>
      client.callTool({ name, arguments: args }, undefined, { ...options, timeout, onprogress }),
    ),
  ).catch((error) => {
    if (call.signal.aborted || isRefusal(error)) throw error;
    const message = `the MCP server gave no answer (${messageOf(error)}), so the call may have run. Check before you repeat it`;
    throw new CallFailure("unanswered", message);
  });
  return toValue(result as CallToolResult, call.parentId !== undefined);
}

/** Whether a call was never sent, or the server said no to it, in JSON-RPC or in HTTP. */
function isRefusal(error: unknown): boolean {
  const { name, code, message } = Object(error);
  // The SDK's code for a closed connection is one that servers use for errors of their own.
  if (name === "McpError") return !/^MCP error -3200[01]: (Connection closed|Request timed out)$/.test(message);
  return message === "Not connected" || (code >= 400 && code < 500);
}

/** The SDK never stops listening to a signal, and would cancel requests that ended long ago. Each gets its own. */
async function during<Result>(
  signal: AbortSignal,
  request: (own: AbortController) => Promise<Result>,
): Promise<Result> {
  signal.throwIfAborted();
  const own = new AbortController();
  const abort = (): void => own.abort(signal.reason);
  signal.addEventListener("abort", abort);
  try {
    return await request(own);
  } finally {
    signal.removeEventListener("abort", abort);
  }
}
