// Where an adapter's parts are made and each is given what it uses, and where they are taken down again.

import { randomUUID } from "node:crypto";
import type { Input, Parts } from "../conversations/input.js";
import type { Dialect } from "../dialects/dialect.js";
import { AdapterError, asAdapterError, withDiagnostics } from "../errors.js";
import { Checkpoints } from "../features/checkpoints/checkpoints.js";
import type { Library } from "../features/lineage/lineage.js";
import { pickUp } from "../features/pick-up/picking-up.js";
import { mendRewind } from "../features/rewind/rewind.js";
import { Feeds } from "../keys/feed/feeds.js";
import { followNudges, followTurns, mendStored, wakeStored } from "../keys/inbox/waking.js";
import type { KeySetup } from "../keys/key.js";
import { Recovery } from "../keys/recovery.js";
import { KeyRegistry } from "../keys/registry.js";
import { admit } from "../keys/turn/built-ins.js";
import { Approvals } from "../keys/turn/deferred-approvals.js";
import { replay } from "../keys/turn/handle.js";
import { Questions } from "../keys/turn/questions.js";
import { callHost, type Log } from "../log.js";
import { Transcript } from "../rpc/transcript.js";
import type { SessionListener } from "../servers/session.js";
import { Supervisor } from "../servers/supervisor.js";
import { Reaches } from "../settings/reach.js";
import { memoryStore } from "../store/memory.js";
import { isStoreTimeout, RecordStore } from "../store/record-store.js";
import { Sandbox } from "../tools/code-mode/sandbox.js";
import { ignore, within } from "../waiting.js";
import { checkInput, type Options } from "./arguments.js";
import type { HeadStart } from "./head-start.js";
import { openTracing } from "./tracing.js";

/** One adapter's parts. Only the front holds them all. */
export interface Assembly extends Library {
  options: Options;
  dialect: Dialect;
  log: Log;
  keys: KeyRegistry;
  recovery: Recovery;
  reaches: Reaches;
  approvals: Approvals;
  /** The host's own listeners for notifications, by method. */
  taps: Map<string, Set<(params: unknown) => unknown>>;
  /** Its answers to the requests that we don't know, by method. */
  handlers: Map<string, (params: unknown) => Promise<unknown>>;
  /** Its own members for the start of a thread or of a turn. */
  extras: Map<"thread" | "turn", (origin: { key: string; context: unknown }) => object | undefined>;
  /** Whether its threads are copies of what a snapshot in the store has. */
  copiesInbox: boolean;
  isOpen(): boolean;
  /** Checks input against our limits and the server's, and returns a copy of it as a list. */
  checkInput(input: Input): Parts;
  /** Lets running turns finish for `drainMs`, fails the rest, and stops the child. */
  close(drainMs: number): Promise<void>;
}

