// A key's life, as one pure function from a state and an event to the next state and what must happen.
//
//   phase                event         next phase
//   ───────────────────  ────────────  ─────────────────────────────────────────────────────────
//   idle                 (queue)       preparing for a turn, maintenance for a task
//   preparing            sent          running
//   preparing,           expect        awaitingServerTurn: a compaction, or a turn left with the server
//     maintenance        released      idle
//   awaitingServerTurn   serverTurn    running, as the turn that was expected
//                        notComing     the phase before
//   any other but those  serverTurn    running, with that phase paused under it
//     of a turn
//   running              ended         finishing: its tools stop, and its outcome is stored
//   finishing            finished      the paused phase, or else idle
//
// Beside its phase, a key has an ownership in the store: none → claimed → owned → none. A process that has claimed a
// key holds its lock. Once it has also read its records and closed what the last owner left open, it owns the key.
//
// `Work` is the caller's handle for a turn or a task, and `Write` its change to the store.

/** Work that has the key, and is not yet a turn on the server. */
type Holding<Work> = { name: "idle" } | { name: "preparing" | "maintenance"; work: Work };

/** What a key is doing. */
export type Phase<Work> =
  Holding<Work> | { name: "awaitingServerTurn" | "running" | "finishing"; work: Work; paused: Holding<Work> };

/** How a turn ended for its caller. */
export type TurnStatus = "completed" | "interrupted" | "failed";

/** How far a key is this process's own. */
export type Ownership = "none" | "claimed" | "owned";

/** All that changes over a key's life. */
export interface KeyState<Work, Write> {
  readonly ownership: Ownership;
  readonly phase: Phase<Work>;
  /** In order. A `followUp` is a turn that the server has been asked to start by itself. */
  readonly queue: readonly { work: Work; kind: "turn" | "followUp" | "task" }[];
  /** The turns whose callers have no outcome yet, oldest first. While there is one, the key is busy. */
  readonly open: readonly Work[];
  /** How many jobs, writes and calls of the host's are using the key. */
  readonly holds: number;
  /** Whether commands or sub-agents are running on its thread. They may outlive their turn. */
  readonly leftovers: boolean;
  /** What has happened and the store has not taken. It is tried again until it is. */
  readonly unwritten: readonly Write[];
  /** Whether later work depends on some of that, and so must wait for it. */
  readonly blocked: boolean;
  readonly writeFailures: number;
  /** The inbox entries that want a turn. */
  readonly waking: readonly string[];
  readonly wake: { name: "ready" | "backingOff" } | { name: "trying"; work: Work; entries: readonly string[] };
  readonly wakeFailures: number;
}

/** What can happen to a key. */
export type KeyEvent<Work, Write> =
  | { type: "accepted"; work: Work; kind: "turn" | "wake" | "task" }
  | { type: "leftWithServer" | "sent" | "expect" | "notComing" | "serverTurn" | "ended" | "released"; work: Work }
  /** `settled` gives the caller its outcome and leaves the key as it is. `finished` also frees it. */
  | { type: "settled" | "finished"; work: Work; verdict: TurnStatus }
  | { type: "claimed" | "owned" | "disowned" }
  | { type: "hold" | "letGo" | "written" | "wakeDue" }
  | { type: "leftovers"; running: boolean }
  | { type: "writeFailed"; keep: readonly Write[]; blocks: boolean }
  | { type: "wantTurn" | "wantNoTurn"; entries: readonly string[] };

/** What must follow an event, in order. */
export type KeyEffect<Work> =
  | { type: "start" | "settle"; work: Work }
  /** Accept a `wake` turn. */
  | { type: "wake" }
  /** After a pause that grows with `failures`, send `wakeDue`, or write again. */
  | { type: "retryWake" | "retryWrite"; failures: number }
  /** These entries no longer start a turn: the turn that they woke was interrupted, or has failed too often. */
  | { type: "stopWaking"; entries: readonly string[]; verdict: TurnStatus };

/** How often a wake is tried before its entries are left for the key's next turn. */
export const WAKE_ATTEMPTS = 10;

const IDLE = { name: "idle" } as const;
const READY = { name: "ready" } as const;

/** The state of a key that nothing has happened to. */
export const NEW_KEY: KeyState<never, never> = {
  ownership: "none",
  phase: IDLE,
  queue: [],
  open: [],
  holds: 0,
  leftovers: false,
  unwritten: [],
  blocked: false,
  writeFailures: 0,
  waking: [],
  wake: READY,
  wakeFailures: 0,
};

/** `waiting` is for a retry or for leftovers. Only a key that is `atRest` may be unloaded, forgotten or given up in the store. */
export function activityOf({ phase, holds, leftovers, unwritten, waking }: KeyState<unknown, unknown>): Activity {
  if (phase.name !== "idle" || holds > 0) return "working";
  return leftovers || unwritten.length > 0 || waking.length > 0 ? "waiting" : "atRest";
}

/** Whether a key is in use. */
export type Activity = "working" | "waiting" | "atRest";

