// Where an adapter's parts are made and each is given what it uses, and where they are taken down again.

import { setImmediate } from "node:timers/promises";
import { checkKey } from "../checking.js";
import type { Input, Parts } from "../conversations/input.js";
import type { Dialect } from "../dialects/dialect.js";
import { AdapterError, asAdapterError, withDiagnostics } from "../errors.js";
import { checkingStops } from "../features/before-stop/before-stop.js";
import { Checkpoints } from "../features/checkpoints/checkpoints.js";
import { checkpointing } from "../features/checkpoints/feature.js";
import { repairingRepositories } from "../features/commits/repair.js";
import { compacting } from "../features/compaction/compaction.js";
import { keepingUnreadResults } from "../features/compaction/unread-results.js";
import { delegate, delegation } from "../features/delegation/delegation.js";
import { keepingHomes } from "../features/homes/homes.js";
import { idempotency } from "../features/idempotency/idempotency.js";
import { finishDeletions } from "../features/lineage/lineage.js";
import { longResults } from "../features/long-results/long-results.js";
import { moving } from "../features/moving/moving.js";
import { transcribing } from "../features/moving/transcript.js";
import { followTurns, pickingUp } from "../features/pick-up/picking-up.js";
import { remembering } from "../features/rewind/giving-back.js";
import { finishRewinds, rewinding } from "../features/rewind/rewind.js";
import { HistoryInStore } from "../features/stored-history/feature.js";
import { TimedEntries } from "../features/timed-entries/timed-entries.js";
import { unrecorded } from "../features/unrecorded/unrecorded.js";
import { budgets } from "../features/usage/budget.js";
import { CutOffUsage } from "../features/usage/cut-off.js";
import { metering } from "../features/usage/meter.js";
import { UsageReports } from "../features/usage/reports.js";
import { Feeds } from "../keys/feed/feeds.js";
import type { Shared } from "../keys/key.js";
import { listenerFor } from "../keys/listener.js";
import { Mailbox } from "../keys/mailbox/mailbox.js";
import { KeyOwner, type MethodCall } from "../keys/mailbox/owner.js";
import { giveUpLost } from "../keys/ownership.js";
import { Recovery } from "../keys/recovery.js";
import { KeyRegistry } from "../keys/registry.js";
import { leaveWaking, resumeWaking } from "../keys/resuming.js";
import { DeferredApprovals } from "../keys/turn/deferred-approvals.js";
import { Questions } from "../keys/turn/questions.js";
import type { TurnOptions } from "../keys/turn/turn.js";
import { callHost } from "../log.js";
import { Transcript } from "../rpc/transcript.js";
import { Servers } from "../servers/pool.js";
import type { SessionListener } from "../servers/session.js";
import { OWN_SERVER } from "../servers/setting.js";
import { Supervisor } from "../servers/supervisor.js";
import { allowedPaths } from "../settings/isolation.js";
import { memoryStore } from "../store/memory.js";
import { isStoreTimeout, RecordStore } from "../store/record-store.js";
import type { Sandbox } from "../tools/code-mode/sandbox.js";
import { ignore, within } from "../waiting.js";
import { checkInput, checkTurnOptions, type Options } from "./arguments.js";
import type { HeadStart } from "./head-start.js";
import { superviseServer } from "./servers.js";
import { openTracing } from "./tracing.js";

/** One adapter's parts. Only the front holds them all. */
export interface Assembly extends Shared {
  options: Options;
  /** The dialect of the adapter's own server. */
  dialect: Dialect;
  checkpoints: Checkpoints;
  timed: TimedEntries;
  /** The host's own listeners for notifications, by method. */
  taps: Map<string, Set<(params: unknown) => unknown>>;
  /** The host's answers to the requests that we don't know, by method. */
  handlers: Map<string, (params: unknown) => Promise<unknown>>;
  /** The host's own members for the request that starts a thread or a turn. */
  extras: Map<"thread" | "turn", (origin: { key: string; context: unknown }) => object | undefined>;
  /** Checks a turn's input and options, and returns a copy of the input as a list. */
  checkTurn(input: Input, options: TurnOptions | undefined): Parts;
  /** Lets running turns finish for `drainMs`, fails the rest, and stops the child. */
  close(drainMs: number): Promise<void>;
}

