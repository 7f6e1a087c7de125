// The server's own tools, held before they run, and a turn, held before it ends.

import * as z from "zod";
import type { ActionEnd, Admission } from "../../conversations/actions.js";
import type { Notice } from "../../conversations/signals.js";
import { AdapterError } from "../../errors.js";
import type { Requester } from "../../rpc/connection.js";
import { type Deferred, deferred, within } from "../../waiting.js";
import type { Surroundings } from "../contract/client.js";
import type { Config, ConfigValue, ServerOptions, ThreadSettings } from "../contract/settings.js";
import { reading, text } from "../wire.js";
import { actionOf, endOf, hasItem, readHook, type ToolHook } from "./hook-actions.js";
import { FIELDS, HOOK_SERVER, type HookEvent, hookEvents } from "./hook-definitions.js";
import { type HookEndpoint, type HookHandler, openHookEndpoint } from "./hook-endpoint.js";
import { HOST, toolsOf } from "./host-tools.js";
import { Relay } from "./serve/relay.js";
import type { Server } from "./server.js";
import { needsSpawnHook, withHistory } from "./sub-agents.js";

/** How long a stop waits for the server's output to catch up with it. */
const CATCH_UP_MS = 10_000;

type Prepared = { state: [key: string, trust: ConfigValue][]; endpoint: HookEndpoint };

const stopHook = z.object({ hook_event_name: z.literal("Stop"), session_id: z.string(), turn_id: z.string() });
const stopRun = z.object({ turnId: z.string(), run: z.object({ eventName: z.literal("stop") }) });
const readListed = reading(
  z.object({
    data: z.array(z.object({ hooks: z.array(z.object({ key: z.string(), server: text, currentHash: z.string() })) })),
  }),
);

/** One child's hooks: it has each action admitted, and follows it to its end. */
export class HookChannel {
  /** For a server that we did not start: the way by which its hooks come, if `codex-host serve` runs it. */
  readonly relay: Relay | undefined;
  readonly #server: Server;
  readonly #child: Pick<Surroundings, "admit" | "beforeStop">;
  readonly #events: HookEvent[];
  readonly #threads = new Map<string, ThreadSettings>();
  /** By turn and call id. One that is `running` has an item, which will tell its end. */
  readonly #open = new Map<string, { ended(end: ActionEnd): Promise<void>; running?: true }>();
  /** By turn: resolved once the server's output has come as far as the start of its hooks on a stop. */
  readonly #stops = new Map<string | undefined, Deferred<void>>();
  /** By thread, while `codex-host serve` is asked for the actions of its last host. */
  readonly #inheriting = new Map<string, Promise<void>>();
  readonly #handler: HookHandler = (input, signal, late) => this.#handle(input, this.#afterPing(signal), late);
  #ready: Promise<Prepared> | undefined;

