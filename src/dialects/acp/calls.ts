// One turn's tool calls. The agent tells of each on its pipe, under the model's own id. A call of a host tool then comes
// again over MCP, with no id, and is tied here to the one that was told of.

import { canonical } from "../../defined.js";
import { type Deferred, deferred, within } from "../../waiting.js";
import { HOST_SERVER } from "../shared/host-tools.js";
import type { ToolCallUpdate } from "./generated/protocol.js";

/** How agents spell a host tool: its server's name, and then its own. */
const PREFIX = new RegExp(`^(?:mcp_+)?${HOST_SERVER}(?:__|[-_/.:])`);

/** One call, as far as the agent has told of it. */
export interface Use {
  /** The model's id for it. */
  readonly id: string;
  /** The host tool that it calls, if it is known to call one. */
  tool: string | undefined;
  told: ToolCallUpdate;
  /** Whether it has come over MCP. */
  isClaimed: boolean;
  isOver: boolean;
}

/** The calls of one turn. */
export class Calls {
  readonly #tools: string[];
  /** The latest under each of the agent's ids. */
  readonly #latest = new Map<string, Use>();
  readonly #open = new Set<Use>();
  #changed: Deferred<void> = deferred();

  /** `tools` are the names of the host's. */
  constructor(tools: string[]) {
    this.#tools = tools.toSorted((a, b) => b.length - a.length);
  }

  get open(): Use[] {
    return [...this.#open];
  }

  /** The latest call under one of the agent's ids. */
  find(toolCallId: string): Use | undefined {
    return this.#latest.get(toolCallId);
  }

  /** Takes what the agent says of a call. One that it `announces` under the id of one that is over is another call. */
  take(update: ToolCallUpdate, announces: boolean): Use {
    const known = this.#latest.get(update.toolCallId);
    const use = known && !(announces && (known.isOver || known.isClaimed)) ? known : this.#add(update);
    const news = Object.entries(update).filter(([, value]) => value != null && !isEmpty(value));
    use.told = { ...use.told, ...Object.fromEntries(news) };
    use.isOver ||= update.status === "completed" || update.status === "failed";
    if (use.isOver) this.#open.delete(use);
    this.#changed.resolve();
    this.#changed = deferred();
    return use;
  }

  /** The call that an MCP request stands for. Nothing if the agent has told of none within `ms`. */
  async claim(tool: string, given: unknown, ms: number): Promise<Use | undefined> {
    const spelled = canonical(given);
    const hasInput = ({ told }: Use): boolean => canonical(told.rawInput ?? {}) === spelled;
    const named = (): Use[] => this.open.filter((use) => use.tool === tool && !use.isClaimed);
    const unnamed = (): Use[] => this.open.filter((use) => !use.tool && use.told.kind !== "execute" && hasInput(use));
    const take = (use: Use | undefined): Use | undefined => use && Object.assign(use, { tool, isClaimed: true });
    // Of several calls of one tool, only their arguments tell which this is, and those may be on their way.
    const sure = (): Use | undefined => named().find((use, _, all) => all.length === 1 || hasInput(use));
    return (await this.until(() => take(sure() ?? unnamed()[0]), ms)) ?? take(named()[0]);
  }

  /** Waits up to `ms` for the agent to tell what `find` needs. */
  async until<Found>(find: () => Found | undefined, ms: number): Promise<Found | undefined> {
    const deadline = performance.now() + ms;
    for (;;) {
      const found = find();
      if (found !== undefined) return found;
      if (await within(this.#changed.promise, deadline - performance.now())) continue;
      // After a pause of the host, a timer fires before the pipe is read.
      await new Promise(setImmediate);
      return find();
    }
  }

  #add(update: ToolCallUpdate): Use {
    const { toolCallId, name, title, kind } = update;
    if (typeof toolCallId !== "string") throw new Error("a tool call has no id");
    // Gemini CLI puts the tool's name before the model's id.
    const inId = this.#tools.find((tool) => toolCallId.startsWith(`mcp_${HOST_SERVER}_${tool}__`));
    // A command's title is the model's own text, as is a file's.
    const spelled = name ?? (kind === "execute" || update.locations?.[0] ? "" : title) ?? "";
    const tool = inId ?? this.#tools.find((each) => PREFIX.test(spelled) && spelled.replace(PREFIX, "") === each);
    const id = inId ? toolCallId.slice(`mcp_${HOST_SERVER}_${inId}__`.length) : toolCallId;
    const use = { id, tool, told: update, isClaimed: false, isOver: false };
    this.#latest.set(toolCallId, use);
    this.#open.add(use);
    return use;
  }
}

function isEmpty(value: unknown): boolean {
  return typeof value === "object" && Object.keys(Object(value)).length === 0;
}