/** Wires an adapter's parts together, and shakes hands with its child. */
export async function assemble(start: HeadStart, dialect: Dialect, copiesInbox: boolean): Promise<Assembly> {
  const { options, diagnostics, log, server } = start;
  const { limits, timeouts, compaction, dialect: name = "codex" } = options;
  const hooks = { log, beforeTool: options.beforeTool?.bind(options), afterTool: options.afterTool?.bind(options) };
  const connected = options.connect !== undefined;
  let home: string | undefined;
  const reaches = new Reaches(() => ({ CODEX_HOME: home, "the store": options.store?.path }));
  const settings = start.settingsWith(async (key, isolation, { cwd = ".", sandbox }) => {
    home ??= (await supervisor.session()).client.home;
    return reaches.of(key, isolation, cwd, sandbox);
  });
  const tracing = options.tracer && (await openTracing(options.tracer, name, dialect.vendor ?? name));
  const onFailure = (err: unknown): void => log("error", { err }, "the transcript has stopped");
  const transcript = options.transcript
    ? new Transcript(options.transcript, { ...process.env, ...options.env }, onFailure)
    : undefined;
  const store = await RecordStore.open(options.store ?? memoryStore(), log, options.store && timeouts.storeMs);
  const recovery = new Recovery(store, connected);
  const sandbox = new Sandbox(limits);
  const keys = new KeyRegistry(options, () => setup);
  const approvals = new Approvals(store);
  const feeds = new Feeds(limits.maxWatchBytes, (key) => {
    const turn = keys.peek(key)?.runner.active?.running;
    return turn?.id ? { id: turn.id, log: turn.stream.log } : undefined;
  });
  const taps: Assembly["taps"] = new Map();
  const handlers: Assembly["handlers"] = new Map();
  const extras: Assembly["extras"] = new Map();
  const extra = (what: "thread" | "turn", key: string, context?: unknown): object | undefined => {
    let members: object | undefined;
    try {
      members = extras.get(what)?.({ key, context });
    } catch (error) {
      throw asAdapterError(error, "InvalidArgument", "the function given to raw.extend threw");
    }
    if (!(members instanceof Promise)) return members;
    members.catch(ignore);
    throw new AdapterError("InvalidArgument", "the function given to raw.extend must not be async");
  };

  let state: "open" | "draining" | "closed" = "open";
  const isOpen = (): boolean => state === "open";
  const isClosed = (): boolean => state === "closed";
  const addDiagnostics = (error: unknown): unknown => withDiagnostics(error, diagnostics.read);
  const checked = (input: Input): Parts => {
    const parts = checkInput(input, limits);
    dialect.check({}, parts);
    return parts;
  };
  // The host's handlers may be methods of its options.
  const [onApproval, onUserInput] = [options.onApproval?.bind(options), options.onUserInput?.bind(options)];
  const [onTurn, onUsage] = [options.onTurn?.bind(options), options.onUsage?.bind(options)];
  const questions = new Questions((key, answer) =>
    // Without `onTurn`, nobody would see the turn that an answer woke.
    keys.use(key, ({ inbox }) =>
      inbox.add([{ id: randomUUID(), deliver: onTurn ? "wake" : "now", input: checked(answer) }]),
    ),
  );

  const listener: SessionListener = {
    adopt: (key, turnId) => keys.peek(key)?.turns.adopt(turnId),
    halt: (key, turnId) => void keys.peek(key)?.thread.loaded?.thread.interrupt(turnId).catch(ignore),
    leftovers: (key, running) => keys.peek(key)?.runner.dispatch({ type: "leftovers", running }),
    threadOf: (key) => keys.peek(key)?.thread.loaded?.thread,
    unloaded: (key) => keys.peek(key)?.thread.forget(),
    async admit(name, action) {
      const key = name === undefined ? undefined : keys.peek(name);
      return key
        ? key.runner.hold(() => admit(key, { ...hooks, isClosed }, action))
        : { decline: "the conversation is not open" };
    },
    usage(name, metered) {
      const key = keys.peek(name);
      key?.meter.report(metered, key.runner.active?.running, key.thread.loaded?.thread.model);
    },
    answer: (method, params) => handlers.get(method)?.(params),
    notification(method, params) {
      if (taps.size === 0) return;
      for (const tap of taps.get(method) ?? []) void callHost(log, `a listener for ${method}`, () => tap(params));
    },
  };
  const supervisor: Supervisor = new Supervisor(
    { dialect, options, server, log, listener, transcript, diagnostics },
    start.child,
  );
  const checkpoints = new Checkpoints(store, supervisor, options.store?.path);
  const library: Library = { store, supervisor, settings, checkpoints, feeds };
  const mend = (name: string): Promise<void> | undefined => {
    const key = keys.peek(name);
    return key && mendRewind(library, key, log);
  };
  const setup: KeySetup = {
    isOpen,
    thread: { supervisor, connected, log, timeouts, extra: (key) => extra("thread", key) },
    records: {
      store,
      limits,
      copiesInbox,
      recover: (records) => recovery.recover(records),
      goOn: (name) =>
        mend(name) ?? (connected ? keys.use(name, (key) => pickUp(library, recovery, log, key)) : undefined),
    },
    inbox: {
      log,
      limits,
      maxMessageLength: dialect.maxMessageLength,
      checkEntry: (input) => dialect.checkEntry?.(input),
    },
    jobs: { log, limits, timeouts, isClosed },
    meter: { log, onUsage },
    turns: {
      ...{ questions, approvals, feeds, checkpoints, tracing, onTurn, checkInput: checked, addDiagnostics, isClosed },
      rules: { ...hooks, limits, timeouts, sandbox, onApproval, onUserInput },
      supervisor,
    },
    start: {
      ...{ store, approvals, settings, checkpoints, mend, log, limits, timeouts, compaction },
      extra: (key, context) => extra("turn", key, context),
      takesFollowUps: () => supervisor.info.capabilities.followUp && !Number.isFinite(limits.maxConcurrentTurns),
      replacing(begin) {
        const isIdle = (): boolean => keys.all().every(({ runner }) => !runner.active && !runner.state.leftovers);
        if (begin && supervisor.needsNewLogin(isIdle))
          supervisor.replace(() => keys.drained(timeouts.requestMs)).catch(ignore);
        return supervisor.replacing;
      },
      admit: (key, request) => keys.admit(key, request),
      replay: (key, conclusion) => replay(key, conclusion, limits, addDiagnostics),
    },
  };

  let stopPickingUp = ignore;
  try {
    await Promise.all([supervisor.session(), recovery.survey(log)]);
    if (options.store) await mendStored(store, keys, log);
    if (onTurn) await wakeStored(store, keys, log);
    if (connected) stopPickingUp = await followTurns(store, keys, log);
  } catch (error) {
    await supervisor.close(new AdapterError("Unavailable", "the adapter could not be opened"));
    await store.close().catch(ignore);
    throw error;
  }
  const stopFollowing = options.store ? followNudges(store, keys, log, onTurn !== undefined) : ignore;

  const close = async (drainMs: number): Promise<void> => {
    const closed = new AdapterError("Interrupted", "the adapter was closed");
    state = "draining";
    stopFollowing();
    stopPickingUp();
    // While draining, the first in line has as good as started, though what runs may be its compaction.
    for (const { runner } of keys.all()) runner.dropWaiting(closed, drainMs > 0 ? 1 : 0);
    if (drainMs > 0) await within(keys.quiet(), drainMs);
    state = "closed";
    questions.drop();
    const stopped = supervisor.close(closed);
    for (const { runner, jobs, records } of keys.all()) {
      runner.dropWaiting(closed);
      void jobs.cancel("closing");
      records.flush()?.catch((err) => log("error", { key: records.key, err }, "the store never took some records"));
    }
    await Promise.all([stopped, within(keys.quiet(), timeouts.toolStopMs + timeouts.closeMs)]);
    keys.close();
    feeds.close();
    await Promise.all([sandbox.close(), reaches.clear()]);
    await store
      .close()
      .catch((err) => (isStoreTimeout(err) ? log("error", { err }, "the store did not close") : Promise.reject(err)));
  };
  const raw = { taps, handlers, extras };
  return {
    ...library,
    ...raw,
    options,
    dialect,
    log,
    keys,
    recovery,
    reaches,
    approvals,
    copiesInbox,
    isOpen,
    checkInput: checked,
    close,
  };
}
