import { type FakePeer, type FakeRequest, fakePeer } from "./fake-peer.js";
import { type FakeTurn, fakeTurn } from "./fake-turn.js";
import { Recording } from "./recording.js";

/** Handlers by method, each in place of the fake's own behaviour. One that never replies leaves its request open. */
export type FakeHandlers = Record<string, (request: FakeRequest, fake: FakeServer) => unknown>;

/** A fake codex app-server. */
export interface FakeServer extends FakePeer {
  /** The oldest accepted turn that this method hasn't returned yet, waiting for one if need be. */
  nextTurn(): Promise<FakeTurn>;
  /** Speaks for any turn, such as one whose `turn/start` a handler is holding back. */
  turn(threadId: string, turnId: string): FakeTurn;
}

/**
 * Starts a fake app-server that answers as little as the protocol allows. Threads are named `thread-1`, `thread-2`
 * and so on, and turns likewise. A turn stays open until the test or `onTurn` completes it, or it is interrupted.
 * With `record: false`, messages and turns are not kept.
 */
export async function fakeServer(
  handlers: FakeHandlers = {},
  { onTurn, record = true }: { onTurn?: (turn: FakeTurn) => void; record?: boolean } = {},
): Promise<FakeServer> {
  const turns = new Recording<FakeTurn>(record);
  let threadCount = 0;
  let turnCount = 0;

  const peer = await fakePeer({
    record,
    handlers: Object.fromEntries(
      Object.entries(handlers).map(([method, handler]) => [method, (request: FakeRequest) => handler(request, fake)]),
    ),
    defaults: {
      initialize: ({ reply }) => reply({}),
      "thread/start": ({ reply }) => reply({ thread: { id: `thread-${++threadCount}` } }),
      "thread/resume": ({ params, reply }) => reply({ thread: { id: params.threadId } }),
      "thread/unsubscribe": ({ reply }) => reply({}),
      "turn/start"({ params, reply }) {
        const texts = (params.input as { text?: string }[]).flatMap((part) => part.text ?? []);
        const turn = fakeTurn(fake, String(params.threadId), `turn-${++turnCount}`, texts);
        reply({ turn: { id: turn.turnId } });
        turns.add(turn);
        onTurn?.(turn);
      },
      "turn/interrupt"({ params, reply }) {
        reply({});
        fake.turn(String(params.threadId), String(params.turnId)).complete("interrupted");
      },
    },
  });
  const fake: FakeServer = {
    ...peer,
    nextTurn: () => turns.next(),
    turn: (threadId, turnId) => fakeTurn(peer, threadId, turnId),
  };
  return fake;
}
