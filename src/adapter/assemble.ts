import PQueue from "p-queue";
import { DIALECTS } from "../dialects/index.js";
import { AdapterError, withDiagnostics } from "../errors.js";
import type { Diagnostics } from "../process/diagnostics.js";
import { Transcript } from "../rpc/transcript.js";
import { Ledger } from "../store/ledger.js";
import { memoryStore } from "../store/memory.js";
import { Sandbox } from "../tools/code-mode/sandbox.js";
import { ignore, within } from "../waiting.js";
import type { Options } from "./arguments.js";
import type { Conversation } from "./conversation.js";
import type { Core } from "./core.js";
import { Keys } from "./keys.js";
import type { LinkListener } from "./link.js";
import { callHost, createLog } from "./log.js";
import { meter } from "./meter.js";
import { takeOver } from "./ownership.js";
import { survey } from "./recovery.js";
import { adopt } from "./server-turns.js";
import { openSettings } from "./settings.js";
import { wake } from "./start.js";
import { Supervisor } from "./supervisor.js";
import { openTracing } from "./tracing.js";

/** Wires an adapter's parts together, and starts its child. */
export async function assemble(options: Options, diagnostics: Diagnostics): Promise<Core> {
  const name = options.dialect ?? "codex";
  const dialect = DIALECTS[name];
  const log = createLog(options.logger);
  const settings = await openSettings(options, dialect);
  const tracing = options.tracer && (await openTracing(options.tracer, name, dialect.vendor ?? name));
  const transcript =
    options.transcript === undefined
      ? undefined
      : new Transcript(options.transcript, { ...process.env, ...options.env }, (err) =>
          log("error", { err }, "the transcript has stopped"),
        );
  const ledger = await Ledger.open(options.store ?? memoryStore());
  const keys = new Keys(options, ledger, log);
  const { maxConcurrentTurns } = options.limits;
  const places = Number.isFinite(maxConcurrentTurns) ? new PQueue({ concurrency: maxConcurrentTurns }) : undefined;

  const taps: Core["taps"] = new Map();
  const on = (key: string, act: (conversation: Conversation) => unknown): void => {
    const conversation = keys.peek(key);
    if (conversation) act(conversation);
  };
  const listener: LinkListener = {
    adopt: (key, turnId) => on(key, (conversation) => adopt(core, conversation, turnId)),
    halt: (key, turnId) => on(key, ({ loaded }) => loaded?.thread.interrupt(turnId).catch(ignore)),
    usage: (key, metered) => on(key, (conversation) => meter(core, conversation, metered)),
    unloaded: (key) => on(key, (conversation) => conversation.loaded && keys.forgetThread(conversation)),
    notification(method, params) {
      if (taps.size === 0) return;
      for (const tap of taps.get(method) ?? []) void callHost(log, `a listener for ${method}`, () => tap(params));
    },
  };
  const server = {
    ...options,
    // Under "never", the server also declines elicitations without asking.
    attended: options.onApproval !== undefined || options.onUserInput !== undefined,
    handshakeMs: options.timeouts.handshakeMs,
    warn: (message: string) => log("warn", {}, message),
  };
  const noise = (line: string): void => diagnostics.append(`[stdout] ${line}\n`);
  const supervisor = new Supervisor({ dialect, options, server, log, listener, noise, transcript }, diagnostics);
  const core: Core = {
    ...{ options, dialect, log, ledger, keys, supervisor, settings, taps, tracing },
    questions: new Map(),
    cutOff: { turns: new Map(), launches: new Map() },
    sandbox: new Sandbox(options.limits),
    state: "open",
    stamp: (error) => withDiagnostics(error, diagnostics.read),
    // Each key has at most one turn in this line, so first come, first served is fair across keys.
    admit: (until) =>
      places &&
      new Promise((admitted) => {
        void places.add(() => {
          admitted();
          return until.catch(ignore);
        });
      }),
    wake: (conversation) => wake(core, conversation),
  };
  try {
    await Promise.all([supervisor.link(), survey(core)]);
    const waking = options.onTurn ? (await ledger.scan("inbox")).filter(({ record }) => record.deliver === "wake") : [];
    for (const key of new Set(waking.map(({ key }) => key))) void takeOver(core, key);
  } catch (error) {
    await supervisor.close(new AdapterError("Unavailable", "the adapter could not be opened"));
    await ledger.close().catch(ignore);
    throw error;
  }
  return core;
}

/** Takes an adapter down: lets running turns finish for `drainMs`, fails the rest, and stops the child. */
export async function dismantle(core: Core, drainMs: number): Promise<void> {
  const { keys, supervisor, ledger, options } = core;
  const closed = new AdapterError("Interrupted", "the adapter was closed");
  core.state = "draining";
  for (const { tickets, active } of keys.all()) {
    // While draining, the first in line has as good as started, though what runs may be its compaction.
    for (const ticket of drainMs > 0 ? tickets.slice(1) : tickets) if (ticket !== active?.ticket) ticket.abort(closed);
  }
  if (drainMs > 0) await within(keys.quiet(), drainMs);
  core.state = "closed";
  for (const question of core.questions.keys()) question.abort();
  const stopped = supervisor.close(closed);
  for (const { tickets, active, jobs } of keys.all()) {
    for (const ticket of tickets) if (ticket !== active?.ticket) ticket.abort(closed);
    for (const job of jobs) void job.cancel("closing");
  }
  await Promise.all([stopped, within(keys.quiet(), options.timeouts.toolStopMs + options.timeouts.closeMs)]);
  keys.close();
  await core.sandbox.close();
  await ledger.close();
}
