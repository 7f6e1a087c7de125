import type { Budget, Usage } from "../../conversations/usage.js";
import { layered } from "../../defined.js";
import { AdapterError } from "../../errors.js";
import type { Feature } from "../../keys/feature.js";
import type { TurnRequest } from "../../keys/turn/request.js";
import { callersOf } from "../delegation/delegation.js";

const spendings = new WeakMap<TurnRequest, Spending>();

/** Stops a turn that has used more than its budget, or than its key's, and the turns that work for it. */
export const budgets: Feature = {
  turn({ shared }, request) {
    let spending: Spending | undefined;
    const enforce = (overrun: AdapterError | undefined): void => {
      if (!overrun) return;
      if (request.running?.steerable) request.running.stop(overrun);
      // Those that a background job has asked for do not end with the turn.
      for (const { runner } of shared.keys.all())
        for (const each of runner.requests) if (callersOf(each).includes(request)) each.abort(overrun);
    };
    return {
      before() {
        const [overrun] = callersOf(request).flatMap((caller) => spendings.get(caller)?.another() ?? []);
        return overrun && Promise.reject(overrun);
      },
      sent({ settings }) {
        const own = request.options.budget;
        if (settings.budget || own) spending = new Spending(layered(settings.budget ?? {}, own));
        if (spending) spendings.set(request, spending);
      },
      event: (event) => void (event.type === "text" && spending?.note("text")),
      work(bySubAgent) {
        if (!bySubAgent) spending?.note("work");
        enforce(spending?.toolCall());
      },
      sentBack: () => enforce(spending?.goOn()),
      metered: ({ spent, uncounted, subAgent }) =>
        enforce(spent || uncounted ? spending?.modelCall(spent, subAgent !== undefined) : undefined),
    };
  },
};

/** Counts what a turn uses. Each method gives the error that must stop the turn, once it is over its budget. */
class Spending {
  readonly #budget: Budget;
  readonly #used = { modelCalls: 0, toolCalls: 0, tokens: 0 };
  /** Whether the model's latest response ends in text, and so may be the turn's last. */
  #answering = false;

  constructor(budget: Budget) {
    this.#budget = budget;
  }

  /** The turn's own model has said something, or set work going. */
  note(what: "text" | "work"): void {
    this.#answering = what === "text";
  }

  /** The model's answer was not the turn's last, so another model call follows. */
  goOn(): AdapterError | undefined {
    return this.#over("modelCalls", 1);
  }

  /** Another turn is about to begin on this one's behalf. */
  another(): AdapterError | undefined {
    return this.#over("tokens", 0) ?? this.#over("toolCalls", 0) ?? this.goOn();
  }

  toolCall(): AdapterError | undefined {
    this.#used.toolCalls++;
    return this.#over("toolCalls", 0);
  }

  /** The server reports a model call once its tools have run, just before it makes the next. */
  modelCall(spent: Usage | undefined, bySubAgent: boolean): AdapterError | undefined {
    const next = bySubAgent || this.#answering ? 0 : 1;
    if (!bySubAgent) this.#answering = false;
    this.#used.modelCalls++;
    this.#used.tokens += spent ? spent.inputTokens + spent.outputTokens : 0;
    return this.#over("tokens", 0) ?? this.#over("modelCalls", next);
  }

  #over(name: keyof Budget, next: number): AdapterError | undefined {
    const limit = this.#budget[name];
    if (limit === undefined || this.#used[name] + next <= limit) return undefined;
    const { modelCalls, tokens } = this.#used;
    const message = `the turn was stopped at its budget.${name} of ${limit}, after ${modelCalls} model calls and ${tokens} tokens in and out. Raise that, or go on in another turn`;
    return new AdapterError("LimitExceeded", message, { code: "budgetExceeded" });
  }
}
