import type { TurnEvent, TurnResult } from "../conversations/events.js";
import type { Input } from "../conversations/input.js";
import { ignore } from "../waiting.js";
import type { LiveTurn } from "./live-turn.js";
import type { Turn } from "./turn.js";

/** The part of a live turn that the host's `Turn` drives. */
export type Driven = Pick<LiveTurn, "key" | "id" | "stream" | "stop"> & {
  calls: Pick<LiveTurn["calls"], "respond" | "leaveUnattended">;
};

/** What the host's `Turn` needs beside. */
export interface Controls {
  result: Promise<TurnResult<unknown>>;
  steer(input: Input): Promise<void>;
  stamp(error: unknown): unknown;
}

/** The `Turn` that the host sees. It shows nothing of the inside. */
export function toHandle(live: Driven, { result, steer, stamp }: Controls): Turn<unknown> {
  const { stream, calls } = live;
  const rethrow = (error: unknown): Promise<never> => Promise.reject(stamp(error));
  const interrupt = (): Promise<void> => {
    live.stop();
    return result.then(ignore, ignore);
  };
  const leave = (): Promise<void> => {
    stream.finish();
    return interrupt();
  };
  const iterator: AsyncIterableIterator<TurnEvent<unknown>> = {
    next: () => stream.next(),
    return: () => leave().then(() => ({ done: true, value: undefined })),
    [Symbol.asyncIterator]: () => iterator,
  };
  return {
    key: live.key,
    get id() {
      return live.id;
    },
    respond: (callId, answer) => calls.respond(callId, answer).catch(rethrow),
    steer: (input) => steer(input).catch(rethrow),
    interrupt,
    result() {
      if (stream.discard()) calls.leaveUnattended();
      return result;
    },
    [Symbol.asyncIterator]() {
      stream.take();
      return iterator;
    },
    [Symbol.asyncDispose]: leave,
  };
}