/** Wires an adapter's parts together, and shakes hands with its child. `call` runs a method for another process. */
export async function assemble(start: HeadStart, dialect: Dialect, call: MethodCall): Promise<Assembly> {
  const { options, diagnostics, log, server } = start;
  const { limits, timeouts, compaction, dialect: name = "codex" } = options;
  // A key may name a server to connect to.
  const outlivesHosts = options.connect !== undefined || options.conversation !== undefined;
  const homes = (but?: Supervisor): string[] => servers.all().flatMap((each) => (each !== but && each.home) || []);
  const guarded = (): Record<string, string | undefined> => ({
    ...Object.fromEntries(homes(supervisor).map((home) => [`the home ${home}`, home])),
    CODEX_HOME: supervisor.home,
    "the store": options.store?.path,
  });
  const settings = start.settingsWith(
    async (key, isolation, { server, thread }) => {
      // A server says where its home is once it has started.
      if (!servers.find(server?.id ?? OWN_SERVER)?.home)
        await keys.use(key, async (it) => (await it.server.use(server)).session());
      return allowedPaths(isolation, thread, guarded());
    },
    (server) => homes(servers.find(server?.id ?? OWN_SERVER)),
  );
  const tracing = options.tracer && (await openTracing(options.tracer, name, dialect.vendor ?? name));
  const onFailure = (err: unknown): void => log("error", { err }, "the transcript has stopped");
  const transcript = options.transcript
    ? new Transcript(options.transcript, { ...process.env, ...options.env }, onFailure)
    : undefined;
  const store = await RecordStore.open(options.store ?? memoryStore(), log, options.store && timeouts.storeMs);
  const shared = (): Assembly => parts;
  const keys = new KeyRegistry(limits.maxConcurrentTurns, shared);
  const listener: SessionListener = {
    ...listenerFor(keys),
    answer: (method, params) => parts.handlers.get(method)?.(params),
    notification(method, params) {
      if (parts.taps.size === 0) return;
      for (const tap of parts.taps.get(method) ?? []) void callHost(log, `a listener for ${method}`, () => tap(params));
    },
  };
  const supervisor: Supervisor = new Supervisor(
    { setting: { id: OWN_SERVER, dialect: name }, dialect, options, server, log, listener, transcript, diagnostics },
    start.child,
  );
  const servers = new Servers(
    supervisor,
    (setting) => superviseServer(setting, options, { log, listener, transcript }),
    { ...limits, ...timeouts },
  );
  const checkpoints = new Checkpoints(store, supervisor, options.store?.path);
  const stored = options.store?.keepsHistory ? new HistoryInStore(shared) : undefined;
  const closed = new AbortController();
  const reports = options.onUsage && new UsageReports(options.onUsage.bind(options), shared);
  const cutOffUsage = reports && new CutOffUsage(reports);
  let sandbox: Promise<Sandbox> | undefined;
  const parts: Assembly = {
    options,
    dialect,
    log,
    limits,
    timeouts,
    settings,
    store,
    servers,
    keys,
    checkpoints,
    hasKeySettings: options.conversation !== undefined,
    writeHooks: stored,
    outlivesHosts,
    sharesStore: options.store !== undefined,
    state: "open",
    closed: closed.signal,
    taps: new Map(),
    handlers: new Map(),
    extras: new Map(),
    // The host's handlers may be methods of its options.
    onApproval: options.onApproval?.bind(options),
    onUserInput: options.onUserInput?.bind(options),
    beforeTool: options.beforeTool?.bind(options),
    afterTool: options.afterTool?.bind(options),
    onTurn: options.onTurn?.bind(options),
    features: [
      ...(stored ? [stored] : []),
      ...(tracing ? [tracing] : []),
      idempotency,
      metering(reports),
      budgets,
      delegation,
      longResults,
      unrecorded,
      ...(options.beforeStop ? [checkingStops(options.beforeStop.bind(options))] : []),
      ...(compaction ? [compacting(compaction)] : []),
      keepingUnreadResults,
      repairingRepositories,
      checkpointing(checkpoints),
      keepingHomes(checkpoints),
      moving,
      transcribing,
      remembering,
      rewinding(checkpoints),
      ...(outlivesHosts ? [pickingUp] : []),
      ...(cutOffUsage ? [cutOffUsage] : []),
    ],
    sandbox() {
      sandbox ??= import("../tools/code-mode/sandbox.js").then((loaded) => new loaded.Sandbox(limits));
      return sandbox;
    },
    timed: new TimedEntries(shared),
    delegate: async (caller, key, input, given) => {
      return delegate(parts, caller, checkKey(key), parts.checkTurn(input, given), given);
    },
    recovery: new Recovery(store, supervisor.outlivesHosts),
    approvals: new DeferredApprovals(store),
    questions: new Questions(),
    feeds: new Feeds(shared),
    mailbox: new Mailbox(store, new KeyOwner(shared, call), log, closed.signal),
    extra: (what, key, context) => extraMembers(() => parts.extras.get(what)?.({ key, context })),
    addDiagnostics: (error) => withDiagnostics(error, diagnostics.read),
    checkInput(input, its) {
      const list = checkInput(input, limits);
      its?.check({}, list);
      return list;
    },
    checkTurn(input, given) {
      if (given !== undefined) checkTurnOptions(given);
      const list = checkInput(input, limits);
      // A key with settings of its own may have another dialect. Its turn is checked once those have been read.
      if (!parts.hasKeySettings) dialect.check(given ?? {}, list);
      return list;
    },
    close: (drainMs) => close(parts, closed, drainMs, () => [reports?.close(), sandbox?.then((it) => it.close())]),
  };

  store.onLost((names) => void giveUpLost(parts, names));

  try {
    const looking = parts.sharesStore && store.notices.open(log).then(() => parts.mailbox.sweep());
    await Promise.all([options.lazy || supervisor.session(), parts.recovery.survey(log), looking]);
    if (options.lazy) return parts;
    await Promise.all([parts.timed.resume(), stored?.resume(), reports?.resume()]);
    if (parts.sharesStore) await Promise.all([finishRewinds(parts), finishDeletions(parts)]);
    await cutOffUsage?.resume(parts);
    if (parts.onTurn) await resumeWaking(parts);
    if (supervisor.outlivesHosts || (outlivesHosts && parts.sharesStore)) await followTurns(parts);
  } catch (error) {
    await supervisor.close(new AdapterError("Unavailable", "the adapter could not be opened"));
    await store.close().catch(ignore);
    throw error;
  }
  return parts;
}

