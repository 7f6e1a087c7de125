import PQueue from "p-queue";
import type { Adapter } from "../adapter/adapter.js";
import type { ToolCall, TurnResult } from "../conversations/events.js";
import { AdapterError, asAdapterError, detailsOf, messageOf, withDiagnostics } from "../errors.js";
import type { Turn, TurnOptions } from "../keys/turn/turn.js";
import { ASYNC_TOOL_ACKNOWLEDGEMENT } from "../tools/results.js";

/** How a Shim makes, reads and starts the host's boxes. */
export interface ShimOptions<Box> {
  codec: {
    /** The box for one of the model's tool calls. */
    toolCallBox(call: ToolCall): Box | Promise<Box>;
    /** A box as the model should read it. */
    boxText(box: Box): string;
  };
  /** Starts a box's work, and does not wait for it to end. */
  launch(box: Box): unknown;
}

/** A piece of the model's answer: text, or a box that was launched. */
export type ShimItem<Box> = { type: "text"; text: string } | { type: "box"; box: Box };

/** An `infer` that failed. Its `items` say what had been launched by then. */
export class ShimError<Box = unknown> extends AdapterError {
  override readonly name = "ShimError";
  readonly items: ShimItem<Box>[];

  constructor(error: AdapterError, items: ShimItem<Box>[]) {
    super(error.kind, error.message, detailsOf(error));
    this.items = items;
  }
}

/** One key's conversation, in which the model's tool calls become the host's boxes. Calls take effect in call order. */
export class Shim<Box> {
  readonly #adapter: Adapter;
  readonly #key: string;
  readonly #options: ShimOptions<Box>;
  readonly #order = new PQueue({ concurrency: 1 });
  /** How many `infer` calls have asked for their turn and not ended. */
  #inferring = 0;

  constructor(adapter: Adapter, key: string, options: ShimOptions<Box>) {
    const callbacks = [options?.codec?.toolCallBox, options?.codec?.boxText, options?.launch];
    if (callbacks.some((callback) => typeof callback !== "function")) {
      throw new AdapterError(
        "InvalidArgument",
        "a Shim needs the functions codec.toolCallBox, codec.boxText and launch",
      );
    }
    this.#adapter = adapter;
    this.#key = key;
    this.#options = options;
  }

  /** Keeps boxes, all or none, for the next `infer`. They leave the inbox only once the server has recorded them. */
  async recordBoxes(boxes: readonly Box[]): Promise<void> {
    let texts: string[];
    try {
      texts = boxes.map((box) => this.#options.codec.boxText(box));
    } catch (error) {
      throw asAdapterError(error, "InvalidArgument", "no box was recorded, because their text could not be had");
    }
    await this.#order.add(() => this.#adapter.inbox(this.#key).addAll(texts));
  }

  /** Sends the recorded boxes and the prompt, launches a box for each tool call, and returns the answer's items. */
  async infer(
    prompt: string,
    options?: Omit<TurnOptions, "outputSchema">,
  ): Promise<{ items: ShimItem<Box>[]; result: TurnResult }> {
    const items: ShimItem<Box>[] = [];
    try {
      const turn = await this.#start(prompt, options);
      for await (const event of turn) {
        const last = items.at(-1);
        if (event.type === "toolCall") await this.#launch(turn, event.call, items);
        else if (event.type === "text" && last?.type === "text") last.text += event.delta;
        else if (event.type === "text") items.push({ type: "text", text: event.delta });
      }
      const result = await turn.result();
      if (result.status === "interrupted") throw new AdapterError("Interrupted", "the turn was interrupted");
      return { items, result };
    } catch (error) {
      throw withDiagnostics(new ShimError(asAdapterError(error, "Protocol", "infer failed"), items), () =>
        this.#adapter.diagnostics(),
      );
    } finally {
      this.#inferring--;
    }
  }

  /** How many recorded boxes the server has not recorded yet. */
  pendingBoxCount(): Promise<number> {
    return this.#order.add(() => this.#adapter.inbox(this.#key).size());
  }

  /** Ends the conversation. Recorded boxes stay for the next one. */
  closeConversation(): Promise<void> {
    return this.#order.add(() => this.#adapter.closeConversation(this.#key));
  }

  async #start(prompt: string, options: Omit<TurnOptions, "outputSchema"> | undefined): Promise<Turn> {
    // A turn that waits for another, in line or as its repeat, must not hold up that one's launches, which may record boxes.
    const { turn } = await this.#order.add(async () => {
      const busy = this.#inferring++ > 0 || this.#adapter.activeTurn(this.#key) !== undefined;
      const waits = busy && (options?.whenBusy === "queue" || options?.idempotencyKey !== undefined);
      const turn = this.#adapter.startTurn(this.#key, prompt, options);
      if (!waits) await turn;
      return { turn };
    });
    return turn;
  }

  async #launch(turn: Turn, call: ToolCall, items: ShimItem<Box>[]): Promise<void> {
    try {
      const box = await this.#options.codec.toolCallBox(call);
      await this.#options.launch(box);
      items.push({ type: "box", box });
    } catch (cause) {
      throw new AdapterError(
        "LaunchRejected",
        `the launch of ${call.name} (call ${call.callId}) was rejected: ${messageOf(cause)}`,
        { cause },
      );
    }
    await turn.respond(call.callId, { success: true, output: ASYNC_TOOL_ACKNOWLEDGEMENT });
  }
}
