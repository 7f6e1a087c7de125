import type { Action, Admission } from "../conversations/actions.js";
import type { HistoryPage, HistoryQuery } from "../conversations/history.js";
import type { LateResult, Parts, ReviewTarget } from "../conversations/input.js";
import type { Ending, Notice, Reply, Signal } from "../conversations/signals.js";
import { AdapterError } from "../errors.js";
import type { Log } from "../log.js";
import type { Connection, Requester } from "../rpc/connection.js";
import type { Transcript } from "../rpc/transcript.js";
import type { Transport } from "../rpc/transport.js";

/** A value in the server's configuration. */
export type ConfigValue = string | number | boolean | readonly ConfigValue[] | { readonly [name: string]: ConfigValue };

/** Server configuration by dotted path, such as `{ "features.goals": false }`. */
export type Config = Readonly<Record<string, ConfigValue>>;

/** The folders of an isolated key, with links resolved. Its `cwd` is among them. */
export interface AllowedPaths {
  /** Its HOME and temp folder. A thread that is loaded only to be copied has none. */
  home?: string;
  readable: string[];
  writable: string[];
}

/** What the server needs to know about a key. */
export interface ThreadSettings {
  model?: string;
  reasoningEffort?: string;
  serviceTier?: string;
  provider?: { baseUrl: string; apiKey?: string };
  cwd?: string;
  baseInstructions?: string;
  developerInstructions?: string;
  tools: { name: string; description: string; inputSchema: unknown }[];
  /** In code mode, the names of the tools that cells may call. */
  cellTools?: string[];
  builtinTools?: boolean;
  isolation?: AllowedPaths;
  /** The host's files and folders that commands must not read, with links resolved. */
  hidden?: string[];
  /** The paths that commands may read although they are hidden, with links resolved. */
  readable?: string[];
  network?: { allow: readonly string[] };
  sandbox?: "read-only" | "workspace-write" | "danger-full-access";
  approvalPolicy?: "untrusted" | "on-request" | "never";
  config?: Config;
  agentKey?: string;
  metadata?: Record<string, unknown>;
}

/** The adapter's options that hold for the whole child. */
export interface ServerOptions {
  executable?: string;
  args?: readonly string[];
  /** The folder that the child starts in. */
  cwd?: string;
  reasoningEffort?: string;
  config?: Config;
  compaction?: { contextWindow?: number; threshold: number };
  /** Notifications that the host wants although we have no use for them. */
  notifications?: readonly string[];
  /** Whether threads take what the operator has set up in the server's home. */
  inheritConfig?: boolean;
  /** The adapter's own tools, and its callback for each key's settings. With neither, no key has tools. */
  tools?: readonly unknown[];
  conversation?: unknown;
  /** Whether anyone answers approvals. */
  attended: boolean;
  /** Whether every action of the server's own tools must be admitted first. */
  holdsActions: boolean;
  /** Whether a turn may end only once `Surroundings.beforeStop` has let it. */
  checksStops: boolean;
  /** Whether the child must be fit for isolated keys. */
  isolates: boolean;
  /** The adapter's own setting, which isolates every key that does not say otherwise. */
  isolation?: unknown;
  /** Whether someone else started the server, so that none of our options is on its command line. */
  connected: boolean;
  onTokenRefresh?(previous: { accountId: string | undefined }): Tokens | Promise<Tokens>;
  handshakeMs: number;
  warn(message: string): void;
}

/** What a child needs beside what it was started with. */
export interface Restart {
  config?: Config;
  env?: NodeJS.ProcessEnv;
}

/** Which server this is, and what it offers. */
export interface ServerInfo {
  dialect: string;
  /** Absent when the server does not say. */
  version?: string;
  userAgent?: string;
  capabilities: Record<
    "hostTools" | "steer" | "followUp" | "compaction" | "fork" | "rewind" | "review" | "history" | "models" | "account",
    boolean
  >;
}

/** A model that the server offers. */
export interface Model {
  /** What the `model` option takes. */
  id: string;
  name?: string;
  description?: string;
  isDefault?: boolean;
  reasoningEfforts?: string[];
}

/** Who is logged in, and how much of their allowance is used. */
export interface Account {
  /** Absent when nobody is. */
  login?: { type: string; email?: string; plan?: string };
  /** Whether the server's provider needs a login. */
  requiresLogin: boolean;
  /** Empty unless the login has a plan with limits. */
  rateLimits: { usedPercent: number; windowMinutes?: number; resetsAt?: Date }[];
}

/** A ChatGPT login that the host itself has obtained, and refreshes. */
export interface Tokens {
  accessToken: string;
  accountId: string;
  plan?: string;
}