function extraMembers(ask: () => object | undefined): object | undefined {
  let members: object | undefined;
  try {
    members = ask();
  } catch (error) {
    throw asAdapterError(error, "InvalidArgument", "the function given to raw.extend threw");
  }
  if (!(members instanceof Promise)) return members;
  members.catch(ignore);
  throw new AdapterError("InvalidArgument", "the function given to raw.extend must not be async");
}

async function close(
  parts: Assembly,
  closing: AbortController,
  drainMs: number,
  closeRest: () => unknown[],
): Promise<void> {
  const { keys, store, log, timeouts } = parts;
  const closed = new AdapterError("Interrupted", "the adapter was closed");
  const dropped = new AdapterError("Interrupted", "the adapter was closed before this turn started", {
    retryable: true,
  });
  parts.state = "draining";
  parts.timed.close();
  // A drain spares each key's first waiting turn, which counts as started: its compaction may be running already.
  for (const { runner } of keys.all()) runner.dropWaiting(dropped, drainMs > 0 ? 1 : 0);
  // With no drain, a handler that has just answered, such as with "defer", is still heard.
  await (drainMs > 0 ? within(keys.quiet(), drainMs) : setImmediate());
  parts.state = "closed";
  parts.questions.drop();
  const stopped = parts.servers.close(closed);
  for (const { runner, jobs, records } of keys.all()) {
    runner.dropWaiting(dropped);
    void jobs.cancel("closing");
    records.flush()?.catch((err) => log("error", { key: records.key, err }, "the store never took some records"));
  }
  closing.abort(closed);
  const quiet = keys.quiet().then(() => parts.mailbox.answered());
  await Promise.all([stopped, within(quiet, timeouts.toolStopMs + timeouts.closeMs)]);
  await Promise.all([within(Promise.all([leaveWaking(parts), parts.feeds.close()]), timeouts.closeMs), ...closeRest()]);
  keys.close();
  await store
    .close()
    .catch((err) => (isStoreTimeout(err) ? log("error", { err }, "the store did not close") : Promise.reject(err)));
}