/** The one function that changes a key's state. An event that no longer applies changes nothing. */
export function step<Work, Write>(
  before: KeyState<Work, Write>,
  event: KeyEvent<Work, Write>,
): [KeyState<Work, Write>, KeyEffect<Work>[]] {
  const effects: KeyEffect<Work>[] = [];
  const state = { ...before, ...apply(before, event, effects) };
  if (state.phase.name !== "idle") return [state, effects];

  const [next, ...queue] = state.queue;
  if (next) {
    const { work, kind } = next;
    const holding = { name: kind === "task" ? "maintenance" : "preparing", work } as const;
    const phase = kind === "followUp" ? ({ name: "awaitingServerTurn", work, paused: holding } as const) : holding;
    return [{ ...state, phase, queue }, [...effects, { type: "start", work }]];
  }
  const mayWake = state.wake.name === "ready" && !state.blocked;
  return [state, mayWake && state.waking.length > 0 ? [...effects, { type: "wake" }] : effects];
}

function apply<Work, Write>(
  state: KeyState<Work, Write>,
  event: KeyEvent<Work, Write>,
  effects: KeyEffect<Work>[],
): Partial<KeyState<Work, Write>> {
  const { phase, queue, open, waking } = state;
  const work = ("work" in event ? event.work : undefined) as Work;
  const has = (holder: Phase<Work>): boolean => "work" in holder && holder.work === work;
  switch (event.type) {
    case "accepted":
      return {
        queue: [...queue, { work, kind: event.kind === "task" ? "task" : "turn" }],
        open: event.kind === "task" ? open : [...open, work],
        wake: event.kind === "wake" ? { name: "trying", work, entries: waking } : state.wake,
      };
    case "leftWithServer":
      return { queue: queue.map((entry) => (entry.work === work ? { work, kind: "followUp" } : entry)) };
    case "sent":
      return phase.name === "preparing" && has(phase) ? { phase: { name: "running", work, paused: IDLE } } : {};
    case "expect":
      return "paused" in phase
        ? {}
        : { phase: { name: "awaitingServerTurn", work, paused: phase }, open: [...open, work] };
    case "notComing":
      if (phase.name === "awaitingServerTurn" && has(phase)) return { phase: phase.paused };
      return { queue: queue.map((entry) => (entry.work === work ? { work, kind: "turn" } : entry)) };
    case "serverTurn":
      if (!("paused" in phase)) return { phase: { name: "running", work, paused: phase }, open: [...open, work] };
      if (phase.name !== "awaitingServerTurn" || !has(phase)) return {};
      return { phase: { name: "running", work, paused: has(phase.paused) ? IDLE : phase.paused } };
    case "ended":
      return phase.name === "running" && has(phase) ? { phase: { ...phase, name: "finishing" } } : {};
    case "finished":
      return {
        ...settle(state, event, effects),
        ...(phase.name === "finishing" && has(phase) && { phase: phase.paused }),
      };
    case "settled":
      return settle(state, event, effects);
    case "released":
      if (!("paused" in phase)) return has(phase) ? { phase: IDLE } : {};
      if (!has(phase.paused)) return {};
      return { phase: phase.name === "awaitingServerTurn" && has(phase) ? IDLE : { ...phase, paused: IDLE } };
    case "claimed":
      return state.ownership === "none" ? { ownership: "claimed" } : {};
    case "owned":
      return state.ownership === "claimed" ? { ownership: "owned" } : {};
    case "disowned":
      return { ownership: "none" };
    case "hold":
      return { holds: state.holds + 1 };
    case "letGo":
      return { holds: state.holds - 1 };
    case "leftovers":
      return { leftovers: event.running };
    case "writeFailed": {
      const unwritten = [...state.unwritten, ...event.keep];
      if (unwritten.length === 0) return {};
      effects.push({ type: "retryWrite", failures: state.writeFailures });
      return { unwritten, blocked: state.blocked || event.blocks, writeFailures: state.writeFailures + 1 };
    }
    case "written":
      return { unwritten: [], blocked: false, writeFailures: 0 };
    case "wantTurn":
      return { waking: [...new Set([...waking, ...event.entries])] };
    case "wantNoTurn":
      return { waking: without(waking, event.entries) };
    case "wakeDue":
      return state.wake.name === "backingOff" ? { wake: READY } : {};
  }
}

/** The only place where a turn's caller gets its outcome, and so it gets one. */
function settle<Work, Write>(
  { open, queue, wake, waking, wakeFailures }: KeyState<Work, Write>,
  { work, verdict }: { work: Work; verdict: TurnStatus },
  effects: KeyEffect<Work>[],
): Partial<KeyState<Work, Write>> {
  if (!open.includes(work)) return {};
  effects.push({ type: "settle", work });
  const settled = {
    open: open.filter((other) => other !== work),
    // The server starts a follow-up all the same, and it must be there to be stopped.
    queue: queue.filter((entry) => entry.work !== work || entry.kind === "followUp"),
  };
  if (wake.name !== "trying" || wake.work !== work) return settled;

  const left = without(wake.entries, without(wake.entries, waking));
  if (left.length === 0 || verdict === "completed") return { ...settled, wake: READY, wakeFailures: 0 };
  if (verdict === "failed" && wakeFailures + 1 < WAKE_ATTEMPTS) {
    effects.push({ type: "retryWake", failures: wakeFailures });
    return { ...settled, wake: { name: "backingOff" }, wakeFailures: wakeFailures + 1 };
  }
  effects.push({ type: "stopWaking", entries: left, verdict });
  return { ...settled, wake: READY, wakeFailures: 0, waking: without(waking, left) };
}

function without(ids: readonly string[], others: readonly string[]): string[] {
  const gone = new Set(others);
  return ids.filter((id) => !gone.has(id));
}
