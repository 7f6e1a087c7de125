// What we store of a thread, as its memo: marks for how its tools were declared, and then its provider's id.

import type { Layout } from "./host-tools.js";

const NAMESPACED = "namespaced:";
const WITH_READER = "reader:";

/** How a thread's tools were declared. */
export interface Declaration {
  layout: Layout;
  /** Whether our `read_result` is among them. */
  hasReader: boolean;
}

/** The memo of a thread. */
export function writeMemo({ layout, hasReader }: Declaration, providerId: string | undefined): string | undefined {
  const marks = (layout === "namespace" ? NAMESPACED : "") + (hasReader ? WITH_READER : "");
  return marks ? marks + (providerId ?? "") : providerId;
}

/** What a thread's memo says. Without one, nothing is known. */
export function readMemo(memo: string | undefined): { providerId?: string; declaration?: Declaration } {
  if (memo === undefined) return {};
  const [, namespaced, reader, providerId] =
    new RegExp(`^(${NAMESPACED})?(${WITH_READER})?(.*)$`, "s").exec(memo) ?? [];
  return {
    providerId: providerId || undefined,
    declaration: { layout: namespaced ? "namespace" : "plain", hasReader: reader !== undefined },
  };
}
