// What a dialect does with one server, and what the session gives it for that.

import type { Action, Admission } from "../../conversations/actions.js";
import type { HistoryPage, HistoryQuery } from "../../conversations/history.js";
import type { Reply, Signal } from "../../conversations/signals.js";
import type { Usage } from "../../conversations/usage.js";
import type { AdapterError } from "../../errors.js";
import type { Log } from "../../log.js";
import type { Connection, Requester } from "../../rpc/connection.js";
import type { Transcript } from "../../rpc/transcript.js";
import type { Transport } from "../../rpc/transport.js";
import type { Accounts } from "./accounts.js";
import type { Config, ThreadSettings } from "./settings.js";
import type { Thread } from "./thread.js";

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

/** The model requests that one thread made for a turn that was cut off. */
export interface PastRequests {
  threadId: string;
  turnId?: string;
  model?: string;
  /** Each with the thread's total input after it. */
  ended: { usage: Usage; position: number }[];
  /** Whether one more may have been under way. */
  wasOpen: boolean;
}

/** One server, spoken to in our terms. A capability that the dialect lacks is absent. */
export interface Client {
  readonly line: Line;
  /** Where the server keeps its login and its threads, if it says. */
  readonly home?: string;
  /**
   * Greets the server. If the child was started without something that it needs, this says what to start another with.
   */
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
  /** The model requests of the first turn that a thread began after this time, and then those of its sub-agents. */
  requestsSince?(id: string, time: number): Promise<PastRequests[]>;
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
  /** Where the line is JSON-RPC: for the host's raw access, and to reconnect a link that has dropped. */
  readonly rpc?: Connection;
}

/** What a client is given by its session: the way to its server, and whom to tell what it hears. */
export interface Surroundings {
  /** The server that all threads share. A dialect with no `command` has none, and this is then never read or written. */
  transport: Transport;
  pid: number | undefined;
  env: NodeJS.ProcessEnv;
  bounds: Record<
    "maxLineBytes" | "handshakeMs" | "requestMs" | "graceMs" | "closeMs" | "livenessMs" | "stalledMs",
    number
  >;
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
