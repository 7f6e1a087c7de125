import type { Notice } from "../../conversations/signals.js";
import { addUsage, spentSince, type Usage } from "../../conversations/usage.js";
import { defined } from "../../defined.js";
import type { Result, Tokens } from "./messages.js";

type Report = Omit<Notice & { type: "usage" }, "threadId">;

const NOTHING: Usage = { inputTokens: 0, outputTokens: 0 };

/** Reports each model request of a turn once. */
export class Meter {
  readonly #report: (report: Report) => void;
  /** The request that has not been reported. It has no counts until its response begins. */
  #open: { tokens?: Tokens } | undefined;
  #sinceResult = NOTHING;

  constructor(report: (report: Report) => void) {
    this.#report = report;
  }

  /** The agent is about to ask the model. */
  request(): void {
    if (this.#open?.tokens) this.flush();
    this.#open = {};
  }

  /** Takes the counts at a response's start, or the final ones. */
  count(tokens: Tokens = {}): void {
    const given = Object.entries(tokens).filter(([, count]) => count !== null);
    this.#open = { tokens: { ...this.#open?.tokens, ...Object.fromEntries(given) } };
  }

  /** Reports the open request, if its response has begun. */
  flush(): void {
    if (!this.#open?.tokens) return;
    const last = toUsage(this.#open.tokens);
    this.#open = undefined;
    this.#sinceResult = addUsage(this.#sinceResult, last);
    this.#report({ type: "usage", last, contextTokens: last.inputTokens + last.outputTokens });
  }

  /** A run is over. Its result also counts the requests that were not streamed, such as a compaction's. */
  close(result: Result | undefined, wasCutShort: boolean): void {
    this.flush();
    if (this.#open && wasCutShort) this.#report({ type: "usage", uncounted: true });
    const models = Object.values(result?.model_usage_since_last_result ?? {});
    const total = models
      .map((model) =>
        toUsage({
          input_tokens: model.inputTokens,
          output_tokens: model.outputTokens,
          cache_read_input_tokens: model.cacheReadInputTokens,
          cache_creation_input_tokens: model.cacheCreationInputTokens,
        }),
      )
      .reduce(addUsage, NOTHING);
    const last = spentSince(this.#sinceResult, total);
    if (models[0]) this.#report(defined({ type: "usage", last, contextWindow: models[0].contextWindow }));
    this.#open = undefined;
    this.#sinceResult = NOTHING;
  }
}

function toUsage(tokens: Tokens): Usage {
  const [read, written] = [tokens.cache_read_input_tokens ?? undefined, tokens.cache_creation_input_tokens ?? 0];
  return defined({
    inputTokens: (tokens.input_tokens ?? 0) + (read ?? 0) + written,
    outputTokens: tokens.output_tokens ?? 0,
    cachedInputTokens: read,
    cacheWriteInputTokens: written || undefined,
  });
}
