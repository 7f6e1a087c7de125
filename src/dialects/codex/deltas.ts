// Nearly every line is a text delta, and `JSON.parse` takes longer over its ids than all the rest of its way takes.
// The deltas of one message begin alike, so that beginning is parsed once.

const START = '{"method":"item/agentMessage/delta","params":{"threadId":"';
const HEAD =
  /^\{"method":"item\/agentMessage\/delta","params":\{"threadId":"[\w-]*","turnId":"[\w-]*","itemId":"[\w-]*"/;
const TAIL = /,"delta":"((?:[ !#-[\]-\uffff]|\\["\\/bfnrt])*)"\},"emittedAtMs":([1-9]\d{0,14})\}$/y;
const LONGEST_LINE = 2048;
const MOST_HEADS = 512;
/** V8 copies a part of a string up to this long. A longer one keeps the whole in memory, and is slow to look up. */
const COPIED = 12;
/** Where a thread's id ends, if it is a UUID. */
const ID_END = START.length + 36;

type Head = Record<"text" | "threadId" | "turnId" | "itemId", string>;

/** The latest head of each thread, by the end of its id. */
const heads = new Map<string, Head>();

/** What `JSON.parse` gives for a delta in the server's usual spelling. Nothing for any other line. */
export function parseDelta(line: string): Record<string, unknown> | undefined {
  const head = line.length <= LONGEST_LINE && headOf(line);
  if (!head) return undefined;
  TAIL.lastIndex = head.text.length;
  const tail = TAIL.exec(line);
  if (!tail) return undefined;
  const spelled = tail[1] as string;
  const delta = spelled.length <= COPIED && !spelled.includes("\\") ? spelled : JSON.parse(`"${spelled}"`);
  const params = { threadId: head.threadId, turnId: head.turnId, itemId: head.itemId, delta };
  return { method: "item/agentMessage/delta", params, emittedAtMs: Number(tail[2]) };
}

function headOf(line: string): Head | undefined {
  const name = line.slice(ID_END - COPIED, ID_END);
  const known = heads.get(name);
  if (known && line.slice(0, known.text.length) === known.text) return known;
  const found = HEAD.exec(line);
  if (!found) return undefined;
  const message: { params: Omit<Head, "text"> } = JSON.parse(`${found[0]}}}`);
  // Written anew, so that it is not a part of all that was read with it.
  const head = { text: JSON.stringify(message).slice(0, -2), ...message.params };
  if (heads.size >= MOST_HEADS) heads.clear();
  heads.set(name, head);
  return head;
}
