import type { TurnEvent, TurnResult } from "../../conversations/events.js";
import type { Input } from "../../conversations/input.js";
import { AdapterError } from "../../errors.js";
import { ignore } from "../../waiting.js";
import type { Conclusion } from "../feed/event-log.js";
import type { Shared } from "../key.js";
import { EventStream } from "./event-stream.js";
import type { RunningTurn } from "./running-turn.js";
import type { Turn } from "./turn.js";

/** The part of a running turn that the host's `Turn` drives. */
export type Driven = Pick<RunningTurn, "key" | "id" | "stream" | "stop"> & {
  calls: Pick<RunningTurn["calls"], "respond" | "leaveUnattended">;
};

/** What the host's `Turn` needs beside. */
export interface Controls {
  result: Promise<TurnResult<unknown>>;
  steer(input: Input): Promise<void>;
  addDiagnostics(error: unknown): unknown;
}

/** The calls of a turn that has none for its host to answer. */
export const NO_CALLS: Driven["calls"] = {
  respond: () => Promise.reject(new AdapterError("InvalidToolResult", "this turn has no calls to answer")),
  leaveUnattended: ignore,
};

/** The `Turn` that the host sees. It shows nothing of the inside. */
export function toHandle(turn: Driven, { result, steer, addDiagnostics }: Controls): Turn<unknown> {
  const { stream, calls } = turn;
  const rethrow = (error: unknown): Promise<never> => Promise.reject(addDiagnostics(error));
  const interrupt = (): Promise<void> => {
    turn.stop();
    return result.then(ignore, ignore);
  };
  const leave = (): Promise<void> => {
    stream.finish();
    return interrupt();
  };
  let taken = false;
  const iterator: AsyncIterableIterator<TurnEvent<unknown>> = {
    next: () => stream.next(),
    return: () => leave().then(() => ({ done: true, value: undefined })),
    [Symbol.asyncIterator]: () => iterator,
  };
  return {
    key: turn.key,
    get id() {
      return turn.id;
    },
    respond: (callId, answer) => calls.respond(callId, answer).catch(rethrow),
    steer: (input) => steer(input).catch(rethrow),
    interrupt,
    result() {
      if (stream.discard()) calls.leaveUnattended();
      return result;
    },
    [Symbol.asyncIterator]() {
      if (taken) {
        const message =
          "this turn's events are being read already, and a second loop would take some of them away. Use adapter.watch for more readers";
        throw new AdapterError("InvalidArgument", message, { code: "alreadyIterated" });
      }
      taken = true;
      stream.take();
      return iterator;
    },
    [Symbol.asyncDispose]: leave,
  };
}

/** A turn that is over, made of another's result. It throws that turn's error. */
export function replay(key: string, conclusion: Conclusion, { limits, addDiagnostics }: Shared): Turn<unknown> {
  if (conclusion.error) throw conclusion.error;
  const { result } = conclusion;
  const stream = new EventStream(limits, ignore);
  if (result.text) stream.push({ type: "text", delta: result.text });
  stream.conclude(conclusion);
  return toHandle(
    { key, id: result.turnId, stream, stop: ignore, calls: NO_CALLS },
    { result: Promise.resolve(result), steer: () => Promise.reject(turnEnded()), addDiagnostics },
  );
}

/** The error for a steer that comes too late. */
export function turnEnded(): AdapterError {
  const message = "the turn has already ended, so it cannot be steered. Start a new turn with this input";
  return new AdapterError("Server", message, { code: "turnEnded" });
}
