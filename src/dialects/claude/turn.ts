// The agent has no turns. It queues messages, starts a run for those that wait, and takes more into that run between
// two model requests. A turn of ours lasts until no run is under way and none of its messages waits.

import { randomUUID } from "node:crypto";
import type { Progress } from "../../conversations/events.js";
import type { Ending, Notice, Unaddressed } from "../../conversations/signals.js";
import { AdapterError, asAdapterError } from "../../errors.js";
import { codeOf, errorOf } from "./faults.js";
import { type Block, blocksOf, type Message, type Result, type StreamEvent, textOf } from "./messages.js";
import { Meter } from "./meter.js";
import { ANSWER_TOOL } from "./offer.js";
import type { Entry } from "./thread-files/session-file.js";

/** Whom a turn tells what it reads. */
export interface TurnListener {
  notice(notice: Notice): void;
  /** The model has called a tool, which has not run yet. */
  called(entry: Entry): void;
  /** The model has been given a call's result. */
  answered(id: string, end: { output: string; success: boolean }): void;
  /** Set if the host checks the agent's work. It may send the agent back to work, by a message that it has the turn `expect`. */
  check?(signal: AbortSignal): Promise<void>;
  /** `lacksInput` if the child may have dropped a message that the thread has accepted. */
  ended(ending: Ending, lacksInput: boolean): void;
}

/** Reads one turn's messages as notices. */
export class ClaudeTurn {
  readonly id = randomUUID();
  readonly #threadId: string;
  readonly #listener: TurnListener;
  readonly #meter = new Meter((report) => this.#tell(report));
  /** The receipts of each message that waits in the agent's queue. */
  readonly #queued = new Map<string, string[]>();
  /** The calls that have no result yet. */
  readonly #calls = new Map<string | undefined, Block>();
  #run: "none" | "started" | "asked" = "none";
  #response: { id: string | undefined; itemId: string; isOver: boolean } | undefined;
  /** Set while the host checks the work of the last run. */
  #checking: AbortController | undefined;
  /** A turn is `queued` until the agent takes its first message, and only then can it be stopped. */
  #phase: "queued" | "running" | "stopping" = "queued";
  #lacksInput = false;
  #faultName: string | undefined;
  #compactionFault: AdapterError | undefined;
  #answer: string | undefined;
  #ending: Ending = { status: "interrupted" };

  constructor(threadId: string, listener: TurnListener) {
    this.#threadId = threadId;
    this.#listener = listener;
  }

  get isStopping(): boolean {
    return this.#phase === "stopping";
  }

  /** A message is being sent. */
  expect(uuid: string, receipts: string[]): void {
    this.#queued.set(uuid, receipts);
    this.#abandonCheck();
  }

  /** An interrupt is to be sent. False if the agent has not begun the turn. */
  stop(): boolean {
    if (this.#phase === "running") this.#phase = "stopping";
    this.#checking?.abort();
    return this.isStopping;
  }

  /** The interrupt has dropped these messages. A run that had only just taken one of them gives no result. */
  dropped(uuids: string[]): void {
    if (uuids.length === 0 || this.#run !== "started") return;
    this.#run = "none";
    this.#lacksInput = true;
    this.#endIfIdle();
  }

  /** The child is gone. */
  cutOff(error: AdapterError): void {
    this.#abandonCheck();
    this.#meter.close(undefined, true);
    this.#listener.ended({ status: "failed", error }, true);
  }

  emit(event: Progress): void {
    this.#tell({ type: "progress", event });
  }

  take(message: Message): void {
    switch (message.type) {
      case "stream_event":
        return void this.#stream(message.event);
      case "assistant":
        if (message.error) this.#faultName = message.error;
        else if (message.message.model !== "<synthetic>") this.#hear(message);
        return;
      case "user":
        for (const block of blocksOf(message.message.content)) if (block.tool_use_id) this.#closeCall(block);
        return;
      case "command_lifecycle":
        return void this.#dequeue(message.command_uuid, message.state);
      case "system":
        return void this.#system(message);
      case "result":
        return void this.#result(message);
    }
  }

  #dequeue(uuid: string, state: string): void {
    const receipts = this.#queued.get(uuid);
    if (!receipts || state === "queued") return;
    this.#queued.delete(uuid);
    if (state !== "started") {
      this.#lacksInput = true;
      return void this.#endIfIdle();
    }
    if (this.#run === "none") this.#run = "started";
    if (this.#phase === "queued") this.#phase = "running";
    for (const receipt of receipts) this.#tell({ type: "recorded", receipt });
  }

  #stream({ type, index, message, content_block, delta, usage }: StreamEvent): void {
    const response = this.#response;
    if (type === "message_start") {
      this.#meter.flush();
      this.#meter.count(message?.usage);
      this.#response = { id: message?.id, itemId: "", isOver: false };
    } else if (!response) return;
    else if (delta?.text) {
      const { itemId } = response;
      this.#listener.notice({ type: "text", threadId: this.#threadId, turnId: this.id, itemId, delta: delta.text });
    } else if (delta?.thinking) this.emit({ type: "reasoning", delta: delta.thinking });
    else if (content_block?.type === "text") {
      response.itemId = `${response.id}:${index}`;
      this.#tell({ type: "opening", itemId: response.itemId, phase: undefined });
    } else if (type === "message_delta") this.#meter.count(usage);
    else if (type === "message_stop") {
      response.isOver = true;
      this.#reportIfDone();
    }
  }

  #hear({ uuid, message }: Message & { type: "assistant" }): void {
    const blocks = blocksOf(message.content);
    if (blocks.some(({ type }) => type === "tool_use")) this.#listener.called({ type: "assistant", uuid, message });
    const itemId = message.id === this.#response?.id ? this.#response?.itemId : `${message.id}:0`;
    for (const block of blocks) {
      if (block.type === "tool_use") this.#calls.set(block.id, block);
      else if (block.type === "text") this.#tell({ type: "message", itemId, text: block.text ?? "", phase: "unknown" });
    }
  }

  #closeCall({ tool_use_id: id = "", content, is_error }: Block): void {
    const call = this.#calls.get(id);
    this.#calls.delete(id);
    this.#listener.answered(id, { output: textOf(content), success: !is_error });
    if (call?.name === ANSWER_TOOL && !is_error) {
      this.#answer = JSON.stringify(call.input);
      this.#tell({ type: "message", itemId: id, text: this.#answer, phase: "final" });
    }
    this.#reportIfDone();
  }

