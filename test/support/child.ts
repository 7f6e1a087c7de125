import { coreOf } from "../../src/adapter/adapter.js";

/** Kills an adapter's child, and resolves once the adapter has noticed. */
export async function killChild(adapter) {
  const link = await coreOf(adapter).supervisor.link();
  process.kill(link.child.pid, "SIGKILL");
  await new Promise((resolve) => link.whenSevered(resolve));
}
