// The server's own tools, held before they run. The hooks are defined on the child's command line, where they stay
// untrusted and so are skipped. A thread that needs them trusts them in its own config.

import { resolve } from "node:path";
import * as z from "zod";
import type { Action, ActionEnd, Admission } from "../../conversations/actions.js";
import type { Item } from "../../conversations/events.js";
import type { Notice } from "../../conversations/signals.js";
import { AdapterError } from "../../errors.js";
import type { Config, ConfigValue, ThreadSettings } from "../dialect.js";
import { reading, text } from "../wire.js";
import { HOOK_SECONDS, HOOK_TOOL, openHookEndpoint } from "./hook-endpoint.js";
import { HOST } from "./host-tools.js";
import type { Server } from "./server.js";

const SERVER = "codex_host_hooks";
const EVENTS = { PreToolUse: [], PostToolUse: ["tool_response"] };
const FIELDS = ["hook_event_name", "session_id", "turn_id", "tool_name", "tool_input", "tool_use_id", "cwd"];
/** A hook gets a tool's name with its namespace run into it. */
const NAMESPACE = /^(clock|collaboration|goals|message_user|multi_agent_v1|web)(?=[a-z])/;
const FILE_LINE = /^\s*\*\*\* (Add File|Update File|Delete File|Move to): (.*?)\s*$/;

const readHook = reading(
  z.object({
    hook_event_name: z.enum(["PreToolUse", "PostToolUse"]),
    session_id: z.string(),
    turn_id: z.string(),
    tool_name: z.string(),
    tool_use_id: z.string(),
    cwd: text,
    tool_input: z.unknown(),
    tool_response: z.unknown().optional(),
  }),
);
const readListed = reading(
  z.object({
    data: z.array(z.object({ hooks: z.array(z.object({ key: z.string(), server: text, currentHash: z.string() })) })),
  }),
);

/** Our hooks, after any that the host's own config has for the same events, whose places and trust stay. */
export function hookDefinitions(config: Config = {}): Config {
  const definitions = Object.entries(EVENTS).map(([event, more]) => {
    const input = Object.fromEntries([...FIELDS, ...more].map((field) => [field, `\${${field}}`]));
    // An action that has run must not be reported as blocked.
    const strict = event === "PreToolUse" && { onFailure: "block" };
    const ours = {
      hooks: [{ type: "mcp_tool", server: SERVER, tool: HOOK_TOOL, timeout: HOOK_SECONDS, input, ...strict }],
    };
    return [`hooks.${event}`, [...(config[`hooks.${event}`] ?? Object(config.hooks)[event] ?? []), ours]];
  });
  return Object.fromEntries(definitions);
}

/** One child's hooks: it has each action admitted, and follows it to its end. */
export class HookChannel {
  readonly #server: Server;
  readonly #admit: (action: Action) => Promise<Admission>;
  readonly #threads = new Map<string, ThreadSettings>();
  /** By turn and call id. One that is `running` has an item, which will tell its end. */
  readonly #open = new Map<string, { ended(end: ActionEnd): Promise<void>; running?: true }>();
  #ready: Promise<{ state: Config; endpoint: Awaited<ReturnType<typeof openHookEndpoint>> }> | undefined;

  constructor(server: Server, admit: (action: Action) => Promise<Admission>) {
    this.#server = server;
    this.#admit = admit;
  }