/** A way to log in. `onDeviceCode` shows the user where to go and what to type there. */
export type Login =
  { apiKey: string } | { onDeviceCode(prompt: { url: string; code: string }): unknown; signal?: AbortSignal } | Tokens;

/** What holds for one turn only. */
export interface TurnSettings {
  model?: string;
  reasoningEffort?: string;
  mode?: "default" | "plan";
  outputSchema?: Record<string, unknown>;
  /** The host's own members for the request. */
  extra?: object;
  /** Late results that go before the input, under a receipt of their own. Each is one that the thread `carries`. */
  late?: { results: LateResult[]; receipt: string };
}

/** Input that was sent under a receipt, and of which a crash left open whether the server recorded it. */
export interface UnconfirmedDelivery {
  receipt: string;
  /** The text that the message began with. A late result has none. */
  opening: string | undefined;
  sentAt: number;
}

/** Which turn to look for: by its id or, if the server has not named it to us, by a receipt of its input. */
export interface Sought {
  turnId: string | undefined;
  receipts: readonly string[];
}

/** What a turn has done so far, as the notices that would have said so. It was `lost` if its server died under it. */
export type Rejoined = { turnId: string; notices: Notice[]; last: Notice | undefined } | "absent" | "lost";

/** A thread that is loaded in a server. A capability that the dialect lacks is absent. */
export interface Thread {
  readonly id: string;
  /** The key's own model, where the server says. */
  readonly model: string | undefined;
  /** What `resumeThread` wants back. It is stored, so it holds no secret. */
  readonly memo: string | undefined;
  /** Whether it was made by an earlier release or for another model, and lacks something that `reviseThread` gives. */
  readonly isOutdated?: boolean;
  /**
   * Calls `named` with the turn's id before any later signal. Where the agent has no ids, the dialect makes one up.
   * A `recorded` notice quotes the `receipt`.
   */
  startTurn(
    input: Parts,
    receipt: string | undefined,
    settings: TurnSettings,
    named: (turnId: string) => void,
  ): Promise<void>;
  /** False if that turn is over, or takes no more input. The input then waits for the next turn. */
  steer(turnId: string, input: Parts, receipt: string): Promise<boolean>;
  /** `refused` means that the turn has not begun yet, or has just ended. */
  interrupt(turnId: string): Promise<"stopped" | "stopping" | "refused">;
  /** How a turn ended, or nothing if it is still running. */
  inspect(turnId: string): Promise<Ending | undefined>;
  unload(): Promise<void>;

  /** Starts a review, as `startTurn` does a turn. */
  startReview?(target: ReviewTarget, named: (turnId: string) => void): Promise<void>;
  /** Has the server start a turn with this input once that turn completes. False if that turn is over. */
  followUp?(turnId: string, input: Parts): Promise<boolean>;
  /** Asks for a compaction, which the server then runs as a turn of its own. */
  compact?(): Promise<void>;
  readonly results?: ToolResults;
  readonly receipts?: Receipts;
  readonly leftovers?: Leftovers;
  readonly rejoining?: Rejoining;
  readonly editing?: Editing;
}

/** How the results of the host's tools reach the model. Every dialect that has host tools has this. */
export interface ToolResults {
  /** How many bytes of a tool's output reach this model. The server cuts the rest without a word. */
  outputLimit(model: string | undefined): Promise<number> | undefined;
  /** Whether the model has the tool `READ_RESULT`, for a result that is longer than that. */
  readonly offersReader: boolean;
  /** Whether `startTurn` can take this late result. One that it can is not lost to a compaction before the turn. */
  carries(result: LateResult): boolean;
  /** Puts late results into the history of an idle thread. They are recorded when it resolves. */
  inject(results: LateResult[], receipt: string): Promise<void>;
  /** Hands a late result to the running turn, and gives the id of the turn that took it: a new one, if that had ended. */
  handIn(result: LateResult, receipt: string): Promise<string>;
}

/** How to learn, after a crash or an interrupt, which input a thread has recorded. */
export interface Receipts {
  /** Whether a turn that is cut short may have recorded input without a `recorded` notice, which `resolve` finds. */
  readonly keepsUnsaid: boolean;
  /** The receipts of those deliveries that are in the thread's history. The others can then be sent again. */
  resolve(deliveries: UnconfirmedDelivery[]): Promise<string[]>;
}

/** How to end the commands and sub-agents that outlive their turn. */
export interface Leftovers {
  /** Ends the commands that an interrupted turn left running. */
  endCommands(): Promise<void>;
  /** Stops whatever this thread or one of its sub-agents is doing, commands included. */
  halt(threadId: string): Promise<void>;
}

