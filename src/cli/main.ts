#!/usr/bin/env node
// The command line's grammar. Each command is loaded when it is chosen, which keeps `--help` and `list` quick.

import { createRequire } from "node:module";
import { VERSION } from "../version.js";
import { Output, usageError } from "./output.js";

// Importing a CommonJS package makes Node parse it twice.
const { Command, CommanderError, Option }: typeof import("commander") = createRequire(import.meta.url)("commander");

/** What to add when the fault may be a text that was taken for something else. */
const TEXT_REMEDIES: Record<string, string> = {
  "commander.excessArguments": "Put a text of several words in quotes",
  "commander.unknownOption": "A text that starts with a dash goes after --",
};

const REQUEST_HELP = "the request's id, or the start of it (default: the only one that waits)";

const words = process.argv.slice(2);
const output = new Output(words.slice(0, words.includes("--") ? words.indexOf("--") : undefined).includes("--json"));

const program = new Command("codex-host")
  .description("Durable agent tasks from a shell: start one, close the terminal, and come back to it.")
  .version(VERSION)
  .option("--json", "print one JSON object per line on stdout, errors too")
  .configureHelp({ showGlobalOptions: true })
  .configureOutput({ outputError() {} })
  .exitOverride();
const workspaceOption = new Option("-C <dir>", "the workspace (default: the current folder)");

const sitOutOption = new Option("--sit-out <duration>", "wait up to this long for a rate or usage limit to pass");

/** A command that starts a task, with the flags that all such have. */
const starting = (name: string): InstanceType<typeof Command> =>
  program
    .command(name)
    .addOption(workspaceOption)
    .addOption(new Option("--dialect <agent>", "the agent to run").choices(["codex", "claude"]))
    .option("--model <name>", "the model to use")
    .option("--base-url <url>", "a Responses API endpoint, with its key in CODEX_HOST_API_KEY")
    .option(
      "-c, --config <key=value>",
      "a setting of the server, as JSON or plain text; it is stored with the task, so no secrets",
      (entry: string, earlier: string[] = []) => [...earlier, entry],
    )
    .option("--isolate", "hide all but the workspace and the system's programs from the agent (Linux)")
    .option(
      "--approval <when,who>",
      "when the agent must ask: untrusted, on-request (default) or never; and who answers: terminal (default; " +
        "declines if there is none), decline, or wait for `approve`. Give one or both, as in untrusted,wait",
      (words: string, earlier?: string) => (earlier === undefined ? words : `${earlier},${words}`),
    )
    .option("--fail-on-decline", "fail the task at its end if an action was declined")
    .option("--deadline <duration>", "fail a run that takes longer, such as 90s, 5m or 1h30m")
    .option("--max-model-calls <count>", "fail a turn that needs more model calls")
    .option("--max-tool-calls <count>", "fail a turn that needs more commands, patches and tool calls")
    .option("--max-tokens <count>", "fail a turn that needs more tokens, in and out together")
    .addOption(sitOutOption)
    .addOption(new Option("--resumable", "only record the task, for `wait` to run").conflicts("detached"))
    .option("--detached", "run in the background, independent of this shell");

starting("spawn")
  .description("run a task and print its answer")
  .argument("<prompt>", "what to do; - reads it from stdin, and after -- it may start with a dash")
  .addOption(
    new Option("--sandbox <mode>", "what commands may write (default: read-only)").choices([
      "read-only",
      "workspace-write",
      "danger-full-access",
    ]),
  )
  .option("--checkpoints", "record changes to files, for `diff` and `undo` (default: if --sandbox allows writing)")
  .option("--no-checkpoints", "do not record them")
  .option("--plan", "answer with a plan, and do not carry it out")
  .option("--tools <file>", "a module that exports tools")
  .option("--output-schema <file>", "a JSON Schema that the answer must fit")
  .option("--until <command>", "send the agent back until this shell command passes; it runs as you, with no sandbox")
  .option("--max-rounds <count>", "fail the task if --until would send it back more often (default: 10)")
  .addOption(
    new Option("--continue", "go on with the workspace's most recently active conversation, and its flags").conflicts(
      "session",
    ),
  )
  .option("--session <handle>", "go on with that task's conversation, and its flags")
  .addOption(
    new Option("--fork <handle>", "go on with a copy of that task's conversation, in any workspace").conflicts([
      "continue",
      "session",
    ]),
  )
  .option("--with-files", "copy the files of the forked task's workspace into this one")
  .option("--no-until", "go on without the earlier task's --until")
  .option("--no-output-schema", "go on without its --output-schema")
  .option("--no-fail-on-decline", "go on without its --fail-on-decline")
  .option("--no-isolate", "go on without its --isolate")
  .action(async (prompt, flags) => (await import("./spawn.js")).spawn(prompt, flags, output));
