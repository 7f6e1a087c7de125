import PQueue from "p-queue";
import { AdapterError, unlessMissing } from "../../errors.js";
import type { Archive } from "../contract/client.js";
import type { ThreadSettings } from "../contract/settings.js";
import type { Thread } from "../contract/thread.js";
import { offersReader } from "../shared/host-tools.js";
import { turnsFrom } from "./history.js";
import { declares, declareTools } from "./host-tools.js";
import type { ThreadLoader } from "./loading.js";
import { readMemo, writeMemo } from "./memo.js";
import { pathOf } from "./queries.js";
import { explainThread, forked } from "./refusals.js";
import type { Server } from "./server.js";
import type { ServerFacts } from "./server-facts.js";
import {
  exportThread,
  Forks,
  hasInstructions,
  importThreads,
  isHere,
  metaOf,
  reviseThread,
} from "./thread-files/index.js";
import { noteDeletion } from "./thread-files/scrubbing.js";
import { HOST_PROVIDER } from "./thread-params.js";

/** The threads that one `codex app-server` keeps in its home. */
export class CodexArchive implements Archive {
  readonly #server: Server;
  readonly #facts: ServerFacts;
  readonly #loader: ThreadLoader;
  readonly #forks = new Forks();
  readonly #imports = new PQueue({ concurrency: 1 });

  constructor(server: Server, facts: ServerFacts, loader: ThreadLoader) {
    this.#server = server;
    this.#facts = facts;
    this.#loader = loader;
  }

  async forkThread(
    threadId: string,
    settings: ThreadSettings,
    memo: string | undefined,
    before?: string,
  ): Promise<Thread> {
    const beforeTurnId = before && (await turnsFrom(this.#server, threadId, before)).start;
    return this.#loader.load("thread/fork", threadId, settings, memo, { beforeTurnId });
  }

  async turnsFrom(threadId: string, turnId: string): Promise<string[]> {
    return (await turnsFrom(this.#server, threadId, turnId)).ids;
  }

  async refuseIfForked(ids: string[]): Promise<void> {
    if (this.#facts.home && (await this.#forks.of(this.#facts.home, ids)).length > 0) throw forked();
  }

  async unusedForks(id: string, from: number, to: number): Promise<string[]> {
    return this.#facts.home ? this.#forks.unused(this.#facts.home, id, from, to) : [];
  }

  async reviseThread(
    id: string,
    copy: string,
    settings: ThreadSettings,
    memo: string | undefined,
    changed: string[],
  ): Promise<string | undefined> {
    const home = this.#facts.home;
    if (!home || !isHere(home)) {
      const message = `this key's ${changed.join(", ")} changed, which its thread can follow only where the server's home is on this machine. Set onSettingsChange to "keep" (the old tools and instructions), or call closeConversation to start afresh`;
      throw new AdapterError("InvalidArgument", message, { code: "settingsChanged" });
    }
    const path = await pathOf(this.#server, id);
    // The server names the file of a thread that has had no turn, and has not made it.
    if (!isHere(path)) throw new AdapterError("Server", `the thread ${id} has no file`, { code: "threadMissing" });
    const layout = await this.#loader.layoutFor(settings);
    const { providerId: former = (await metaOf(path)).model_provider } = readMemo(memo);
    const providerId = changed.includes("provider") ? await this.#loader.providerFor(settings) : former;
    const opening = {
      dynamic_tools: declareTools(settings, layout),
      model_provider: providerId,
      ...((await this.#loader.lacksSubAgents(path, settings)) && {
        multi_agent_version: (await this.#facts.setup())?.subAgentsOf(
          settings.model ?? settings.config?.model?.toString(),
        ),
      }),
      // The key's own base instructions are sent with each load, so the file needs none.
      ...(changed.includes("baseInstructions") && { base_instructions: undefined }),
    };
    await reviseThread(home, path, { id: copy, opening, sameProvider: providerId === former });
    return writeMemo({ layout: layout ?? "plain", hasReader: !!layout && offersReader(settings) }, providerId);
  }

  async deleteThread(threadId: string): Promise<void> {
    if (this.#facts.home) noteDeletion(this.#facts.home);
    await this.#server.request("thread/delete", { threadId }).catch(explainThread).catch(unlessMissing);
  }

  async mismatches(threadId: string, settings: ThreadSettings): Promise<string[]> {
    const { tools, baseInstructions, developerInstructions, provider, config } = settings;
    const path = await pathOf(this.#server, threadId);
    const { dynamic_tools: declared = [], base_instructions: base, model_provider: providerId } = await metaOf(path);
    const fits = {
      tools: tools.every((tool) => declares(declared, tool)),
      baseInstructions: baseInstructions === undefined || baseInstructions === base?.text,
      developerInstructions:
        developerInstructions === undefined || (await hasInstructions(path, developerInstructions)),
      provider: providerId === (provider ? HOST_PROVIDER : (config?.model_provider ?? providerId)),
    };
    return Object.entries(fits).flatMap(([name, fit]) => (fit ? [] : name));
  }

  async exportThread(threadId: string): Promise<string> {
    return exportThread(await pathOf(this.#server, threadId), threadId);
  }

  async importThreads(texts: string[], reserved: ReadonlySet<string>): Promise<string[]> {
    const home = this.#facts.home;
    if (!home) throw new AdapterError("Unsupported", "the server does not say where its home is");
    const isTaken = async (id: string) => reserved.has(id) || !!(await pathOf(this.#server, id).catch(unlessMissing));
    // One at a time, or two copies of a thread would both find its id free.
    return this.#imports.add(() => importThreads(home, texts, isTaken));
  }
}
