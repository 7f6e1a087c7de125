import { defined } from "../../defined.js";
import { AdapterError, detailsOf } from "../../errors.js";
import type { Model } from "../contract/client.js";
import { unsupported } from "../dialect.js";
import { refused } from "../wire.js";
import type { Child } from "./child.js";
import type { NewSessionResponse, SessionConfigOption } from "./generated/protocol.js";

/** A session as it was opened. Some agents list their `models` as a draft of the protocol did. */
export type Opened = NewSessionResponse & {
  models?: { currentModelId: string; availableModels: { modelId: string; name?: string; description?: string }[] };
};

/** The setting that each category of a session's options stands for. */
const SETTINGS = { model: "model", thought_level: "reasoningEffort" };

type Category = keyof typeof SETTINGS;

/** A session's model and reasoning effort. */
export class Choices {
  /** What is in force, by category. */
  readonly current: Record<string, string> = {};
  readonly #child: Child;
  readonly #opened: Opened;
  readonly #dialect: string;
  #options: SessionConfigOption[] = [];

  constructor(child: Child, opened: Opened, dialect: string) {
    this.#child = child;
    this.#opened = opened;
    this.#dialect = dialect;
    if (opened.models) this.current.model = opened.models.currentModelId;
    this.#take(opened);
  }

  get models(): Model[] {
    const options = this.#option("model")?.options.flatMap((each) => ("group" in each ? each.options : each));
    const listed = options ?? this.#opened.models?.availableModels.map((each) => ({ ...each, value: each.modelId }));
    return (listed ?? []).map(({ value: id, name, description }) =>
      defined({ id, name, description: description ?? undefined, isDefault: id === this.current.model }),
    );
  }

  /** Puts the `wanted` value in force or, with none, the one that the session began with. */
  async choose(category: Category, wanted: string | undefined, initial: string | undefined): Promise<void> {
    const { sessionId, models } = this.#opened;
    const option = this.#option(category);
    const value = wanted ?? initial;
    if (value === undefined || value === this.current[category]) return;
    try {
      if (option)
        this.#take(await this.#child.ask("session/set_config_option", { sessionId, configId: option.id, value }));
      else if (category === "model" && models)
        await this.#child.ask("session/set_model", { sessionId, modelId: value });
      else
        throw unsupported(`a choice of \`${SETTINGS[category]}\` on this agent and model. Leave it out`, this.#dialect);
      this.current[category] = value;
    } catch (error) {
      // What the session began with may no longer be on offer.
      if (wanted === undefined && !this.#child.isOver) return;
      if (!refused(error, /./)) throw error;
      const message = `the agent does not take the \`${SETTINGS[category]}\` ${JSON.stringify(value)} (${error.message}). \`models()\` lists its models`;
      const { cause } = detailsOf(error);
      throw new AdapterError("Server", message, { cause, code: category === "model" ? "modelNotFound" : "badRequest" });
    }
  }

  #option(category: string): (SessionConfigOption & { type: "select" }) | undefined {
    const option = this.#options.find((each) => each.category === category);
    return option?.type === "select" ? option : undefined;
  }

  #take({ configOptions }: Pick<Opened, "configOptions">): void {
    this.#options = configOptions ?? this.#options;
    for (const category of Object.keys(SETTINGS)) {
      const option = this.#option(category);
      if (option) this.current[category] = option.currentValue;
    }
  }
}
