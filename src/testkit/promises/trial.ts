import { mkdirSync, mkdtempSync, realpathSync, rmSync, writeFileSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { Adapter, type AdapterOptions, type Tool, type Turn, type TurnEvent } from "../../index.js";
import type { ModelStep } from "../model-reply.js";
import type { ModelScript, ScriptedModel } from "../scripted-model.js";

/** Something that an agent may lack. What is not listed here, every agent must keep. */
export type Feature =
  | "reasoning"
  | "usage"
  | "budgets"
  | "steering"
  | "structured output"
  | "images"
  | "instructions"
  | "host tools"
  | "background jobs"
  | "approvals"
  | "tool hooks"
  | "beforeStop"
  | "resume"
  | "history"
  | "compaction"
  | "fork"
  | "rewind"
  | "export and import"
  | "no built-in tools"
  | "shell"
  | "isolation"
  | "reviews";

/** A scripted model, and the options that point an agent's real binary at it. */
export interface OfflineAgent {
  readonly model: ScriptedModel;
  readonly options: AdapterOptions;
  close(): Promise<void>;
}

/** What the suite of promises needs to know about an agent. */
export interface AgentUnderTest {
  /** Sets up the agent with a home of its own, as `offlineCodex` does. */
  offline(script: ModelScript): Promise<OfflineAgent>;
  /** The step with which the model runs a command in this agent's shell. */
  shell?(command: string): ModelStep;
  /** The features that it refuses, each with what the refusal must say. */
  lacks?: Partial<Record<Feature, RegExp>>;
}

/** One promise. A refusal of what it `needs` must come out of `run` as it was thrown. */
export interface PromiseCase {
  name: string;
  needs: Feature[];
  run(trial: Trial): Promise<void>;
}

/** The agents, adapters and folders of one case, which end with it. */
export class Trial {
  readonly #agent: AgentUnderTest;
  readonly #endings: (() => unknown)[] = [];

  constructor(agent: AgentUnderTest) {
    this.#agent = agent;
  }

  /** Opens an adapter on a new home. `open` gives another on the same home, with these options and `more`. */
  async start(script: ModelScript, options: AdapterOptions = {}) {
    const offline = await this.#agent.offline(script);
    this.#endings.push(() => offline.close());
    const env = { HOME: this.folder(), ...offline.options.env, ...options.env };
    const open = async (more: AdapterOptions = {}): Promise<Adapter> => {
      const adapter = await Adapter.open({ ...offline.options, ...options, ...more, env });
      this.#endings.push(() => adapter.close());
      return adapter;
    };
    return { adapter: await open(), model: offline.model, open, home: env.HOME };
  }

  /** A new folder with these files in it. */
  folder(files: Record<string, string> = {}): string {
    const folder = realpathSync(mkdtempSync(join(tmpdir(), "codex-host-promise-")));
    this.#endings.push(() => rmSync(folder, { recursive: true, force: true }));
    writeFiles(folder, files);
    return folder;
  }

  shell(command: string): ModelStep {
    return this.#agent.shell?.(command) ?? "this agent has no shell";
  }

  async close(): Promise<void> {
    for (const end of this.#endings.reverse()) await end();
  }
}

/** Writes files, by their paths inside `folder`. */
export function writeFiles(folder: string, files: Record<string, string>): void {
  for (const [name, text] of Object.entries(files)) {
    mkdirSync(join(folder, name, ".."), { recursive: true });
    writeFileSync(join(folder, name), text);
  }
}

/** A tool named `work` that keeps the arguments of its calls. */
export function workTool(more: Partial<Tool> = {}): { tools: Tool[]; calls: unknown[] } {
  const calls: unknown[] = [];
  const execute: Tool["execute"] = (args, call) => {
    calls.push(args);
    return more.execute ? more.execute(args, call) : "WORKED";
  };
  const inputSchema = { type: "object", properties: { n: { type: "number" } } };
  return { tools: [{ name: "work", description: "Does a job.", inputSchema, ...more, execute }], calls };
}

/** All of a turn's events. */
export async function eventsOf(turn: Turn<unknown>): Promise<TurnEvent<unknown>[]> {
  const events = [];
  for await (const event of turn) events.push(event);
  return events;
}

/** How often the model's latest request has this text, anywhere. */
export function timesSeen({ requests }: ScriptedModel, text: string): number {
  return JSON.stringify(requests.at(-1)?.body).split(text).length - 1;
}

/** The error with which `work` fails. A refusal by name goes on to the suite. */
export async function failureOf(work: Promise<unknown>): Promise<{ kind?: string; code?: string }> {
  const error = await work.then(
    () => Promise.reject(new Error("it should have failed")),
    (thrown) => thrown,
  );
  if (error.kind === "Unsupported") throw error;
  return error;
}