  /** A budget counts on a model request being reported once its tools have run, before the next is made. */
  #reportIfDone(): void {
    if (this.#response?.isOver && this.#calls.size === 0) this.#meter.flush();
  }

  #system(message: Message & { type: "system" }): void {
    if (message.subtype === "api_retry") {
      const code = codeOf(message.error, message.error_status);
      this.emit({ type: "retry", message: `the model request failed (${message.error_status ?? code})`, code });
    } else if (message.subtype === "compact_boundary") {
      this.#tell({ type: "usage", contextTokens: message.compact_metadata.post_tokens });
      this.emit({ type: "compaction", status: "completed" });
    } else if (message.subtype !== "status") return;
    else if (message.status === "requesting") {
      this.#run = "asked";
      this.#compactionFault = undefined;
      this.#meter.request();
    } else if (message.status === "compacting") {
      this.#run = "asked";
      this.emit({ type: "compaction", status: "running" });
    } else if (message.compact_result === "failed")
      this.#compactionFault = new AdapterError("Server", `the compaction failed: ${message.compact_error}`);
  }

  #result(result: Result): void {
    const wasAborted = result.terminal_reason?.startsWith("aborted") === true;
    const error = result.is_error ? errorOf(result, this.#faultName) : this.#compactionFault;
    this.#lacksInput ||= wasAborted && this.#run === "started";
    this.#run = "none";
    this.#faultName = undefined;
    this.#calls.clear();
    // The meter may stop the turn, at its budget.
    this.#meter.close(result, wasAborted);
    if (wasAborted || (error && this.isStopping)) this.#ending = { status: "interrupted" };
    else this.#ending = error ? { status: "failed", error } : { status: "completed", text: this.#answer };
    this.#answer = undefined;
    if (error && this.#queued.size > 0) this.emit({ type: "retry", message: error.message, code: error.code });
    const mayEnd = this.#ending.status === "completed" && this.#queued.size === 0 && !this.isStopping;
    if (mayEnd && this.#listener.check) void this.#check(this.#listener.check);
    else this.#endIfIdle();
  }

  /** The agent's own Stop hook is of no use for this, as it does not run after an answer that has a schema. */
  async #check(check: (signal: AbortSignal) => Promise<void>): Promise<void> {
    const checking = new AbortController();
    this.#checking = checking;
    await check(checking.signal).catch((cause) => {
      this.#ending = { status: "failed", error: asAdapterError(cause, "Protocol", "the turn could not go on") };
    });
    if (this.#checking !== checking) return;
    this.#checking = undefined;
    if (this.isStopping) this.#ending = { status: "interrupted" };
    this.#endIfIdle();
  }

  #abandonCheck(): void {
    this.#checking?.abort();
    this.#checking = undefined;
  }

  #endIfIdle(): void {
    if (this.#run !== "none" || this.#queued.size > 0) return;
    const isCutShort = this.#lacksInput && this.#ending.status === "completed";
    this.#listener.ended(isCutShort ? { status: "interrupted" } : this.#ending, this.#lacksInput);
  }

  #tell(notice: Unaddressed): void {
    this.#listener.notice({ ...notice, threadId: this.#threadId, turnId: this.id } as Notice);
  }
}
