// What a turn has done, or was told, that the server lists nowhere: our notes that came with a turn's start, and
// commands that the sandbox denied at once, though a part of them may have run. The server also stores a user's message
// for the model first and lists it a moment later, so a crash or an interrupt in between leaves that unlisted.

import type { Item } from "../../../conversations/events.js";
import type { HistoryItem } from "../../../conversations/history.js";
import { defined } from "../../../defined.js";
import { noteIn } from "../outgoing.js";
import { isFromUser, type RolloutLine, textsOf } from "./rollout.js";

/** The words by which the server takes a failed command for denied. */
const DENIED =
  /operation not permitted|permission denied|read-only file system|seccomp|sandbox|landlock|failed to write file/i;
/** An output that tells of a command which the server has listed, or which a hook of ours has seen. */
const ACCOUNTED_FOR = /by PreToolUse hook|"session_id":|running with session ID/;
/** An output that tells of a command which never began. */
const REFUSED = /^(unsupported|failed to parse)|rejected|approval policy/;
/** What the server tells the model of a call that was cut off, after a crash too. The command did not print it. */
const ABORTED = /^(Wall time.*\n)?aborted/;
/** A command that is spelled out in a cell, in JavaScript or in JSON within a string. */
const COMMAND = /\bcmd["']?\s*:\s*(["'`])((?:\\.|(?!\1)[^\\])*)\1/gs;

/** An item that belongs `after` the listed one with that id, or else first. */
export interface UnlistedItem {
  after: string | undefined;
  item: HistoryItem;
}

/** A call of the shell, or a cell that has one in it. */
interface ShellCall {
  id: string;
  source: string;
  after: string | undefined;
  /** The commands that were listed while it was open. */
  listed: string[];
  output?: string;
}

/** Is given a rollout's lines in order, and finds the unlisted items among them. */
export class Unlisted {
  readonly #turns = new Map<string, { notes: Map<string, string | undefined>; calls: ShellCall[] }>();
  /** By turn, the user's messages that it has not listed. */
  readonly #messages = new Map<unknown, UnlistedItem[]>();
  #turnId: string | undefined;
  #notes = new Map<string, string | undefined>();
  #calls: ShellCall[] = [];
  #last: string | undefined;
  #isOver = false;

  take({ type, payload = {} }: RolloutLine): void {
    // What comes between two turns is for the later one.
    if (this.#isOver && (payload.type === "task_started" || type === "response_item")) {
      this.#notes = new Map();
      this.#calls = [];
      this.#last = undefined;
      this.#isOver = false;
    }
    if (type === "response_item" && isFromUser(payload)) this.#takeMessage(payload);
    else if (type === "response_item") this.#takeSaid(payload);
    else if (payload.type === "item_completed") this.#takeListed(Object(payload.item));
    // A thread in the older format lists a message in this way.
    else if (payload.type === "user_message") this.#messages.get(this.#turnId)?.pop();
    else if (payload.type === "task_complete" || payload.type === "turn_aborted") this.#isOver = true;
    else if (payload.type === "task_started") {
      // A turn that a crash cut off has no end.
      if ([...this.#turns.values()].at(-1)?.calls === this.#calls) {
        this.#isOver = true;
        return void this.take({ type, payload });
      }
      this.#turnId = String(payload.turn_id);
      this.#turns.set(this.#turnId, { notes: this.#notes, calls: this.#calls });
    }
  }

  /** A turn's items. Until it `isOver`, a call that has not ended may yet be listed. */
  of(turnId: string, isOver: boolean): UnlistedItem[] {
    const { notes = [], calls = [] } = this.#turns.get(turnId) ?? {};
    return [
      ...Array.from(notes, ([text, after]) => ({ after, item: { type: "note" as const, text: noteIn(text) ?? "" } })),
      ...calls.flatMap((call) => deniedIn(call, isOver).map((item) => ({ after: call.after, item }))),
      ...((isOver && this.#messages.get(turnId)) || []),
    ];
  }

  /** The commands that may have run in the last turn. */
  commands(isOver: boolean): Item[] {
    return this.#calls.flatMap((call) => deniedIn(call, isOver));
  }

  #takeMessage({ content, internal_chat_message_metadata_passthrough: about }: Record<string, unknown>): void {
    const { turn_id: turnId, content_item_kinds: kinds } = Object(about);
    // One that was copied in from another thread belongs to no turn here.
    if (!kinds || turnId !== this.#turnId) return;
    const images = [content]
      .flat()
      .flatMap((part) => Object(part).image_url ?? [])
      .map((url: string) => ({ type: "image" as const, url }));
    const item = {
      type: "message",
      role: "user",
      text: textsOf(content).join("\n"),
      ...(images[0] && { images }),
    } as const;
    this.#messages.set(turnId, [...(this.#messages.get(turnId) ?? []), { after: this.#last, item }]);
  }

  #takeSaid({ type, name, call_id: id, input, arguments: args, output }: Record<string, unknown>): void {
    const source = String(input ?? args);
    const said = textsOf(output).join("");
    if (type === "custom_tool_call" || type === "function_call") {
      if (type === "function_call" ? name === "exec_command" : name === "exec" && source.includes("exec_command"))
        this.#calls.push({ id: String(id), source, after: this.#last, listed: [] });
    } else if (id) Object.assign(this.#calls.findLast((call) => call.id === id) ?? {}, { output: said });
    // An output that answers no call comes only from us.
    else if (type === "function_call_output" && noteIn(said) !== undefined) this.#notes.set(said, this.#last);
  }

  #takeListed({ type, id, command, output }: Record<string, unknown>): void {
    this.#last = String(id);
    if (type === "UserMessage") this.#messages.get(this.#turnId)?.pop();
    if (type === "FunctionCallOutput") this.#notes.delete(textsOf(output).join(""));
    if (type !== "CommandExecution") return;
    const line = String([command].flat().at(-1));
    for (const call of this.#calls)
      if (
        call.id === id ||
        (call.output === undefined && String(id).startsWith("exec-")) ||
        commandsIn(call.source).includes(line)
      )
        call.listed.push(line);
  }
}

/** A cell that threw or was cut off does not say how far it got, so each of its commands may have run. */
function deniedIn({ id, source, listed, output }: ShellCall, isOver: boolean): Item[] {
  const isDenied = DENIED.test(output ?? "") && /exit_code":\s*[1-9]|exited with code [1-9]/.test(output ?? "");
  const spelled = commandsIn(source);
  const isOpen = !isOver && (output === undefined || output.startsWith("Script running"));
  const neverBegan = spelled.length <= 1 && REFUSED.test(output ?? "");
  if (!isDenied && (listed.length > 0 || isOpen || neverBegan || ACCOUNTED_FOR.test(output ?? ""))) return [];
  // A cell may compute its command, and then stands for it.
  const commands = spelled.length > 0 ? spelled.filter((each) => !listed.includes(each)) : listed[0] ? [] : [source];
  const printed = ABORTED.test(output ?? "") ? undefined : output;
  return commands.map((command, index) =>
    defined({ type: "command", id: index > 0 ? `${id}-${index}` : id, status: "failed", command, output: printed }),
  );
}

function commandsIn(source: string): string[] {
  const plain = source.includes('\\"cmd\\"') ? withoutEscapes(source) : source;
  return Array.from(plain.matchAll(COMMAND), ([, , command = ""]) => withoutEscapes(command));
}

function withoutEscapes(literal: string): string {
  return literal.replace(/\\(.)/gs, (_, character) => ({ n: "\n", t: "\t" })[character as string] ?? character);
}
