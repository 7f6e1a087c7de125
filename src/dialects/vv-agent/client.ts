import { randomUUID } from "node:crypto";
import * as z from "zod";
import { RECAP_SHORTENED, recapOf } from "../../conversations/recap.js";
import type { Notice, Request } from "../../conversations/signals.js";
import { defined } from "../../defined.js";
import { AdapterError } from "../../errors.js";
import type { Connection, RequestId } from "../../rpc/connection.js";
import { VERSION } from "../../version.js";
import type { Client, Line, ServerInfo, Surroundings } from "../contract/client.js";
import type { ServerOptions, ThreadSettings } from "../contract/settings.js";
import type { Thread } from "../contract/thread.js";
import { type MessageReader, openJsonRpc } from "../json-rpc.js";
import { maybe, reading, text } from "../wire.js";
import { Caveats, isStock } from "./caveats.js";
import { explainMissing, pageOf, readThread } from "./history.js";
import { KeptThreads } from "./kept-threads.js";
import { readNotification } from "./notifications.js";
import { readRequest } from "./requests.js";
import { VvThread } from "./thread.js";
import { Trails } from "./trail.js";

const FRAMING = { envelope: { jsonrpc: "2.0" }, ping: { method: "model/list", params: {} } };

const flag = maybe(z.boolean());
const readGreeting = reading(
  z
    .object({
      userAgent: text,
      protocolVersion: text,
      codexHome: text,
      capabilities: maybe(z.object({ modelList: flag, threadLifecycle: flag })),
    })
    .catch({}),
);
const readStarted = reading(z.object({ threadId: z.string() }));
const readModels = reading(z.object({ models: z.array(z.object({ id: z.string(), displayName: text })) }));

/** One `vv-agent app-server`, spoken to in our terms. The handshake adds the methods that it offers. */
export class VvClient implements Client, MessageReader {
  readonly line: Line;
  history?: Client["history"];
  models?: Client["models"];
  readonly #connection: Connection;
  readonly #options: ServerOptions;
  readonly #trails = new Trails();
  readonly #caveats: Caveats;
  /** The memo of each thread that this child started. The next child gives the same ids to other threads. */
  readonly #started = new Map<string, string>();
  /** Only for the stock command. */
  readonly #kept: KeptThreads | undefined;
  #lifecycle = true;

  constructor(options: ServerOptions, surroundings: Surroundings) {
    const line = openJsonRpc(FRAMING, this, surroundings);
    this.line = line;
    this.#connection = line.rpc;
    this.#options = options;
    this.#caveats = new Caveats(options);
    this.#kept = isStock(options.args) ? new KeptThreads() : undefined;
  }

  async handshake(): Promise<ServerInfo> {
    const connection = this.#connection;
    const { userAgent, protocolVersion, codexHome, capabilities } = await connection.request(
      "initialize",
      { clientInfo: { name: "codex-host", version: VERSION } },
      readGreeting,
      { ms: this.#options.handshakeMs, option: "handshakeMs" },
    );
    if (codexHome !== undefined || /^codex/i.test(userAgent ?? "")) {
      const message = 'the server does not speak the vv-agent dialect. For a codex server, set `dialect: "codex"`';
      throw new AdapterError("Unsupported", message);
    }
    if (protocolVersion !== undefined && protocolVersion !== "v1") {
      const message = `the server speaks vv-agent protocol ${JSON.stringify(protocolVersion)}. Use a server that speaks "v1"`;
      throw new AdapterError("Unsupported", message);
    }
    await connection.notify("initialized");

    const models = capabilities?.modelList ?? true;
    this.#lifecycle = capabilities?.threadLifecycle ?? true;
    if (this.#lifecycle) {
      this.history = async (id, query, memo) => {
        this.#refuseNamesake(id, memo);
        return pageOf(this.#kept?.get(id) ?? (await readThread(connection, id)), this.#trails, id, query);
      };
    }
    if (models) {
      this.models = async () =>
        (await connection.request("model/list", {}, readModels)).models.map(({ id, displayName }) =>
          defined({ id, name: displayName }),
        );
    }
    return defined({
      dialect: "vv-agent",
      version: /\/(\d+\.\d+\.\d+\S*)/.exec(userAgent ?? "")?.[1],
      userAgent,
      capabilities: {
        // The stock command would start a follow-up with no recap.
        steer: true,
        followUp: !isStock(this.#options.args),
        history: this.#lifecycle,
        models,
        hostTools: false,
        compaction: false,
        fork: false,
        rewind: false,
        review: false,
        account: false,
      },
    });
  }

  notice(method: string, params: unknown, emit: (notice: Notice) => void): void {
    this.#kept?.hear(method, params);
    readNotification(method, params, { emit, warn: this.#options.warn, trails: this.#trails, caveats: this.#caveats });
  }

  request(id: RequestId, method: string, params: unknown): Request {
    return readRequest(id, method, params, this.#trails, this.#caveats);
  }

  async startThread({ agentKey = "default", cwd, metadata }: ThreadSettings): Promise<Thread> {
    this.#caveats.check({ agentKey, cwd });
    const memo = randomUUID();
    return this.#connection.request("thread/start", { agentKey, cwd, metadata }, (result) => {
      const { threadId } = readStarted(result);
      this.#started.set(threadId, memo);
      this.#kept?.add(threadId);
      return this.#thread(threadId, memo);
    });
  }

  async resumeThread(threadId: string, _settings: ThreadSettings, memo: string | undefined): Promise<Thread> {
    this.#refuseNamesake(threadId, memo);
    if (this.#unloads || !this.#started.has(threadId))
      await this.#connection.request("thread/resume", { threadId }).catch(explainMissing);
    return this.#thread(threadId, memo);
  }

  /** Whether this child's threads are ever unloaded. Resuming one would bring the server's whole record of it. */
  get #unloads(): boolean {
    return this.#lifecycle && !this.#kept;
  }

  #refuseNamesake(threadId: string, memo: string | undefined): void {
    const own = this.#started.get(threadId);
    if (own === undefined || memo === undefined || own === memo) return;
    const message = `the server has restarted, and ${threadId} now names another conversation's thread`;
    throw new AdapterError("Server", message, { code: "threadMissing" });
  }

  #thread(id: string, memo: string | undefined): Thread {
    const recap = (): string => this.#recap(id);
    return new VvThread(this.#connection, this.#trails, { id, memo, unloads: this.#unloads, recap, kept: this.#kept });
  }

  /** The stock command gives its model no earlier turn, so each turn's input begins with a recap of them. */
  #recap(threadId: string): string {
    const kept = this.#kept?.get(threadId);
    if (!kept) return "";
    const { turns } = pageOf(kept, this.#trails, threadId, {
      limit: Number.POSITIVE_INFINITY,
      order: "oldest",
    });
    const { text, isShortened } = recapOf(turns);
    if (isShortened) this.#caveats.warnNextTurn(threadId, RECAP_SHORTENED);
    return text;
  }
}