starting("review")
  .description("review the uncommitted changes, a branch or a commit, and print the verdict")
  .argument("[instructions]", "what to review and how, in your own words; - reads them from stdin")
  .addOption(new Option("--base <branch>", "review what differs from this branch").conflicts("commit"))
  .option("--commit <sha>", "review this commit")
  .option("--fail-on <priority>", "fail on a finding this serious or worse, from P0, the most serious, to P3")
  .action(async (instructions, flags) => (await import("./spawn.js")).review(instructions, flags, output));
program
  .command("wait")
  .description("print each task's answer, and drive the task if nothing else is")
  .argument("<handle...>")
  .addOption(sitOutOption)
  .action(async (handles, { sitOut }) => (await import("./follow.js")).wait(handles, sitOut, output));
program
  .command("watch")
  .description("replay a task's events and follow them")
  .argument("<handle>")
  .action(async (handle) => (await import("./follow.js")).watch(handle, output));
program
  .command("send")
  .description("steer a running task, or leave text for its next run")
  .argument("<handle>")
  .argument("<text>", "- reads it from stdin")
  .action(async (handle, text) => (await import("./control.js")).send(handle, text, output));
program
  .command("approve")
  .description("allow what a task waits to do")
  .argument("<handle>")
  .argument("[request]", REQUEST_HELP)
  .option("--always", "allow repeats too, for as long as the task's driver runs")
  .action(async (handle, id, { always }) =>
    (await import("./decide.js")).decide(handle, id, always ? "acceptForSession" : "accept", undefined, output),
  );
program
  .command("decline")
  .description("refuse what a task waits to do; the task goes on")
  .argument("<handle>")
  .argument("[request]", REQUEST_HELP)
  .option("--reason <text>", "what the model is told; - reads it from stdin")
  .action(async (handle, id, { reason }) =>
    (await import("./decide.js")).decide(handle, id, "decline", reason, output),
  );
program
  .command("cancel")
  .description("interrupt a task for good")
  .argument("<handle>")
  .action(async (handle) => (await import("./control.js")).cancel(handle, output));
program
  .command("diff")
  .description("print what a task changed in its workspace, as a patch for `git apply`")
  .argument("<handle>")
  .option("--chain", "with what the earlier tasks of its conversation changed, as one patch")
  .action(async (handle, { chain }) => (await import("./changes.js")).diff(handle, chain === true, output));
program
  .command("undo")
  .description("put back the files that a task changed, and take it out of its conversation")
  .argument("<handle>")
  .option("--keep-files", "only take it out of the conversation")
  .option("--with-later", "undo the later tasks of its conversation too")
  .action(async (handle, flags) => (await import("./changes.js")).undo(handle, flags, output));
program
  .command("list")
  .description("list the workspace's tasks, most recently active first")
  .addOption(workspaceOption)
  .addOption(new Option("--all", "those of every workspace").conflicts("C"))
  .action(async (flags) => (await import("./list.js")).list(flags, output));
program
  .command("prune")
  .description("delete finished tasks, and the conversations that no other task is in")
  .requiredOption("--older-than <duration>", "how long ago they were last active, such as 12h or 30d")
  .option("-C <dir>", "only this workspace's (default: those of all)")
  .action(async (flags) => (await import("./prune.js")).prune(flags, output));
program
  .command("serve")
  .description("run a server that outlives the programs that `connect` to it, until a signal stops it")
  .requiredOption("--listen <url>", "unix:///absolute/path, or ws://address:port with a token")
  .option("--token-file <file>", "holds the token that hosts must give (default: the token in CODEX_HOST_TOKEN)")
  .option("--insecure", "allow ws:// beyond loopback, where anyone on the way can read it")
  .option("--inherit-env", "give the server, and so the agent's commands, all of this shell's variables")
  .option("--inherit-config", "let the server read the AGENTS.md and rules in CODEX_HOME")
  .action(async (flags) => (await import("./serve.js")).serve(flags, output));
program
  .command("doctor")
  .description("check the binary, its version, the login, the handshake and the store")
  .action(async () => (await import("./doctor.js")).doctor(output));

try {
  await program.parseAsync();
} catch (error) {
  if (!(error instanceof CommanderError)) output.fail(error);
  else if (error.exitCode !== 0) {
    const command = program.commands.find((each) => each.name() === program.args[0])?.name();
    const message = error.code === "commander.help" ? "name a command" : error.message.replace(/^error: /, "");
    const remedy = ["spawn", "review", "send"].includes(command ?? "") ? TEXT_REMEDIES[error.code] : undefined;
    output.fail(usageError(remedy ? `${message}\n${remedy}` : message, command ? `${command} --help` : "--help"));
  }
}
// A module from --tools may have left a timer or a socket open.
await output.flush();
process.exit();
