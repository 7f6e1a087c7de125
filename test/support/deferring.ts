import { vi } from "vitest";

/** Options under which every command waits for `decide`. */
export const deferring = { sandbox: "workspace-write", approvalPolicy: "untrusted", onApproval: () => "defer" };

/** The first request that is pending, once there is one. */
export function pending(adapter) {
  return vi.waitUntil(async () => (await adapter.pendingApprovals())[0], { timeout: 30_000 });
}