  /** What a thread's config needs for its actions to be held. It rejects if the server would skip the hooks. */
  async configFor(own: Config = {}, shared: Config = {}): Promise<Config> {
    const clash = Object.keys(own).find((path) => /^hooks($|\.(Pre|Post)ToolUse)|^features\.hooks$/.test(path));
    if (clash) {
      const message = `a key's own \`config\` cannot have "${clash}" while the server's actions are checked. Put it in the adapter's \`config\``;
      throw new AdapterError("InvalidArgument", message);
    }
    this.#ready ??= this.#prepare();
    const { state, endpoint } = await this.#ready.catch((error) => {
      this.#ready = undefined;
      throw error;
    });
    const others = own["hooks.state"] ?? shared["hooks.state"] ?? Object(shared.hooks).state;
    const tty = "features.unified_exec_tty";
    return {
      "features.hooks": true,
      "hooks.state": { ...Object(others), ...state },
      [`mcp_servers.${SERVER}`]: endpoint.entry,
      // There is no hook for what is typed into a command that is running, which only a terminal allows.
      [tty]: own[tty] ?? shared[tty] ?? false,
    };
  }

  /** The server connects while it loads a thread with such a config. It rejects if the server has left us out. */
  async checkReached(): Promise<void> {
    if ((await this.#ready)?.endpoint.wasReached()) return;
    const message = `the server did not connect to the MCP server "${SERVER}" that checks its actions, so nothing was run. Have a managed requirements.toml allow it`;
    throw new AdapterError("Unsupported", message, { code: "hooksRefused" });
  }

  /** A thread with such a config has been loaded. */
  follow(threadId: string, settings: ThreadSettings): void {
    this.#threads.set(threadId, settings);
  }

  /** Sees the server's notices for the ends of actions. */
  observe(notice: Notice): void {
    if (notice.type === "unloaded") this.#threads.delete(notice.threadId);
    if (this.#open.size === 0) return;
    if (notice.type === "progress" && notice.event.type === "item" && notice.event.item.type !== "other") {
      const { item } = notice.event;
      const name = `${notice.turnId} ${item.id}`;
      const action = item.type === "subAgent" ? undefined : this.#open.get(name);
      if (action && item.status === "running") action.running = item.type === "command" || undefined;
      else if (action) void this.#end(name, endOf(item));
    } else if (notice.type === "ended") {
      // A tool that fails has no hook for its end. A command may outlive its turn.
      const end = notice.ending.status === "completed" ? { output: "", success: false } : undefined;
      for (const [name, { running }] of this.#open)
        if (name.startsWith(`${notice.turnId} `) && !running) void this.#end(name, end);
    }
  }

  close(): void {
    for (const name of this.#open.keys()) void this.#end(name, undefined);
    this.#ready?.then(
      ({ endpoint }) => endpoint.close(),
      () => {},
    );
  }

  async #prepare(): Promise<{ state: Config; endpoint: Awaited<ReturnType<typeof openHookEndpoint>> }> {
    const listed = await this.#server
      .request("hooks/list", {}, readListed)
      .catch((error) => (error.kind === "Server" ? undefined : Promise.reject(error)));
    const ours =
      listed?.data[0]?.hooks.filter(({ server, key }) => server === SERVER && key.includes("<session-flags>")) ?? [];
    if (ours.length !== Object.keys(EVENTS).length) {
      const message =
        "the server did not accept the hooks that check its actions, so nothing was run. Check that `features.hooks` is on, and that no policy allows only managed hooks";
      throw new AdapterError("Unsupported", message, { code: "hooksRefused" });
    }
    const state = Object.fromEntries(
      ours.map(({ key, currentHash }): [string, ConfigValue] => [key, { enabled: true, trusted_hash: currentHash }]),
    );
    return { state, endpoint: await openHookEndpoint((input, signal) => this.#handle(input, this.#afterPing(signal))) };
  }

  /** A child that dies hangs up before its exit is seen, which must not look as if it had withdrawn the action. */
  #afterPing(hungUp: AbortSignal): AbortSignal {
    const known = new AbortController();
    const abort = (): void => known.abort();
    hungUp.addEventListener("abort", () => this.#server.request("thread/loaded/list", { limit: 1 }).then(abort, abort));
    return known.signal;
  }

  async #handle(input: unknown, signal: AbortSignal): Promise<object> {
    const hook = readHook(input);
    const { session_id: threadId, turn_id: turnId, tool_name: tool, tool_use_id: id } = hook;
    const settings = this.#threads.get(threadId);
    if (!settings) throw new Error("the thread is not ours");
    const name = `${turnId} ${id}`;
    const hasItem = tool === "Bash" || tool === "apply_patch" || tool.startsWith("mcp__");
    // The host's own tools pass its hooks when they are dispatched.
    if (!hasItem && settings.tools.some((own) => tool === own.name || tool === HOST + own.name)) return {};
    if (hook.hook_event_name === "PostToolUse") {
      const { tool_response: response } = hook;
      if (!hasItem)
        await this.#end(name, {
          output: typeof response === "string" ? response : JSON.stringify(response),
          success: true,
        });
      return {};
    }

    const admission = await this.#admit({
      threadId,
      turnId,
      signal,
      ...describe(id, tool, hook.tool_input, hook.cwd ?? settings.cwd ?? "/"),
    });
    const decision = (more: object): object => ({ hookSpecificOutput: { hookEventName: "PreToolUse", ...more } });
    if ("decline" in admission)
      return decision({ permissionDecision: "deny", permissionDecisionReason: admission.decline });
    const { ended, arguments: updatedInput } = admission;
    // The model may use an id twice.
    void this.#end(name, undefined);
    if (ended) this.#open.set(name, { ended });
    if (signal.aborted) void this.#end(name, undefined);
    return updatedInput === undefined ? {} : decision({ permissionDecision: "allow", updatedInput });
  }

  async #end(name: string, end: ActionEnd): Promise<void> {
    const action = this.#open.get(name);
    this.#open.delete(name);
    await action?.ended(end);
  }
}

function describe(id: string, tool: string, input: unknown, cwd: string): Pick<Action, "call" | "changes"> {
  if (tool !== "Bash" && tool !== "apply_patch")
    return { call: { id, type: "tool", name: tool.replace(NAMESPACE, ""), arguments: input } };
  const command = z.string().parse(Object(input).command);
  if (tool === "Bash") return { call: { id, type: "command", command, cwd } };
  const paths: string[] = [];
  const changes: NonNullable<Action["changes"]> = [];
  for (const line of command.split("\n")) {
    const [, verb, file = ""] = FILE_LINE.exec(line) ?? [];
    const last = changes.at(-1);
    if (verb) paths.push(resolve(cwd, file));
    if (verb === "Move to") Object.assign(last ?? {}, { movedTo: resolve(cwd, file) });
    else if (verb) changes.push({ path: resolve(cwd, file), kind: verb.replace(" File", "").toLowerCase(), diff: "" });
    // As in the server's own items, a new file's `diff` is its content.
    else if (last?.kind === "add" && line.startsWith("+")) last.diff += `${line.slice(1)}\n`;
    else if (last && !line.startsWith("*** End")) last.diff += `${line}\n`;
  }
  return { call: { id, type: "fileChange", paths }, changes };
}

function endOf(item: Item): ActionEnd {
  return { output: ("output" in item && item.output) || "", success: item.status === "completed" };
}
