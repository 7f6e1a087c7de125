import { z } from "zod";
import type { FileChange } from "../../conversations/requests.js";
import type { Notice, Request } from "../../conversations/signals.js";
import { AdapterError, detailsOf } from "../../errors.js";
import type { Connection, RequestId } from "../../rpc/connection.js";
import { VERSION } from "../../version.js";
import type { Client, ServerInfo, ServerOptions, Thread, ThreadSettings } from "../dialect.js";
import { defined, reading, refused, text } from "../wire.js";
import { readNotification } from "./notifications.js";
import { threadParams } from "./outgoing.js";
import { readRequest } from "./requests.js";
import { CodexThread, readThread } from "./thread.js";

/** Frequent notifications that we have no use for, and ask the server to spare us. */
export const UNUSED_NOTIFICATIONS = [
  "account/rateLimits/updated",
  "item/commandExecution/terminalInteraction",
  "item/fileChange/patchUpdated",
  "item/plan/delta",
  "item/reasoning/summaryPartAdded",
  "mcpServer/startupStatus/updated",
  "remoteControl/status/changed",
  "skills/changed",
  "thread/goal/cleared",
  "thread/readState/changed",
  "thread/settings/updated",
];

const CAPABILITIES = {
  hostTools: true,
  steer: true,
  followUp: false,
  compaction: true,
  fork: true,
  history: true,
  models: true,
  account: true,
};

const readGreeting = reading(z.object({ userAgent: text, protocolVersion: text }).catch({}));

/** One `codex app-server`, spoken to in our terms. */
export class CodexClient implements Client {
  readonly #connection: Connection;
  readonly #options: ServerOptions;
  readonly #changes = new Map<string, FileChange[]>();

  constructor(connection: Connection, options: ServerOptions) {
    this.#connection = connection;
    this.#options = options;
  }

  async handshake(): Promise<ServerInfo> {
    const { notifications = [], handshakeMs } = this.#options;
    const params = {
      clientInfo: { name: "codex-host", version: VERSION },
      capabilities: {
        experimentalApi: true,
        optOutNotificationMethods: UNUSED_NOTIFICATIONS.filter((name) => !notifications.includes(name)),
      },
    };
    const { userAgent } = await this.#connection
      .request("initialize", params, readGreeting, { ms: handshakeMs, option: "handshakeMs" })
      .catch((error) => Promise.reject(refused(error, /: Invalid Request$/) ? otherDialect(error) : error));
    if (userAgent?.startsWith("vv-agent")) throw otherDialect();
    await this.#connection.notify("initialized");
    const version = /^[^/]*\/(\d+\.\d+\.\d+\S*)/.exec(userAgent ?? "")?.[1];
    return defined({ dialect: "codex", version, userAgent, capabilities: { ...CAPABILITIES } });
  }

  notice(method: string, params: unknown, emit: (notice: Notice) => void): void {
    readNotification(method, params, { emit, warn: this.#options.warn, changes: this.#changes });
  }

  request(id: RequestId, method: string, params: unknown): Request {
    return readRequest(id, method, params, this.#changes);
  }

  async startThread(settings: ThreadSettings): Promise<Thread> {
    const params = {
      ...threadParams(settings, this.#options),
      environments: settings.builtinTools === false ? [] : undefined,
      dynamicTools: settings.tools.map((tool) => ({ type: "function", ...tool })),
    };
    return new CodexThread(
      this.#connection,
      await this.#connection.request("thread/start", params, readThread),
      settings.builtinTools,
    );
  }

  async resumeThread(threadId: string, settings: ThreadSettings, memo: string | undefined): Promise<Thread> {
    const params = { threadId, ...threadParams(settings, this.#options, memo), excludeTurns: true };
    const opened = await this.#connection.request("thread/resume", params, readThread).catch(explainResume);
    return new CodexThread(this.#connection, opened, settings.builtinTools);
  }
}

function otherDialect(cause?: unknown): AdapterError {
  return new AdapterError(
    "Unsupported",
    'the server does not speak the codex dialect. For a vv-agent server, set `dialect: "vv-agent"`',
    { cause },
  );
}

function explainResume(error: unknown): never {
  if (refused(error, /already has an active writer/)) {
    const message =
      "another process has this conversation's thread loaded (it already has an active writer). Close it there, or try again later";
    throw new AdapterError("Busy", message, { cause: error, rpcCode: error.rpcCode });
  }
  if (refused(error, /no rollout found|is empty|thread not found/)) {
    throw new AdapterError("Server", error.message, { ...detailsOf(error), code: "threadMissing" });
  }
  throw error;
}
