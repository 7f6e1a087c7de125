// A fake app-server that does next to no work, so that the client's own cost shows. A turn's input says what to play.
import { once } from "node:events";
import { createInterface } from "node:readline";

const line = (message) => `${JSON.stringify(message)}\n`;
const write = (bytes) => process.stdout.write(bytes) || once(process.stdout, "drain");
// As long as the real server's ids.
const name = (number) => `01a2ac00-4fb6-7832-9b32-${String(number).padStart(12, "0")}`;
const delta = (turn, text) =>
  line({
    method: "item/agentMessage/delta",
    params: { ...turn, itemId: "msg_1_0", delta: text },
    emittedAtMs: Date.now(),
  });
const end = ({ threadId, turnId }) =>
  line({ method: "turn/completed", params: { threadId, turn: { id: turnId, status: "completed" } } });

let count = 0;
let waiting = [];
let onAnswer;
let big;

const PLAYS = {
  plain: (turn) => write(delta(turn, "word ") + end(turn)),
  /** Waits for `keys` turns, and then interleaves their deltas. */
  async deltas(turn, keys, each) {
    if (waiting.push(turn) < keys) return;
    const turns = waiting;
    waiting = [];
    const block = Buffer.from(
      turns
        .map((other) => delta(other, "word "))
        .join("")
        .repeat(10),
    );
    for (let sent = 0; sent < each; sent += 10) await write(block);
    write(turns.map(end).join(""));
  },
  async tools(turn, calls) {
    for (let n = 0; n < calls; n++) {
      await new Promise((resolve) => {
        onAnswer = resolve;
        write(
          line({
            id: count++,
            method: "item/tool/call",
            params: { ...turn, callId: `call_${n}`, tool: "next", arguments: { n } },
          }),
        );
      });
    }
    PLAYS.plain(turn);
  },
  big(turn, bytes) {
    big ??= Buffer.alloc(bytes, "lorem ipsum ");
    const [head, tail] = delta(turn, "|").split("|");
    for (const piece of [head, big, tail + end(turn)]) process.stdout.write(piece);
  },
};

createInterface({ input: process.stdin }).on("line", (text) => {
  const { id, method, params } = JSON.parse(text);
  if (method === undefined) return onAnswer();
  if (id === undefined) return;
  const own = name(count++);
  process.stdout.write(line({ id, result: { thread: { id: params.threadId ?? own }, turn: { id: own } } }));
  if (method !== "turn/start") return;
  const [play, ...numbers] = params.input.at(-1).text.split("\n").at(-1).split(" ");
  void PLAYS[play]({ threadId: params.threadId, turnId: own }, ...numbers.map(Number));
});
