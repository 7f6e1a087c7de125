import type { ThreadSettings } from "../contract/settings.js";
import type { McpEndpoint } from "../shared/mcp-endpoint.js";

/** What a preset is given to start one thread's child. */
export interface Setup {
  settings: ThreadSettings;
  env: NodeJS.ProcessEnv;
  /** The thread's own folder, for all that the agent keeps of it. */
  folder: string;
  /** A folder for what all threads may share, such as downloads. */
  cache: string;
  /** The program through which the agent must run commands. It is named `bash`, and is absent without built-in tools. */
  shell: string | undefined;
  /** Where the host's tools are, if it has any. */
  endpoint: McpEndpoint | undefined;
}

/** What sets one agent apart. */
export interface Preset {
  /** The dialect's name. */
  name: string;
  /** How to find the agent when no `executable` is given: in these packages, or else by its name on PATH. */
  program?: { install: string; packages: Record<string, string> };
  /** The oldest version that is known to heed the preset's settings. */
  oldestVersion?: string;
  /** Whether `launch` leaves the agent only tools that we rule on. */
  isConfined: boolean;
  /** Whether `launch` tells the agent of the host's tools, so that `session/new` must not. */
  declaresTools?: boolean;
  /** Whether a session still has a turn's input and calls after that turn was interrupted or failed. */
  keepsUnfinishedTurns?: boolean;
  /** What the usage in the answer to a prompt covers. The protocol says the session, and few agents agree. */
  usage: "prompt" | "lastRequest" | "unknown";
  /** How many bytes of a tool's result reach the model. */
  outputLimit: number;
  /** The child's arguments and environment, and the files that it needs, by their paths in the thread's folder. */
  launch(setup: Setup): { args: string[]; env: NodeJS.ProcessEnv; files?: Record<string, string> };
}

/** An agent of which we know nothing. */
export const plain: Preset = {
  name: "acp",
  isConfined: false,
  usage: "unknown",
  outputLimit: 16_000,
  launch: ({ env }) => ({ args: [], env }),
};

/** The variables whose names match or, with `keeps` false, those that do not. */
export function variables(env: NodeJS.ProcessEnv, names: RegExp, keeps = true): NodeJS.ProcessEnv {
  return Object.fromEntries(Object.entries(env).filter(([name]) => names.test(name) === keeps));
}
