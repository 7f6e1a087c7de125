// A connection to a server that lives on is made again, under the same session, so that its turns notice nothing.

import { setTimeout as sleep } from "node:timers/promises";
import type { Rejoined, Thread } from "../dialects/contract/thread.js";
import { AdapterError, messageOf, unlessMissing } from "../errors.js";
import type { Log } from "../log.js";
import type { Requester } from "../rpc/connection.js";
import type { Transport } from "../rpc/transport.js";
import { backoff, ignore } from "../waiting.js";
import type { ReplayFilter } from "./replay-filter.js";
import type { ServerSession, TurnHandle } from "./session.js";

type Link = NonNullable<Transport["link"]>;

/**
 * Reconnects a session whenever its link drops. After `reconnectMs` with no connection, it gives up and ends the
 * session.
 */
export function keepConnected(session: ServerSession, reconnectMs: number, log: Log): void {
  const {
    replayFilter,
    transport: { link },
  } = session;
  const { rpc } = session.client.line;
  if (!link || !replayFilter || !rpc) return;
  let reconnecting = false;
  let drops = 0;
  link.onDrop(async () => {
    drops++;
    rpc.suspend();
    if (reconnecting) return;
    const threads = session.busyThreads();
    // With no work to save, the next use connects anew.
    if (threads.length === 0)
      return session.close(
        new AdapterError("Unavailable", "the connection to the app-server dropped", { code: "connectionDropped" }),
      );
    log("warn", {}, "the connection to the app-server dropped, and is made again");
    reconnecting = true;
    for (const threadId of session.machine.roots().keys())
      if (!threads.some(({ id }) => id === threadId)) session.receive({ type: "unloaded", threadId });
    for (const { id } of threads) replayFilter.hold(id);

    let cause: unknown = "no answer";
    const giveUp = (): void => {
      const message = `the connection to the app-server dropped, and could not be made again within ${reconnectMs} ms (timeouts.reconnectMs): ${messageOf(cause)}. If the server lives, the turn is stopped once it can be reached`;
      void session.close(new AdapterError("Unavailable", message, { code: "connectionLost", retryable: false }));
    };
    const deadline = setTimeout(giveUp, reconnectMs);
    const forget = session.whenClosed(() => clearTimeout(deadline));
    for (let attempt = 0; session.alive; attempt++) {
      try {
        const before = drops;
        const found = await findTurns(session, link, rpc.suspend(), threads);
        if (drops !== before) continue;
        clearTimeout(deadline);
        forget();
        reconnecting = false;
        rpc.resume();
        return goOn(session, replayFilter, found);
      } catch (error) {
        cause = error;
        await sleep(Math.min(backoff(attempt, 50), 1000), undefined, { ref: false });
      }
    }
  });
}

/** Gives a rejoined thread what it has missed, and listens to its sub-agents again. */
export function catchUp(session: ServerSession, replayFilter: ReplayFilter, thread: Thread, found: Rejoined): void {
  replayFilter.release(thread.id, found);
  for (const threadId of session.machine.subAgentsOf(thread.id)) {
    thread.rejoining?.rejoinSubAgent(threadId).then((atWork) => {
      const ending = { status: "completed" } as const;
      session.receive(atWork ? { type: "started", threadId, turnId: "" } : { type: "ended", threadId, ending });
    }, ignore);
  }
}

type Found = { thread: Thread; turn: TurnHandle | undefined; found: Rejoined };

async function findTurns(session: ServerSession, link: Link, through: Requester, threads: Thread[]): Promise<Found[]> {
  await link.redial();
  await session.client.greetAgain?.(through);
  const turns = session.machine.roots();
  const finding = threads.map(async (thread): Promise<Found> => {
    const turn = turns.get(thread.id);
    const found = await thread.rejoining
      ?.rejoin(turn?.query ?? { turnId: "", receipts: [] }, through)
      .catch(unlessMissing);
    return { thread, turn, found: turn ? (found ?? "lost") : "absent" };
  });
  return Promise.all(finding);
}

function goOn(session: ServerSession, replayFilter: ReplayFilter, all: Found[]): void {
  for (const { thread, turn, found } of all) {
    if (typeof found === "object" && turn?.query.turnId === undefined) turn?.confirm(found.turnId);
    catchUp(session, replayFilter, thread, found);
    // The server may have reloaded a thread that had no turn, so what it left running can no longer be followed.
    if (!turn) void session.endWork(thread, true);
  }
  if (all.some(({ found }) => found === "lost"))
    void session.close(
      new AdapterError("Unavailable", "the app-server was stopped and started again, and has lost the turn"),
    );
}
