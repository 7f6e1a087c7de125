import * as z from "zod";
import type { Review } from "../../../conversations/events.js";
import { lastTurnOf } from "./last-turn.js";

const finding = z
  .object({
    title: z.string(),
    body: z.string(),
    priority: z.number(),
    code_location: z.object({
      absolute_file_path: z.string(),
      line_range: z.object({ start: z.number(), end: z.number() }),
    }),
  })
  .transform(({ code_location: { absolute_file_path: path, line_range: lines }, ...said }) => ({
    ...said,
    path,
    line: lines.start,
    endLine: lines.end,
  }));
const exited = z.object({ review_output: z.object({ findings: z.array(finding), overall_correctness: z.string() }) });

/** What the review that has just ended on a thread has found. The server sends only its prose. */
export function verdictOf(path: string): Review | undefined {
  for (const { payload } of lastTurnOf(path)?.reverse() ?? []) {
    const output = exited.safeParse(payload?.item ?? payload).data?.review_output;
    // A reviewer that answered in prose has no verdict, which must not pass for a good one.
    if (output) return { correct: output.overall_correctness === "patch is correct", findings: output.findings };
  }
}
