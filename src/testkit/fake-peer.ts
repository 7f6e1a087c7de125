import { Recording } from "./recording.js";
import { type ChildStart, listenForChildren, type RelayChild } from "./relay.js";

type Members = Record<string, unknown>;

/** A request, notification or answer from the adapter. */
export interface FakeMessage {
  readonly id?: number | string;
  readonly method?: string;
  readonly params?: Members;
  readonly result?: unknown;
  readonly error?: { code: number; message: string };
}

/** A request from the adapter. It stays unanswered until one of these methods is called. */
export interface FakeRequest {
  readonly id: number | string;
  readonly params: Members;
  reply(result: unknown): void;
  refuse(code: number, message: string, data?: unknown): void;
  /** Does what the fake would have done without this handler. */
  proceed(): void;
}

/** A scriptable JSON-RPC peer behind a real child process. What it sends goes to the newest child. */
export interface FakePeer {
  /** Spread these into `Adapter.open`. */
  readonly options: { executable: string; args: string[] };
  /** Each child that was started, oldest first. */
  readonly children: readonly ChildStart[];
  /** Every message from the adapter, oldest first. */
  readonly received: readonly FakeMessage[];
  /** The `params` of each message received with this method. */
  paramsOf(method: string): Members[];
  /** The oldest matching message that this method hasn't returned yet, waiting for one if need be. */
  next(match: string | ((message: FakeMessage) => boolean)): Promise<FakeMessage>;
  notify(method: string, params?: unknown): void;
  /** Sends a request and gives the adapter's next answer with that id. Ids count from 0 unless given. */
  request(method: string, params?: unknown, id?: number | string): Promise<FakeMessage>;
  /** Writes to stdout as is, and resolves once the child has. */
  write(bytes: string | Uint8Array): Promise<void>;
  /** Writes to stderr, and resolves once the child has. */
  stderr(bytes: string | Uint8Array): Promise<void>;
  /** Closes the child's stdin and leaves it running. */
  closeStdin(): Promise<void>;
  /** Exits right after everything sent so far. */
  exit(code?: number): Promise<void>;
  /** Stops listening, which ends any child still running. */
  close(): Promise<void>;
}

/** What makes a peer speak one dialect. */
interface PeerBehaviour {
  /** Members that every outgoing message carries. */
  envelope?: Members;
  /** The error for a message that must not get as far as a handler, or count as an answer. */
  screen?(message: FakeMessage): FakeMessage["error"];
  defaults: Record<string, (request: FakeRequest) => void>;
  handlers: Record<string, (request: FakeRequest) => unknown>;
  record: boolean;
}

/** Starts the part of a fake server that knows JSON-RPC but no method. */
export async function fakePeer({ envelope, screen, defaults, handlers, record }: PeerBehaviour): Promise<FakePeer> {
  const recording = new Recording<FakeMessage>(record);
  const children: ChildStart[] = [];
  let newest: { child: RelayChild; answers: Recording<FakeMessage>; nextId: number } | undefined;

  const current = () => {
    if (!newest) throw new Error("The fake server has no child yet: await Adapter.open({ ...fake.options }) first");
    return newest;
  };
  const send = (child: RelayChild, message: Members) => child.send(JSON.stringify({ ...envelope, ...message }));

  async function serve(child: RelayChild, id: number | string, method: string, params: Members): Promise<void> {
    const request: FakeRequest = {
      id,
      params,
      reply: (result) => send(child, { id, result }),
      refuse: (code, message, data) => send(child, { id, error: { code, message, data } }),
      proceed() {
        const usual = defaults[method];
        if (usual) usual(request);
        else request.refuse(-32601, `The fake server has no handler for ${method}`);
      },
    };
    try {
      await (handlers[method] ?? request.proceed)(request);
    } catch (error) {
      request.refuse(-32603, `The fake server's handler for ${method} threw: ${error}`);
    }
  }

  const relay = await listenForChildren((child, start) => {
    const answers = new Recording<FakeMessage>(false);
    newest = { child, answers, nextId: 0 };
    children.push(start);
    return (line) => {
      const message: FakeMessage = JSON.parse(line);
      recording.add(message);
      const error = screen?.(message);
      if (error) send(child, { id: message.id ?? null, error });
      else if (message.method === undefined) answers.add(message);
      else if (message.id !== undefined) void serve(child, message.id, message.method, message.params ?? {});
    };
  });

  return {
    ...relay,
    children,
    received: recording.entries,
    paramsOf: (method) =>
      recording.entries.filter((entry) => entry.method === method).map(({ params }) => params ?? {}),
    next: (match) => recording.next(typeof match === "string" ? (message) => message.method === match : match),
    notify: (method, params) => send(current().child, { method, params }),
    request(method, params, id = current().nextId++) {
      send(current().child, { id, method, params });
      return current().answers.next((answer) => answer.id === id);
    },
    write: (bytes) => current().child.write(bytes),
    stderr: (bytes) => current().child.stderr(bytes),
    closeStdin: () => current().child.closeStdin(),
    exit: (code = 0) => current().child.exit(code),
  };
}
