// From the flags that were typed to those that a task is stored with.

import { spawnSync } from "node:child_process";
import { resolve } from "node:path";
import { defined } from "../defined.js";
import { messageOf } from "../errors.js";
import { type Output, usageError } from "./output.js";
import { readApproval, readConfig, readCount, readDuration, readSchema } from "./reading.js";
import type { Flags } from "./task.js";
import { loadTools } from "./tool-module.js";
import { type Workspace, workspaceKeyOf } from "./workspace.js";

type AsStored =
  "dialect" | "model" | "baseUrl" | "sandbox" | "tools" | "isolate" | "plan" | "checkpoints" | "failOnDecline";

/** The flags of `spawn` and `review`, as they were typed. */
export interface Given extends Pick<Flags, AsStored> {
  C?: string;
  config?: string[];
  approval?: string;
  deadline?: string;
  sitOut?: string;
  maxModelCalls?: string;
  maxToolCalls?: string;
  maxTokens?: string;
  maxRounds?: string;
  /** `outputSchema` and `until` are `false` after their `--no-` flags. */
  outputSchema?: string | false;
  until?: string | false;
  failOn?: string;
  resumable?: true;
  detached?: true;
  continue?: true;
  session?: string;
  fork?: string;
  withFiles?: true;
  base?: string;
  commit?: string;
}

/** Reads the flags, and refuses those that could not work. */
export async function checkFlags(given: Given, { key, folder }: Workspace): Promise<Flags> {
  const { dialect, model, baseUrl, sandbox, session, isolate, plan, failOnDecline, checkpoints } = given;
  if (session !== undefined && workspaceKeyOf(session) !== key) {
    throw usageError(
      `task ${session} is from another workspace. Run this in its folder, or take its history here with --fork`,
      "list",
    );
  }
  if (given.withFiles && given.fork === undefined) throw usageError("--with-files goes with --fork HANDLE");
  const until = given.until === false ? undefined : given.until;
  if (until?.trim() === "") throw usageError("--until is empty");
  if (until && plan) throw usageError("--until cannot go with --plan. Give it to the task that carries the plan out");
  if (given.failOn !== undefined && !/^p?[0-3]$/i.test(given.failOn))
    throw usageError(
      `--fail-on ${JSON.stringify(given.failOn)} is not a priority. Give one from P0, the most serious, to P3`,
      "review --help",
    );
  const failOn = given.failOn === undefined ? undefined : Number(given.failOn.at(-1));
  if (model === "") throw usageError("--model is empty");
  if (baseUrl !== undefined && !(URL.canParse(baseUrl) && /^https?:\/\/[^@/]+(\/|$)/.test(baseUrl))) {
    throw usageError(
      "--base-url must be an http or https URL with no password in it. The key goes in CODEX_HOST_API_KEY",
    );
  }
  const config = given.config && readConfig(given.config);
  const [secret] = config ? Object.keys((await import("../index.js")).secretEntries(config)) : [];
  if (secret !== undefined) {
    throw usageError(
      `-c ${secret} may hold a secret, and flags are stored with the task. Put it in config.toml in CODEX_HOME, ` +
        "or name an environment variable with a setting such as env_key, env_vars or bearer_token_env_var",
    );
  }
  for (const [name, flag] of Object.entries({ sandbox_mode: "--sandbox", approval_policy: "--approval" }))
    if (config && name in config) throw usageError(`-c ${name} would have no effect. Use ${flag}`);
  const approval = given.approval === undefined ? {} : readApproval(given.approval);
  const deadlineMs = given.deadline === undefined ? undefined : readDuration(given.deadline);
  const sitOutMs = given.sitOut === undefined ? undefined : readDuration(given.sitOut, "--sit-out");
  const outputSchema = typeof given.outputSchema !== "string" ? undefined : await readSchema(given.outputSchema);
  const tools = given.tools === undefined ? undefined : resolve(given.tools);
  try {
    if (outputSchema) await (await import("../index.js")).checkOutputSchema(outputSchema, "--output-schema");
    if (tools) await loadTools(tools);
  } catch (error) {
    throw usageError(messageOf(error));
  }
  return {
    folder,
    dialect,
    model,
    baseUrl,
    config,
    sandbox,
    isolate,
    plan,
    tools,
    outputSchema,
    ...approval,
    failOnDecline,
    failOn,
    until,
    deadlineMs,
    sitOutMs,
    checkpoints,
    budget: budgetOf(given),
    maxRounds: readCount(given.maxRounds, "--max-rounds"),
  };
}

/** A task has all that it was not given from the one that it goes on from, but for being a plan, a review or a fork. */
export function withInherited(own: Flags, given: Given, earlier: Flags | undefined, output: Output): Flags {
  const { plan, review, failOn, isFork, ...inherited } = earlier ?? own;
  if (own.dialect && own.dialect !== (inherited.dialect ?? "codex")) {
    // One vendor's model and endpoint mean nothing to another's agent, and its key must not be sent there.
    for (const name of ["model", "baseUrl", "config"] as const) delete inherited[name];
  }
  const flags = { ...inherited, ...defined(own) };
  if (own.config) flags.config = { ...inherited.config, ...own.config };
  if (own.budget) flags.budget = { ...inherited.budget, ...defined(own.budget) };
  if (given.outputSchema === false) flags.outputSchema = undefined;
  if (given.until === false) flags.until = undefined;
  if (flags.isolate && flags.until)
    throw usageError(
      "--until runs its command, and so the agent's code, outside the isolation. Give --no-until or --no-isolate",
    );
  if (own.maxRounds && !flags.until) throw usageError("--max-rounds goes with --until COMMAND");
  if (flags.isolate && flags.sandbox === "danger-full-access") {
    const way = own.isolate ? "" : ", or leave the conversation's isolation with --no-isolate";
    throw usageError(`--isolate cannot go with --sandbox danger-full-access. Use workspace-write${way}`);
  }
  return { ...flags, checkpoints: takesCheckpoints(flags, output) };
}

function budgetOf({ maxModelCalls, maxToolCalls, maxTokens }: Given): Flags["budget"] {
  if ((maxModelCalls ?? maxToolCalls ?? maxTokens) === undefined) return undefined;
  return {
    modelCalls: readCount(maxModelCalls, "--max-model-calls"),
    toolCalls: readCount(maxToolCalls, "--max-tool-calls", 0),
    tokens: readCount(maxTokens, "--max-tokens"),
  };
}

/** A checkpoint copies the workspace, so by default only a task that can write there pays for one. */
function takesCheckpoints({ checkpoints, sandbox = "read-only" }: Flags, output: Output): boolean | undefined {
  if (!(checkpoints ?? sandbox !== "read-only")) return checkpoints;
  if (spawnSync("git", ["--version"], { stdio: "ignore" }).status === 0) return true;
  if (checkpoints) throw usageError("--checkpoints needs the git program. Install it, or put it on PATH");
  output.note("warning: git is not on PATH, so `diff` and `undo` will not know this task's changes");
  return false;
}
