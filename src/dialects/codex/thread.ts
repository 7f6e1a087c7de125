import * as z from "zod";
import type { Item } from "../../conversations/events.js";
import type { LateResult, Parts, ReviewTarget } from "../../conversations/input.js";
import type { Ending } from "../../conversations/signals.js";
import { AdapterError } from "../../errors.js";
import type { Requester } from "../../rpc/connection.js";
import { ignore } from "../../waiting.js";
import type { ThreadSettings } from "../contract/settings.js";
import type {
  Editing,
  Leftovers,
  Receipts,
  Rejoined,
  Rejoining,
  Thread,
  ToolResults,
  TurnQuery,
  TurnSettings,
  UnconfirmedDelivery,
} from "../contract/thread.js";
import { inlineFiles } from "../shared/input-files.js";
import { maybe, reading, refused, text } from "../wire.js";
import { listTurns, turnsFrom } from "./history.js";
import { withoutServerGit } from "./isolation.js";
import { checkModalities, locateFiles } from "./media.js";
import { type Declaration, writeMemo } from "./memo.js";
import type { ModelRequests } from "./model-requests.js";
import { toEnding } from "./notifications.js";
import { toContext, toInput, toLateOutput, withExtra } from "./outgoing.js";
import { checkSkills } from "./queries.js";
import { explainThread } from "./refusals.js";
import { type Missed, rejoin, rejoinSubAgent } from "./rejoining.js";
import type { Reviews } from "./reviews.js";
import type { Params, Server } from "./server.js";
import { outputLimit, type Setup } from "./setup.js";
import type { ThreadParams } from "./thread-params.js";
import { findDeliveries } from "./unconfirmed.js";

/** Reads the answer to starting, resuming or forking a thread. */
export const readThread = reading(
  z.object({
    thread: z.object({
      id: z.string(),
      path: text,
      status: maybe(z.object({ type: text })),
      environments: maybe(z.array(z.unknown())),
    }),
    cwd: text,
    model: text,
    modelProvider: text,
    reasoningEffort: text,
    collaborationMode: maybe(z.object({ mode: text })),
    activePermissionProfile: maybe(z.object({ id: text })),
    sandbox: maybe(z.object({ type: text })),
    approvalPolicy: z.unknown().optional(),
    approvalsReviewer: text,
    instructionSources: maybe(z.array(z.string())),
  }),
);
const readStarted = reading(z.object({ turn: z.object({ id: z.string() }) }));

const NO_SUCH_TURN = /no active turn|expected active turn/;

/** What the threads of one child share. */
export interface ThreadHost {
  server: Server;
  /** Whether the server can be given late results with a turn. */
  takesContext(): boolean;
  /** Undefined for a server that is not asked how it is set up. */
  setup(): Promise<Setup> | undefined;
  /** Whether the server reads this machine's files. */
  isLocal: boolean;
  /** Whether the server's own git has been made to fail. */
  lacksGit: boolean;
  warn(message: string): void;
  underway: Map<string, Item>;
  reviews: Reviews;
  requests: ModelRequests;
  missed: Missed;
}

/** A thread loaded in `codex app-server`. */
export class CodexThread implements Thread, ToolResults, Receipts, Leftovers, Rejoining, Editing {
  readonly id: string;
  readonly model: string | undefined;
  readonly memo: string | undefined;
  readonly recordsSilently: boolean;
  readonly wasAtWork: boolean;
  readonly offersReader: boolean;
  readonly isOutdated: boolean;
  readonly results: ToolResults = this;
  readonly receipts: Receipts = this;
  readonly leftovers: Leftovers = this;
  readonly rejoining: Rejoining = this;
  readonly editing: Editing = this;
  readonly #host: ThreadHost;
  readonly #settings: ThreadSettings;
  readonly #effort: string | undefined;
  /** The folder that the server has given it. */
  readonly #cwd: string | undefined;
  /**
   * Whether the server has said that the thread has no environment, which keeps the built-in tools away. It forgets
   * that when it loads the thread again, as it does to take back a turn. Every turn must then repeat it, which costs the server a tenth of the turn.
   */
  #lacksEnvironment: boolean;
  /** What it was loaded with, where it may have to be resumed under a turn. */
  readonly #params: ThreadParams | undefined;
  /** The key's folder, if a resume would take the thread out of it. */
  readonly #movedTo: string | undefined;
  readonly #disabledSkills: string[];
  /** What an earlier turn set for itself, which the server would keep. */
  #lingering: TurnSettings | undefined;

