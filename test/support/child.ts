import { internals } from "../../src/adapter/adapter.js";

/** Kills an adapter's child, and resolves once the adapter has noticed. */
export async function killChild(adapter) {
  const session = await internals.partsOf(adapter).servers.own.session();
  process.kill(session.transport.pid, "SIGKILL");
  await new Promise((resolve) => session.whenClosed(resolve));
}
