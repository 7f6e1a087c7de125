// A result that cannot go with a turn's input is put into the thread just before it. If the server then opens the
// turn with a compaction, that drops the result before the model has read it. So it is sent again, into the turn.

import type { Feature } from "../../keys/feature.js";
import type { InboxEntry } from "../../store/records.js";
import { ignore } from "../../waiting.js";

/** Puts results that a compaction has dropped unread back into the inbox. */
export const keepingUnreadResults: Feature = {
  turn({ inbox, records }) {
    const unread: InboxEntry[] = [];
    let isCompacting = false;
    return {
      injected: (entries) => void unread.push(...entries),
      event(event) {
        if (unread.length === 0) return;
        if (event.type === "usage" && !isCompacting) unread.length = 0;
        if (event.type !== "compaction") return;
        isCompacting = event.status === "running";
        // If a write fails, it is made later.
        for (const entry of isCompacting ? [] : unread.splice(0))
          inbox
            .report(
              () => ({ ...entry, deliver: "now" }),
              (again) => records.editEntries([again], []),
            )
            .catch(ignore);
      },
    };
  },
};
