// What every kind of agent must provide. `contract/` has the parts: settings, a client, its threads and its login.

import type { Parts } from "../conversations/input.js";
import { AdapterError } from "../errors.js";
import type { Client, Surroundings } from "./contract/client.js";
import type { ServerOptions, ThreadSettings } from "./contract/settings.js";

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
  /** The first message that its client will send. It is written as the child is spawned, so that the child does not wait for us. */
  opening?(options: ServerOptions): object;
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
