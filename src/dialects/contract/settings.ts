// What a dialect is told: the options of its server, and the settings of each thread.

import type { Tokens } from "./accounts.js";

/** A value in the server's configuration. */
export type ConfigValue = string | number | boolean | readonly ConfigValue[] | { readonly [name: string]: ConfigValue };

/** Server configuration by dotted path, such as `{ "features.goals": false }`. */
export type Config = Readonly<Record<string, ConfigValue>>;

/** The folders of an isolated key, with links resolved. Its `cwd` is among them. */
export interface AllowedPaths {
  /** The key's HOME and temp folder. A thread that is loaded only to be copied has none. */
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
  /** In a writable `cwd`, the files that the host's git would run, to `read`, and the folders that lead to them. */
  gitPrograms?: Record<string, "read" | "write">;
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
