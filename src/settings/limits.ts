const MIB = 1024 * 1024;

/** The default of every limit. */
export const LIMITS = {
  /** One line from the server. */
  maxLineBytes: 64 * MIB,
  /** One input, with its inline images. */
  maxInputBytes: 32 * MIB,
  /** One tool's output, with its images. */
  maxToolOutputBytes: 32 * MIB,
  /** Events waiting for one turn's consumer, after its text has been merged. */
  maxHeldEvents: 10_000,
  /** Characters of text and output waiting for one turn's consumer. */
  maxHeldText: 64 * MIB,
  /** The events that are kept for watchers: of a running turn, and again of a watched key's ended turns. */
  maxWatchBytes: 4 * MIB,
  /** Unanswered calls and approvals in one turn. */
  maxOpenCalls: 256,
  /** Turns waiting behind the running one, per key. */
  maxQueuedTurns: 1000,
  /** Turns running at once, across all keys. Others wait their turn. */
  maxConcurrentTurns: Number.POSITIVE_INFINITY,
  /** Entries in one key's inbox. */
  maxInboxEntries: 10_000,
  /** The ids of inbox entries that are remembered, per key. */
  maxEntryIds: 100_000,
  /** Tool results that are kept for `read_result`, per key. */
  maxLongResults: 32,
  /** How often `beforeStop` may send one turn back. */
  maxStopRounds: 10,
  /** Servers running at once beside the adapter's own. The longest idle one makes room, or else the turn waits. */
  maxServers: 16,
  /** Threads loaded in the child. The longest idle one makes room. */
  maxLoadedThreads: 1000,
  /** Background jobs running for one key. */
  maxJobs: 256,
  /** Ended calls that the journal keeps, per key. */
  maxJournalEntries: 200,
  /** The arguments that the journal keeps of an ended call, as JSON. */
  maxJournalArgumentBytes: 16 * 1024,
  /** Idempotency keys that are remembered, per key. */
  maxIdempotencyKeys: 1000,
  /** Crashes in a row, with no turn completed between them, before the child is left down for a while. */
  maxRestarts: 5,
  /** One file that `files` reads or writes. */
  maxFileBytes: 1024 * MIB,
  /** One file in a checkpoint. A larger one is left out. */
  maxCheckpointFileBytes: 128 * MIB,
  /** What one checkpoint reads of new and changed files. Files past it are left out, until a later one. */
  maxCheckpointBytes: 1024 * MIB,
  /** Files and folders that one checkpoint looks at. With more, the turn runs without a checkpoint. */
  maxCheckpointFiles: 500_000,
  /** Code-mode cells running at once, across all keys. Each has a thread of its own. */
  maxCells: 64,
  /** Milliseconds that one cell computes. Waiting for its tools or for a core does not count. */
  maxCellCpuMs: 5000,
  /** One cell's memory, with the engine's own. The least is 16 MiB. */
  maxCellMemoryBytes: 128 * MIB,
  /** One cell's stack. */
  maxCellStackBytes: MIB,
  /** Tool calls from one cell. */
  maxCellCalls: 1000,
  /** The arguments of all of one cell's calls, as JSON. */
  maxCellArgumentBytes: 32 * MIB,
  /** Live output from all of one cell's tools. */
  maxCellOutputBytes: MIB,
};

/** The default of every timeout. None of them bounds a turn: that is the host's `signal`. */
export const TIMEOUTS = {
  /** For the answer to `initialize`. */
  handshakeMs: 30_000,
  /** For the answer to any other request, for the `conversation` callback, and for the child to read what we write. */
  requestMs: 60_000,
  /** For a child with work to say anything before it is asked whether it lives, and then for its answer. */
  livenessMs: 20_000,
  /** For a model to say anything, while the server times out on it and retries. */
  stalledMs: 450_000,
  /** For a dropped connection to be made again, before its turns fail. */
  reconnectMs: 10_000,
  /** For one call to the store. */
  storeMs: 30_000,
  /** For the server to end a turn after an interrupt. */
  interruptMs: 5000,
  /** For the server to end an interrupted turn that has outlasted `interruptMs`, before its key's next. */
  overrunMs: 120_000,
  /** For aborted tools to return. */
  toolStopMs: 5000,
  /** For the end of a turn that has gone quiet, or of a line that is too long. */
  graceMs: 3000,
  /** For the child to exit after stdin closes, and again after SIGTERM. */
  closeMs: 2000,
  /** For one checkpoint, and again for listing a turn's changes. After it, the turn goes on without them. */
  checkpointMs: 300_000,
  /** Before an idle thread is unloaded. */
  idleMs: 300_000,
  /** How long the child is left down after a crash loop. */
  crashLoopMs: 30_000,
};

/** How much the adapter takes or holds. Past a limit, that turn or call fails with `LimitExceeded`. */
export type Limits = typeof LIMITS;

/** How long the adapter waits, in milliseconds. */
export type Timeouts = typeof TIMEOUTS;
