import { AdapterError } from "../../../errors.js";
import { receiptIn } from "../outgoing.js";
import { isFromUser, linesIn, linesOf, metaOf, textsOf } from "./rollout.js";

/** A message that the model has and that no turn lists. */
interface Orphan {
  text: string;
  at: number;
  /** Whether it came after the last turn's start. */
  inLastTurn: boolean;
}

/** What a thread's file shows of our input. */
export interface Trace {
  receipts: Set<unknown>;
  /** The receipts of the late results that came after the last turn's start. */
  lastResults: Set<unknown>;
  orphans: Orphan[];
}

/** Reads what a thread has recorded of our input. */
export async function traceOf(path: string): Promise<Trace> {
  // A receipt is proof in any format. An orphan is known only by its place, which needs a format that we know.
  const isKnown = await metaOf(path).then(
    () => true,
    (error) => !(error instanceof AdapterError && error.code === "unknownThreadFormat") && Promise.reject(error),
  );
  const lastResults = new Set<unknown>();
  const receipts = new Set<unknown>();
  const orphans: Orphan[] = [];
  for await (const { type, timestamp = "", payload = {} } of isKnown ? linesOf(path) : linesIn({ path })) {
    const item: Record<string, unknown> = Object(payload.item);
    if (payload.type === "task_started") {
      for (const orphan of orphans) orphan.inLastTurn = false;
      lastResults.clear();
    } else if (type === "response_item" && isFromUser(payload)) {
      orphans.push({ text: textsOf(payload.content).join(""), at: Date.parse(timestamp), inLastTurn: true });
    } else if (item.type === "UserMessage") {
      orphans.pop();
      receipts.add(item.client_id);
    } else if (payload.type === "function_call_output") {
      const receipt = receiptIn(textsOf(payload.output)[0] ?? "");
      receipts.add(receipt);
      lastResults.add(receipt);
    }
  }
  return { receipts, lastResults, orphans: isKnown ? orphans : [] };
}