/** How to find a turn that ran on without us, on a server that outlives its connections. */
export interface Rejoining {
  /** Whether the thread had a turn running when it was loaded. */
  readonly wasAtWork: boolean;
  /** Listens to the thread again, by way of `through` if given, and finds the turn. */
  rejoin(sought: Sought, through?: Requester): Promise<Rejoined>;
  /** Listens to a sub-agent again if it is at work, and says whether it is. */
  rejoinSubAgent(threadId: string): Promise<boolean>;
}

/** How to change what a thread remembers. */
export interface Editing {
  /** Drops a turn and all after it from the history. Afterwards the thread must be loaded afresh. */
  revert(turnId: string): Promise<void>;
  /** Gives this new thread what the model remembers of another. It serves a dialect that has no `reviseThread`. */
  inherit?(threadId: string): Promise<void>;
}

/** One server, spoken to in our terms. A capability that the dialect lacks is absent. */
export interface Client {
  readonly line: Line;
  /** Where the server keeps its login and its threads, if it says. */
  readonly home?: string;
  /** It may find that the child is of no use as it was started, and say what to start another with. */
  handshake(): Promise<ServerInfo | { startAgainWith: Restart }>;
  startThread(settings: ThreadSettings, extra?: object): Promise<Thread>;
  /** Rejects with the code `threadMissing` if the server has nothing to resume. */
  resumeThread(id: string, settings: ThreadSettings, memo: string | undefined): Promise<Thread>;
  /** The server is gone, or no longer wanted. */
  close?(): void;
  /** The adapter is closing and its child is gone: removes what deleted threads have left in the server's files. */
  tidy?(): Promise<void>;

  /** Shakes hands again, on a new connection to the same server. */
  greetAgain?(through: Requester): Promise<void>;
  /** Rejects with the code `threadMissing` if the server has nothing on the thread. */
  history?(id: string, query: HistoryQuery, memo: string | undefined): Promise<HistoryPage>;
  models?(): Promise<Model[]>;
  /** Where there is an `archive`, this is the archive. */
  readonly deletion?: Deletion;
  readonly archive?: Archive;
  readonly accounts?: Accounts;
}

/** How to erase a server's threads. */
export interface Deletion {
  /** Erases a thread that is not loaded. One that is gone already is no error. */
  deleteThread(id: string): Promise<void>;
}

/** The threads that a server keeps on disk, loaded or not. */
export interface Archive extends Deletion {
  forkThread(id: string, settings: ThreadSettings, memo: string | undefined, beforeTurnId?: string): Promise<Thread>;
  /** The ids of a turn and of those after it, oldest first. None if the thread has no such turn. */
  turnsFrom(id: string, turnId: string): Promise<string[]>;
  /** The frozen settings, by option name, that a thread made elsewhere does not have. */
  mismatches(id: string, settings: ThreadSettings): Promise<string[]>;
  /** Rejects with the code `hasForks` if any thread but these needs the history of one of them. */
  refuseIfForked(ids: string[]): Promise<void>;
  /** The forks of a thread that were made between two times, and have had no turn. */
  unusedForks?(id: string, from: number, to: number): Promise<string[]>;
  /**
   * Makes the thread `copy` from one that is not loaded, with all its turns under their ids and with these settings in
   * place of the frozen ones, of which the `changed` differ. It gives the copy's memo.
   */
  reviseThread?(
    id: string,
    copy: string,
    settings: ThreadSettings,
    memo: string | undefined,
    changed: string[],
  ): Promise<string | undefined>;
  /** A thread as one text that holds all of it. */
  exportThread(id: string): Promise<string>;
  /** Checks such texts, and only then makes each a thread of this server. It gives their ids, none `reserved`. */
  importThreads(texts: string[], reserved: ReadonlySet<string>): Promise<string[]>;
}

/** A server's login. */
export interface Accounts {
  account(): Promise<Account>;
  /** Resolves once it is done, with whether the server has stored the login for its successors. */
  login(login: Login): Promise<boolean>;
  logout(): Promise<void>;
  /** Whether the stored login is another than the one that the child read. Undefined where that cannot be seen. */
  loginChanged(): boolean | undefined;
}

/** A dialect's connection to its server. How messages are framed on it is the dialect's own business. */
export interface Line {
  /** Answers one of the server's requests, and resolves on the write. */
  reply(id: number | string, reply: Reply): Promise<void>;
  /** Whether something that we asked waits for its answer. */
  readonly isWaiting: boolean;
  /** Asks something cheap, to make the server show that it lives. */
  ping(): void;
  /** Fails all that waits, now and later, and stops listening. */
  close(error: AdapterError): void;
  /** Where the line is JSON-RPC: for the host's raw access, and to mend a link that has dropped. */
  readonly rpc?: Connection;
}

