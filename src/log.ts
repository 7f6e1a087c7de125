type LogMethod = (fields: Record<string, unknown>, message: string) => void;

/** A pino-style logger. Levels that it lacks are skipped. */
export type Logger = Partial<Record<"trace" | "debug" | "info" | "warn" | "error", LogMethod>>;

/** Writes one structured line. No line holds a prompt or a secret. */
export type Log = (level: keyof Logger, fields: Record<string, unknown>, message: string) => void;

/** Wraps the host's logger, so that its absence or its faults never reach a turn. */
export function createLog(logger: Logger | undefined): Log {
  return (level, fields, message) => {
    try {
      logger?.[level]?.(fields, message);
    } catch {
      // There is nowhere left to report it.
    }
  };
}

/** Calls one of the host's callbacks. A throw or a rejection goes to the log. */
export async function callHost(log: Log, name: string, callback: () => unknown): Promise<void> {
  try {
    await callback();
  } catch (err) {
    log("error", { err }, `${name} failed`);
  }
}