  constructor(
    host: ThreadHost,
    opened: ReturnType<typeof readThread>,
    settings: ThreadSettings,
    declaration: Declaration & { isOutdated?: boolean },
    params: ThreadParams | undefined,
    disabledSkills: string[],
  ) {
    this.#disabledSkills = disabledSkills;
    this.#movedTo = params?.runtimeWorkspaceRoots?.[0];
    this.#host = host;
    this.#params = params;
    this.#settings = settings;
    this.id = opened.thread.id;
    this.model = opened.model;
    this.wasAtWork = opened.thread.status?.type === "active";
    this.memo = writeMemo(declaration, opened.modelProvider);
    this.offersReader = declaration.hasReader;
    this.isOutdated = declaration.isOutdated === true;
    // Only a rollout can show such input, and a server that names none is not asked.
    this.recordsSilently = opened.thread.path !== undefined;
    this.#cwd = opened.cwd;
    this.#effort = opened.reasoningEffort;
    if (opened.collaborationMode?.mode === "plan") this.#lingering = { mode: "plan" };
    // Another client may load the thread of a server that we did not start.
    this.#lacksEnvironment = host.isLocal && opened.thread.environments?.length === 0;
  }

  get #environments(): [] | undefined {
    return this.#settings.builtinTools === false && !this.#lacksEnvironment ? [] : undefined;
  }

  async startTurn(
    input: Parts,
    receipt: string | undefined,
    settings: TurnSettings,
    named: (turnId: string) => void,
  ): Promise<void> {
    const params: Params<"turn/start"> = {
      threadId: this.id,
      input: toInput(this.#mustLook(input) ? await this.#lookAt(input, settings) : input),
      clientUserMessageId: receipt,
      environments: this.#environments,
      cwd: this.#movedTo,
      outputSchema: settings.outputSchema,
      additionalContext: settings.late && toContext(settings.late),
      ...this.#overrides(settings),
    };
    await this.#host.server
      .request("turn/start", withExtra(params, settings.extra), (result) => {
        const { model, reasoningEffort, mode } = settings;
        this.#lingering = model || reasoningEffort || mode === "plan" ? { model, reasoningEffort, mode } : undefined;
        this.#host.reviews.end(this.id);
        named(readStarted(result).turn.id);
      })
      .catch(explainThread);
  }

  async startReview(given: ReviewTarget, named: (turnId: string) => void): Promise<void> {
    const { server, reviews } = this.#host;
    const target = this.#host.lacksGit ? withoutServerGit(given) : given;
    await this.#dropLingering();
    await server
      .request("review/start", { threadId: this.id, target, delivery: "inline" }, (result) => {
        const { id } = readStarted(result).turn;
        reviews.begin(this.id, id);
        named(id);
      })
      .catch(explainThread);
  }

  async revert(turnId: string): Promise<void> {
    const { start } = await turnsFrom(this.#host.server, this.id, turnId);
    this.#lacksEnvironment = false;
    await this.#host.server.request("thread/revert", { threadId: this.id, beforeTurnId: start });
  }

  async steer(turnId: string, input: Parts, receipt: string): Promise<boolean> {
    this.#refuseInReview();
    const params: Params<"turn/steer"> = {
      threadId: this.id,
      expectedTurnId: turnId,
      input: toInput(this.#mustLook(input) ? await this.#lookAt(input, this.#lingering) : input),
      clientUserMessageId: receipt,
    };
    this.#host.requests.steered(this.id);
    return this.#host.server
      .request("turn/steer", params, () => true)
      .catch((error) => !refused(error, NO_SUCH_TURN) && Promise.reject(error));
  }

  async interrupt(turnId: string): Promise<"stopped" | "refused"> {
    if (this.#host.reviews.has(this.id)) await this.#host.reviews.untilUnderway(this.id);
    try {
      // The server wants the reviewer's own turn named, for which an empty id will do.
      const wanted = this.#host.reviews.has(this.id) ? "" : turnId;
      this.#host.requests.stopped(this.id);
      await this.#host.server.request("turn/interrupt", { threadId: this.id, turnId: wanted });
      return "stopped";
    } catch (error) {
      if (refused(error, -32600)) return "refused";
      throw error;
    }
  }

  async inspect(turnId: string): Promise<Ending | undefined> {
    const { data } = await listTurns(this.#host.server, this.id, { limit: 5, order: "newest" }, "summary");
    const turn = data.find(({ id }) => id === turnId);
    if (!turn) throw new AdapterError("Protocol", "the server does not know the turn");
    if (turn.status === "inProgress") return undefined;
    const ending = toEnding(turn);
    const last = turn.items.findLast((item) => item?.type === "agentMessage" && item.phase !== "commentary");
    return ending.status === "failed" || last?.type !== "agentMessage" ? ending : { ...ending, text: last.text };
  }

  async unload(): Promise<void> {
    // The server keeps the thread for a while yet, and a resume would find the last turn's model and effort on it.
    if (this.#lingering) await this.#dropLingering().catch(ignore);
    this.#host.reviews.end(this.id);
    await this.#host.server.request("thread/unsubscribe", { threadId: this.id });
  }

  rejoin(query: TurnQuery, through?: Requester): Promise<Rejoined> {
    return rejoin(
      through ?? (this.#host.server as Requester),
      { ...this.#params, threadId: this.id, excludeTurns: true },
      query,
      this.#host,
    );
  }

  rejoinSubAgent(threadId: string): Promise<boolean> {
    return rejoinSubAgent(this.#host.server, threadId);
  }

  async compact(): Promise<void> {
    await this.#host.server.request("thread/compact/start", { threadId: this.id });
  }

  async endCommands(): Promise<void> {
    await this.#host.server.request("thread/backgroundTerminals/clean", { threadId: this.id });
  }

  async halt(threadId: string): Promise<void> {
    this.#host.requests.stopped(threadId);
    // An empty turn id stands for whichever turn is running or about to.
    await this.#host.server
      .request("turn/interrupt", { threadId, turnId: "" })
      .catch((error) => refused(error, -32600) || Promise.reject(error));
    await this.#host.server.request("thread/backgroundTerminals/clean", { threadId });
  }

  outputLimit(model: string | undefined): Promise<number> | undefined {
    return this.#host.setup()?.then((setup) => outputLimit(setup, model, this.#settings.config));
  }

  carries({ images = [] }: LateResult): boolean {
    return this.#host.takesContext() && images.length === 0;
  }

  async inject(results: LateResult[], receipt: string): Promise<void> {
    const items = results.map((result) => ({
      type: "function_call_output",
      name: result.name,
      output: toLateOutput(result, receipt),
    }));
    await this.#host.server.request("thread/inject_items", { threadId: this.id, items });
  }

  resolve(deliveries: UnconfirmedDelivery[]): Promise<string[]> {
    // The search may take back a turn.
    this.#lacksEnvironment = false;
    // With a server that cannot say, sending twice is better than losing.
    return findDeliveries(this.#host.server, this.id, deliveries, this.#host.warn).catch((error) =>
      refused(error, -32601) ? [] : Promise.reject(error),
    );
  }

  async handIn(result: LateResult, receipt: string): Promise<string> {
    this.#refuseInReview();
    const toolOutput = { name: result.name, output: toLateOutput(result, receipt), retain: true };
    const params: Params<"turn/start"> = { threadId: this.id, input: [], toolOutput, environments: this.#environments };
    return this.#host.server.request("turn/start", params, (answer) => readStarted(answer).turn.id);
  }

  #refuseInReview(): void {
    if (this.#host.reviews.has(this.id))
      throw new AdapterError("Server", "a review cannot be steered. Wait for its end, or interrupt it", {
        code: "notSteerable",
      });
  }

  #mustLook(input: Parts): boolean {
    return this.#settings.isolation !== undefined || input.some((part) => typeof part === "object");
  }

  /** Input with parts that the server should not read, or would pass over in a turn with these settings. */
  async #lookAt(input: Parts, { model = this.model }: TurnSettings = {}): Promise<Parts> {
    const { isolation, cwd = this.#cwd ?? "/" } = this.#settings;
    const setup = input.some((part) => typeof part === "object") && (await this.#host.setup());
    if (setup) checkModalities(input, model, setup);
    if (isolation) return inlineFiles(input, isolation, cwd);
    const skills = input.flatMap((part) => (typeof part === "object" && part.type === "skill" ? part.path : []));
    if (skills.length > 0) await checkSkills(this.#host.server, cwd, skills, this.#disabledSkills);
    return locateFiles(input, cwd, this.#host.isLocal ? undefined : this.#host.server);
  }

  async #dropLingering(): Promise<void> {
    if (this.#lingering)
      await this.#host.server.request("thread/settings/update", { threadId: this.id, ...this.#overrides({}) });
    this.#lingering = undefined;
  }

  #overrides(settings: TurnSettings): Pick<Params<"turn/start">, "model" | "effort" | "collaborationMode"> {
    const model = settings.model ?? (this.#lingering?.model && this.model);
    const effort = settings.reasoningEffort ?? (this.#lingering?.reasoningEffort && this.#effort);
    if ((settings.mode === "plan" || this.#lingering?.mode === "plan") && this.model) {
      // With no instructions of ours, the server gives the model those of the mode.
      const own = {
        model: model ?? this.model,
        reasoning_effort: effort ?? this.#effort ?? null,
        developer_instructions: null,
      };
      return { collaborationMode: { mode: settings.mode ?? "default", settings: own } };
    }
    if (effort || !this.#lingering?.reasoningEffort || !this.model) return { model, effort };
    // `effort: null` changes nothing; only a collaboration mode can go back to having none.
    const own = { model: model ?? this.model, reasoning_effort: null, developer_instructions: "" };
    return { collaborationMode: { mode: "default", settings: own } };
  }
}