/** What a client is given by its session: the way to its server, and whom to tell what it hears. */
export interface Surroundings {
  /** The server that all threads share. A dialect with no `command` has none, and this is then never read or written. */
  transport: Transport;
  pid: number | undefined;
  env: NodeJS.ProcessEnv;
  bounds: Record<"maxLineBytes" | "handshakeMs" | "requestMs" | "graceMs" | "closeMs" | "livenessMs", number>;
  transcript: Transcript | undefined;
  admit(action: Action): Promise<Admission>;
  /**
   * The agent is about to end the turn of a key's own thread. Call this only after all that it has said was passed to
   * `receive`. It gives the reason with which the agent must go on in the same turn, or nothing. It never rejects.
   */
  beforeStop(threadId: string, signal: AbortSignal): Promise<string | undefined>;
  /** Starts one more child, for a dialect that has one for each thread. It ends with the session at the latest. */
  spawn(command: { executable: string; args: string[]; cwd: string | undefined; env: NodeJS.ProcessEnv }): Transport;
  /** Takes what the server said. A request that has to wait for a replay is read `again` afterwards. */
  receive(signal: Signal, again?: () => Signal): void;
  /** Shows the host's raw listeners a notification. */
  tap(method: string, params: unknown): void;
  /** The host's own answer to a request that the dialect does not know, if it has a handler. */
  answer(method: string, params: unknown): Promise<unknown> | undefined;
  /** Output that is no message. */
  noise(line: string): void;
  /** A message was too long to read. `excerpt` is its two ends. */
  lost(error: AdapterError, threadId: string | undefined, excerpt: string): void;
  /** The line can no longer be used. */
  broken(error: AdapterError): void;
  log: Log;
}

/** The part of a dialect that checks options and starts a child. It is kept small, as the child waits for it. */
export interface DialectFront {
  /** Whose agent it is, by the OpenTelemetry name, if that is not the dialect's own. */
  readonly vendor?: string;
  /** The most text that the server takes in one message, in characters. */
  readonly maxMessageLength?: number;
  /** How to start the server that all threads share. A dialect that has a child for each thread has none. */
  command?(
    options: ServerOptions,
    env: NodeJS.ProcessEnv,
  ): { executable: string; args: string[]; env?: NodeJS.ProcessEnv };
  /** Whether a child that died while starting, with this on its stderr, is worth starting again. */
  isTransient(stderr: string): boolean;
  /** Refuses options, settings or input that this server would reject or silently ignore. */
  check(
    settings: Partial<ThreadSettings & ServerOptions> &
      Partial<Record<"outputSchema" | "budget" | "mode" | "checkpoints", unknown>>,
    input?: Parts,
  ): void;
  /** The settings that a thread cannot change once it exists, by option name. */
  frozen(settings: ThreadSettings): Record<string, unknown>;
  /** Refuses input that must not wait in an inbox, as it would fail every turn that it went with. */
  checkEntry?(input: Parts): void;
  /** The error for a child that died while starting with this on its stderr, if that names the cause. */
  explainExit?(stderr: string): AdapterError | undefined;
  /** Whether the server alone decides which tools its agent has, so that no default of ours takes them away. */
  readonly fixedTools?: boolean;
  /** The variable that names the server's home, by which a conversation is found there after its key has moved on. */
  readonly homeVariable?: string;
  /**
   * Set for an agent that cannot be relied on for its history. The turns are then kept in the store, `history` reads
   * them there, and a thread that is missing is replaced by one that is told what was said.
   */
  readonly needsTranscript?: boolean;
  /** Whether each loaded thread has a child so large that it counts against `limits.maxServers`. */
  readonly hasLargeChildren?: boolean;
  /** Whether the server's threads may end with its process. */
  readonly forgetsThreads?: boolean;
  /** Loads the rest. */
  load(): Promise<Dialect>;
}

/** One kind of server: its command line and its wire. */
export interface Dialect extends DialectFront {
  /** The notifications that the server is asked to spare us, unless the host wants them. */
  readonly muted?: readonly string[];
  /** The server's requests that the adapter answers itself. */
  readonly answered?: readonly string[];
  connect(options: ServerOptions, surroundings: Surroundings): Client;
}

/** The error for something that this server does not offer. */
export function unsupported(what: string, dialect: string): AdapterError {
  return new AdapterError("Unsupported", `the ${dialect} server does not offer ${what}`);
}

/** A capability, or else the error that names what this server does not offer. */
export function offered<Capability>(capability: Capability | undefined, what: string, dialect: string): Capability {
  if (capability === undefined) throw unsupported(what, dialect);
  return capability;
}

/** The error for something that cannot be done with a server that someone else started. */
export function needsChild(what: string): AdapterError {
  const message = `${what} needs a child of the adapter's own, and cannot go with \`connect\`. Leave one of them out`;
  return new AdapterError("InvalidArgument", message, { code: "needsChild" });
}