  constructor(server: Requester, child: Pick<Surroundings, "admit" | "beforeStop">, options: ServerOptions) {
    this.#server = server;
    this.#child = child;
    this.#events = hookEvents(options);
    this.relay = options.connected ? new Relay(server, this.#handler) : undefined;
  }

  /**
   * What a thread's config needs for its stops to be checked, if the child's are, and with `holdsActions` for its
   * actions to be held. It rejects if the server would skip the hooks.
   */
  async configFor(holdsActions: boolean, own: Config = {}, shared: Config = {}): Promise<Config> {
    const used = this.#events.filter((event) => holdsActions || event === "Stop");
    const taken = ["hooks", "features.hooks", ...used.map((event) => `hooks.${event}`)];
    const clash = Object.keys(own).find((path) => taken.includes(path));
    if (clash) {
      const message = `a key's own \`config\` cannot have "${clash}" while the server's actions or stops are checked. Put it in the adapter's \`config\``;
      throw new AdapterError("InvalidArgument", message);
    }
    // Over `connect` the adapter's config goes with each thread too, where it would take the place of our hooks.
    const rival = this.relay && Object.keys(shared).find((path) => taken.includes(path) && path.startsWith("hooks"));
    if (rival) {
      const message = `over \`connect\`, \`config\` cannot have "${rival}" while the server's actions or stops are checked. Put it in the server's config.toml`;
      throw new AdapterError("InvalidArgument", message);
    }
    this.#ready ??= this.#prepare();
    const { state, endpoint } = await this.#ready.catch((error) => {
      this.#ready = undefined;
      throw error;
    });
    const others = own["hooks.state"] ?? shared["hooks.state"] ?? Object(shared.hooks).state;
    const trusted = state.filter(([key]) => (key.includes(":stop:") ? used.includes("Stop") : holdsActions));
    const tty = "features.unified_exec_tty";
    return {
      "features.hooks": true,
      "hooks.state": { ...Object(others), ...Object.fromEntries(trusted) },
      [`mcp_servers.${HOOK_SERVER}`]: endpoint.entry,
      // There is no hook for what is typed into a command that is running, which only a terminal allows.
      ...(holdsActions && { [tty]: own[tty] ?? shared[tty] ?? false }),
    };
  }

  /** The server connects while it loads a thread with such a config. It rejects if the server has left us out. */
  async checkReached(): Promise<void> {
    if ((await this.#ready)?.endpoint.wasReached()) return;
    const message = `the server did not connect to the MCP server "${HOOK_SERVER}" that checks its actions, so nothing was run. Have a managed requirements.toml allow it`;
    throw new AdapterError("Unsupported", message, { code: "hooksRefused" });
  }

  /** A thread with such a config has been loaded. */
  async follow(threadId: string, settings: ThreadSettings): Promise<void> {
    this.#threads.set(threadId, settings);
    if (!this.relay?.site) return;
    const inheriting = this.relay.claim(threadId).then((actions) => {
      for (const hook of actions.map(readHook)) this.#inherit(hook, settings);
    });
    this.#inheriting.set(threadId, inheriting);
    await inheriting.finally(() => this.#inheriting.delete(threadId));
  }

  /** Follows an action that an earlier host let run to its end. */
  #inherit(hook: ToolHook, settings: ThreadSettings): void {
    const action = { ...actionOf(hook, settings), signal: new AbortController().signal, admitted: true as const };
    const admitting = this.#child.admit(action).catch(() => ({}) as Admission);
    const ended = async (end: ActionEnd): Promise<void> => {
      const admission = await admitting;
      if ("ended" in admission) await admission.ended?.(end);
    };
    // The turn's end can overtake the replay of the action's item, which tells how it went.
    this.#expectEnd(hook, ended, hasItem(hook.tool_name) || undefined);
  }

  /** Sees the server's word that one of a turn's hooks has started, or is `over`. */
  noteRun(params: unknown, over: boolean): void {
    const { turnId } = stopRun.safeParse(params).data ?? {};
    if (over) this.#stops.delete(turnId);
    else if (turnId) this.#stopOf(turnId).resolve();
  }

  /** Sees the server's notices for the ends of actions. */
  observe(notice: Notice): void {
    if (notice.type === "ended") this.#stops.delete(notice.turnId);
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
    this.relay?.close();
    for (const name of this.#open.keys()) void this.#end(name, undefined);
    this.#ready?.then(
      ({ endpoint }) => endpoint.close(),
      () => {},
    );
  }

  async #prepare(): Promise<Prepared> {
    const listed = await this.#server
      .request("hooks/list", {}, readListed)
      .catch((error) => (error.kind === "Server" ? undefined : Promise.reject(error)));
    const ours =
      listed?.data[0]?.hooks.filter(({ server, key }) => server === HOOK_SERVER && key.includes("<session-flags>")) ??
      [];
    // `codex-host serve` defines all of them, for whichever host may come.
    if (ours.length !== (this.relay ? Object.keys(FIELDS) : this.#events).length) {
      const message =
        "the server did not accept the hooks that check its work, so nothing was run. Check that `features.hooks` is on, and that no policy allows only managed hooks";
      throw new AdapterError("Unsupported", message, { code: "hooksRefused" });
    }
    const state = ours.map(({ key, currentHash }): [string, ConfigValue] => [
      key,
      { enabled: true, trusted_hash: currentHash },
    ]);
    return { state, endpoint: this.relay ?? (await openHookEndpoint(this.#handler)) };
  }

  /** A child that dies hangs up before its exit is seen, which must not look as if it had withdrawn the action. */
  #afterPing(hungUp: AbortSignal): AbortSignal {
    const known = new AbortController();
    const abort = (): void => known.abort();
    hungUp.addEventListener("abort", () => this.#server.request("thread/loaded/list", { limit: 1 }).then(abort, abort));
    return known.signal;
  }

  #stopOf(turnId: string): Deferred<void> {
    const stop = this.#stops.get(turnId) ?? deferred();
    this.#stops.set(turnId, stop);
    return stop;
  }

  async #checkStop(
    { session_id: threadId, turn_id: turnId }: z.output<typeof stopHook>,
    signal: AbortSignal,
    late: boolean,
  ): Promise<object> {
    // A reviewer's thread belongs to no key, so nobody checks its stop.
    if (!this.#threads.has(threadId)) return {};
    // The hook's call comes by HTTP, and can overtake the answer that it is about.
    if (!late) await within(this.#stopOf(turnId).promise, CATCH_UP_MS);
    this.#stops.delete(turnId);
    const reason = await this.#child.beforeStop(threadId, signal);
    return reason === undefined ? {} : { decision: "block", reason };
  }

  async #handle(input: unknown, signal: AbortSignal, late = false): Promise<object> {
    const stop = stopHook.safeParse(input).data;
    if (stop) return this.#checkStop(stop, signal, late);
    const hook = readHook(input);
    const { session_id: threadId, turn_id: turnId, tool_name: tool, tool_use_id: id } = hook;
    const settings = this.#threads.get(threadId);
    if (!settings) throw new Error("the thread is not ours");
    const name = `${turnId} ${id}`;
    await this.#inheriting.get(threadId);
    // The host's own tools pass its hooks when they are dispatched.
    if (!hasItem(tool) && toolsOf(settings).some((own) => tool === own.name || tool === HOST + own.name)) return {};
    if (hook.hook_event_name === "PostToolUse") {
      const { tool_response: response } = hook;
      if (!hasItem(tool))
        await this.#end(name, {
          output: typeof response === "string" ? response : JSON.stringify(response),
          success: true,
        });
      return {};
    }

    const admission = await this.#child.admit({ ...actionOf(hook, settings), signal });
    const decision = (more: object): object => ({ hookSpecificOutput: { hookEventName: "PreToolUse", ...more } });
    if ("decline" in admission)
      return decision({ permissionDecision: "deny", permissionDecisionReason: admission.decline });
    const { ended, arguments: changed } = admission;
    const updatedInput = (needsSpawnHook(settings) && withHistory(tool, changed ?? hook.tool_input)) || changed;
    // The model may use an id twice.
    void this.#end(name, undefined);
    if (ended) this.#expectEnd({ ...hook, tool_input: updatedInput ?? hook.tool_input }, ended);
    if (signal.aborted) void this.#end(name, undefined);
    return updatedInput === undefined ? {} : decision({ permissionDecision: "allow", updatedInput });
  }

  /**
   * Calls `ended` at the action's end. `codex-host serve` keeps the action until then, so that the next host hears of
   * its end if this one does not.
   */
  #expectEnd(hook: ToolHook, ended: (end: ActionEnd) => Promise<void>, running?: true): void {
    const { relay } = this;
    const name = `${hook.turn_id} ${hook.tool_use_id}`;
    relay?.note(hook.session_id, name, hook);
    this.#open.set(name, {
      running,
      ended: (end) => ended(end).finally(() => this.#open.has(name) || relay?.note(hook.session_id, name)),
    });
  }

  async #end(name: string, end: ActionEnd): Promise<void> {
    const action = this.#open.get(name);
    this.#open.delete(name);
    await action?.ended(end);
  }
}
