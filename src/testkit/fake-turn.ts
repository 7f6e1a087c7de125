import type { FakeMessage, FakePeer } from "./fake-peer.js";

/** The server's side of one turn. Each method fills in the thread and turn ids. */
export interface FakeTurn {
  readonly threadId: string;
  readonly turnId: string;
  /** The text parts of the turn's input. */
  readonly input: string[];
  /** Sends one text delta per argument. */
  text(...deltas: string[]): void;
  /** Calls a host tool, and gives the adapter's answer. */
  callTool(name: string, input?: unknown, ids?: { callId?: string; requestId?: number | string }): Promise<FakeMessage>;
  notify(method: string, params?: object): void;
  request(method: string, params?: object, id?: number | string): Promise<FakeMessage>;
  /** Sends `turn/completed`. `members`, such as `error`, go into its `turn`. */
  complete(status?: string, members?: object): void;
}

/** Speaks for one turn over `peer`, in the codex dialect. */
export function fakeTurn(peer: FakePeer, threadId: string, turnId: string, input: string[] = []): FakeTurn {
  let calls = 0;
  const turn: FakeTurn = {
    threadId,
    turnId,
    input,
    text(...deltas) {
      for (const delta of deltas) turn.notify("item/agentMessage/delta", { delta });
    },
    callTool: (tool, input = {}, { callId = `call-${++calls}`, requestId } = {}) =>
      turn.request("item/tool/call", { callId, tool, arguments: input }, requestId),
    notify: (method, params) => peer.notify(method, { threadId, turnId, ...params }),
    request: (method, params, id) => peer.request(method, { threadId, turnId, ...params }, id),
    complete: (status = "completed", members) =>
      peer.notify("turn/completed", { threadId, turn: { id: turnId, status, ...members } }),
  };
  return turn;
}
