import { type FakeMessage, type FakePeer, type FakeRequest, fakePeer } from "./fake-peer.js";
import { beginVvTurn, type FakeVvTurn, type StagedVvTurn } from "./fake-vv-turn.js";
import { Recording } from "./recording.js";

/** A fake vv-agent app-server. */
export interface FakeVvAgent extends FakePeer {
  /** Spread these into `Adapter.open`. */
  readonly options: { dialect: "vv-agent"; executable: string; args: string[] };
  /** The oldest started turn that this method hasn't returned yet, waiting for one if need be. */
  nextTurn(): Promise<FakeVvTurn>;
}

/** How a fake vv-agent server behaves. */
export interface FakeVvOptions {
  /** Called with each turn, follow-ups included. */
  onTurn?(turn: FakeVvTurn): void;
  /** How usage is spelled: `"snake_case"` as up to server 0.7.2, or `"camelCase"`, the default. */
  usageSpelling?: "camelCase" | "snake_case";
  /** Laid over the handshake's capabilities, which are all true. */
  capabilities?: Record<string, boolean>;
  /** With false, messages, turns and history are not kept. */
  record?: boolean;
}

interface Thread {
  summary: { threadId: string; agentKey: unknown; cwd: unknown };
  metadata: unknown;
  turns: object[];
  items: object[];
  followUps: Input[];
  active?: StagedVvTurn;
}

type Input = { text?: string }[];

const CAPABILITIES = ["modelList", "threadLifecycle", "notificationOptOut", "schemaExport", "approvalResolve"];
const ENVELOPES = [/^(id )?jsonrpc method( params)?$/, /^id jsonrpc result$/, /^error id jsonrpc$/];

/**
 * Starts a fake vv-agent app-server that is as strict as the real one. Like the stock server, each child keeps its
 * threads in memory and numbers them from `thread_1`. A turn stays open until it is ended or interrupted.
 */
export async function fakeVvAgent(
  handlers: Record<string, (request: FakeRequest, fake: FakeVvAgent) => unknown> = {},
  { onTurn, usageSpelling = "camelCase", capabilities, record = true }: FakeVvOptions = {},
): Promise<FakeVvAgent> {
  const started = new Recording<FakeVvTurn>(record);
  const threads = new Map<unknown, Thread>();
  let turnCount = 0;
  let greetedChildren = 0;

  function screen(message: FakeMessage): FakeMessage["error"] {
    const members = Object.keys(message).sort().join(" ");
    if (!("jsonrpc" in message && message.jsonrpc === "2.0" && ENVELOPES.some((form) => form.test(members))))
      return { code: -32600, message: "Invalid Request" };
    if (message.method === "initialize") greetedChildren = peer.children.length;
    const early = message.method !== undefined && message.id !== undefined && greetedChildren < peer.children.length;
    return early ? { code: -32010, message: "Not initialized" } : undefined;
  }

  function begin(thread: Thread, input: Input, reply?: FakeRequest["reply"]): void {
    const { threadId } = thread.summary;
    const turnId = `turn_${++turnCount}`;
    const stored = { turnId, threadId, status: "running", input };
    if (record) thread.turns.push(stored);
    reply?.({ threadId, turnId, status: "running" });
    const turn = beginVvTurn(
      {
        peer,
        spelling: usageSpelling,
        record: (item) => record && thread.items.push(item),
        ended({ status, runId, ...result }) {
          Object.assign(stored, { status, runId, result });
          thread.active = undefined;
          // Any ending uses up one follow-up, but only a completion starts it.
          const next = thread.followUps.shift();
          if (next && status === "completed") begin(thread, next);
        },
      },
      threadId,
      turnId,
      input.flatMap((part) => part.text ?? []),
    );
    thread.active = turn;
    started.add(turn);
    onTurn?.(turn);
  }

  const onThread = (act: (thread: Thread, request: FakeRequest) => void) => (request: FakeRequest) => {
    const thread = threads.get(request.params.threadId);
    if (thread) act(thread, request);
    else request.refuse(-32020, "Thread not found");
  };
  const onActiveTurn = (
    act: (thread: Thread, params: FakeRequest["params"], reply: (verdict: object) => void) => void,
  ) =>
    onThread((thread, { params, reply, refuse }) => {
      if (!thread.active) return refuse(-32030, "Active turn not found");
      const { threadId, turnId } = thread.active;
      if (params.expectedTurnId !== turnId) return refuse(-32031, "Turn id mismatch");
      act(thread, params, (verdict) => reply({ threadId, turnId, ...verdict }));
    });
  const snapshot = onThread(({ summary, metadata, active, turns, items }, { reply }) =>
    reply({ thread: { ...summary, status: active ? "running" : "idle", metadata }, turns, items }),
  );

  const peer = await fakePeer({
    envelope: { jsonrpc: "2.0" },
    screen,
    record,
    handlers: Object.fromEntries(
      Object.entries(handlers).map(([method, handler]) => [method, (request: FakeRequest) => handler(request, fake)]),
    ),
    defaults: {
      initialize({ reply }) {
        threads.clear();
        turnCount = 0;
        const offered = { ...Object.fromEntries(CAPABILITIES.map((name) => [name, true])), ...capabilities };
        reply({ userAgent: "vv-agent-app-server", protocolVersion: "v1", capabilities: offered });
      },
      "model/list": ({ reply }) => reply({ models: [{ id: "demo", supportsTools: true, provider: "scripted" }] }),
      "thread/start"({ params: { agentKey = "default", cwd = null, metadata = {} }, reply }) {
        const summary = { threadId: `thread_${threads.size + 1}`, agentKey, cwd };
        threads.set(summary.threadId, { summary, metadata, turns: [], items: [], followUps: [] });
        reply({ ...summary, status: "idle" });
        peer.notify("thread/started", { ...summary, status: "idle" });
      },
      "thread/read": snapshot,
      "thread/resume": snapshot,
      "thread/unsubscribe": onThread(({ summary: { threadId }, active }, { reply }) => {
        reply({ threadId, subscribed: false, closed: !active });
        if (active) return;
        peer.notify("thread/closed", { threadId });
        peer.notify("thread/status/changed", { threadId, status: "closed" });
      }),
      "turn/start": onThread((thread, { params, reply, refuse }) => {
        if (thread.active) refuse(-32602, "Thread already has an active turn");
        else begin(thread, (params.input ?? []) as Input, reply);
      }),
      "turn/steer": onActiveTurn((_thread, _params, reply) => reply({ queued: true })),
      "turn/followUp": onActiveTurn(({ followUps }, { input }, reply) => {
        followUps.push(input as Input);
        reply({ queued: true });
      }),
      "turn/interrupt": onActiveTurn(({ active }, { reason }, reply) =>
        active?.interrupt(String(reason || "Interrupted by App Server client."), (cancelled) => reply({ cancelled })),
      ),
    },
  });
  const fake: FakeVvAgent = {
    ...peer,
    options: { ...peer.options, dialect: "vv-agent" },
    nextTurn: () => started.next(),
  };
  return fake;
}
