import { randomUUID } from "node:crypto";
import { ignore } from "../../waiting.js";
import type { Client, Deletion, Model, ServerInfo, Surroundings } from "../contract/client.js";
import type { ServerOptions, ThreadSettings } from "../contract/settings.js";
import { unsupported } from "../dialect.js";
import { Requests } from "../shared/requests.js";
import { homeOf } from "./home.js";
import { locateAgent } from "./locate.js";
import type { Preset } from "./preset.js";
import type { AcpParts } from "./session.js";
import { AcpThread } from "./thread.js";
import { ThreadFolder } from "./thread-files/folder.js";

const CAPABILITIES: ServerInfo["capabilities"] = {
  hostTools: true,
  steer: true,
  history: true,
  models: true,
  followUp: false,
  compaction: false,
  fork: false,
  rewind: false,
  review: false,
  account: false,
};

/** An agent as one server, although each of its threads has a child to itself. */
export class AcpClient implements Client {
  readonly line: Requests;
  readonly home: string;
  readonly deletion: Deletion = { deleteThread: async (id) => new ThreadFolder(this.home, id).delete() };
  readonly #shared: AcpParts;
  readonly #threads = new Set<AcpThread>();

  constructor(preset: Preset, options: ServerOptions, surroundings: Surroundings) {
    this.line = new Requests(surroundings.receive);
    this.home = homeOf(surroundings.env);
    this.#shared = {
      preset,
      options,
      surroundings,
      requests: this.line,
      home: this.home,
      info: { dialect: preset.name, capabilities: { ...CAPABILITIES } },
      executable: () => locateAgent(preset, options.executable, surroundings.env),
    };
  }

  /** No child runs until a thread is loaded, and only that one says its version. */
  async handshake(): Promise<ServerInfo> {
    const { preset, options, executable, info } = this.#shared;
    // An unknown agent reads the operator's settings whatever we say.
    if (options.inheritConfig && preset.isConfined) throw unsupported("`inheritConfig`. Leave it out", preset.name);
    executable();
    return info;
  }

  async startThread(settings: ThreadSettings, extra: object = {}): Promise<AcpThread> {
    if (Object.keys(extra).length > 0) throw unsupported("raw members in a thread's request", this.#shared.preset.name);
    const folder = new ThreadFolder(this.home, randomUUID());
    try {
      folder.update({});
      return await this.#load(folder, settings);
    } catch (error) {
      await folder.delete().catch(ignore);
      throw error;
    }
  }

  async resumeThread(id: string, settings: ThreadSettings): Promise<AcpThread> {
    const folder = new ThreadFolder(this.home, id);
    folder.read();
    return this.#load(folder, settings);
  }

  /** An agent lists its models only to a session. */
  async models(): Promise<Model[]> {
    const thread = await this.startThread({ tools: [], builtinTools: false });
    await thread.unload();
    await this.deletion.deleteThread(thread.id);
    return thread.models;
  }

  close(): void {
    for (const thread of this.#threads) void thread.unload();
  }

  async #load(folder: ThreadFolder, settings: ThreadSettings): Promise<AcpThread> {
    const thread = await AcpThread.load(this.#shared, folder, settings);
    this.#threads.add(thread);
    void thread.gone.then(() => this.#threads.delete(thread));
    return thread;
  }
}
