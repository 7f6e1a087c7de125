import { randomUUID } from "node:crypto";
import type { HistoryPage, HistoryQuery } from "../../conversations/history.js";
import { defined } from "../../defined.js";
import { ignore } from "../../waiting.js";
import type { Archive, Client, Deletion, Model, ServerInfo, Surroundings } from "../contract/client.js";
import type { ServerOptions, ThreadSettings } from "../contract/settings.js";
import type { ClientParts } from "../shared/client-parts.js";
import { Requests } from "../shared/requests.js";
import { archiveIn } from "./archive.js";
import { Child } from "./child.js";
import { emptyFolder } from "./confinement/index.js";
import { BASE_ARGS, environmentFor, homeOf, locateClaude } from "./launch.js";
import { lacks } from "./offer.js";
import { ClaudeThread } from "./thread.js";
import { readPage } from "./thread-files/history.js";
import { SessionFile } from "./thread-files/session-file.js";

const CAPABILITIES: ServerInfo["capabilities"] = {
  hostTools: true,
  steer: true,
  compaction: true,
  fork: true,
  rewind: true,
  history: true,
  models: true,
  followUp: false,
  review: false,
  account: false,
};

type ListedModel = { value: string; displayName?: string; description?: string; supportedEffortLevels?: string[] };

/** Claude's agent as one server, although each of its threads has a child to itself. */
export class ClaudeClient implements Client {
  readonly line: Requests;
  readonly home: string;
  readonly archive: Archive;
  readonly deletion: Deletion;
  readonly #shared: ClientParts;
  readonly #threads = new Set<ClaudeThread>();

  constructor(options: ServerOptions, surroundings: Surroundings) {
    let executable: string | undefined;
    this.line = new Requests(surroundings.receive);
    this.home = homeOf(surroundings.env);
    this.archive = archiveIn(this.home, (file, settings) => this.#open(file, settings));
    this.deletion = this.archive;
    this.#shared = {
      options,
      surroundings,
      requests: this.line,
      home: this.home,
      info: { dialect: "claude", capabilities: { ...CAPABILITIES } },
      executable: () => {
        executable ??= locateClaude(options.executable, surroundings.env);
        return executable;
      },
    };
  }

  /** No child runs until a thread is loaded, and only that one says its version. */
  async handshake(): Promise<ServerInfo> {
    if (this.#shared.options.inheritConfig) throw lacks("`inheritConfig`");
    this.#shared.executable();
    return this.#shared.info;
  }

  async startThread(settings: ThreadSettings, extra: object = {}): Promise<ClaudeThread> {
    if (Object.keys(extra).length > 0) throw lacks("raw members in a thread's request");
    return this.#load(new SessionFile(this.home, randomUUID()), settings);
  }

  async resumeThread(id: string, settings: ThreadSettings): Promise<ClaudeThread> {
    const file = new SessionFile(this.home, id);
    // Reading a file that is not there rejects with `threadMissing`.
    if (!file.exists) await file.read();
    return this.#load(file, settings);
  }

  async history(id: string, query: HistoryQuery): Promise<HistoryPage> {
    const running = [...this.#threads].find((thread) => thread.id === id)?.runningTurnId;
    return readPage(await new SessionFile(this.home, id).read(), query, running);
  }

  async models(): Promise<Model[]> {
    const { options, surroundings, executable } = this.#shared;
    const args = [...(options.args ?? []), ...BASE_ARGS, "--tools=", "--no-session-persistence"];
    const child = new Child(
      { executable: executable(), args, cwd: emptyFolder(this.home), env: environmentFor(surroundings.env) },
      surroundings,
      { message: ignore, request: ignore, died: ignore, hasWork: () => false },
    );
    const { models = [] } = await child.greet<{ models?: ListedModel[] }>({});
    await child.stop();
    return models.map(({ value: id, displayName: name, description, supportedEffortLevels: reasoningEfforts }) =>
      defined({ id, name, description, isDefault: id === "default", reasoningEfforts }),
    );
  }

  close(): void {
    for (const thread of this.#threads) void thread.unload();
  }

  #open(file: SessionFile, settings: ThreadSettings): ClaudeThread {
    const thread = new ClaudeThread(this.#shared, file, settings, () => this.#threads.delete(thread));
    this.#threads.add(thread);
    return thread;
  }

  async #load(file: SessionFile, settings: ThreadSettings): Promise<ClaudeThread> {
    const thread = this.#open(file, settings);
    await thread.load().catch(async (error) => {
      await thread.unload();
      throw error;
    });
    return thread;
  }
}
