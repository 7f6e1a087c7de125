// The server that `serve` runs. It is started as an adapter's child is, but listens on a socket that only `serve` uses.

import { existsSync, rmSync } from "node:fs";
import { lutimes } from "node:fs/promises";
import { join } from "node:path";
import { programsOf } from "../../dialects/codex/confinement/sandbox.js";
import { codex } from "../../dialects/codex/index.js";
import { whatChildLacks } from "../../dialects/codex/lacking.js";
import { HookRouter } from "../../dialects/codex/serve/router.js";
import { configOf } from "../../dialects/codex/setup.js";
import type { Restart } from "../../dialects/contract/client.js";
import type { ServerOptions } from "../../dialects/contract/settings.js";
import { AdapterError, withDiagnostics } from "../../errors.js";
import { realOr } from "../../paths.js";
import { Diagnostics } from "../../process/diagnostics.js";
import { Connection } from "../../rpc/connection.js";
import { openSocket } from "../../rpc/socket.js";
import type { Transport } from "../../rpc/transport.js";
import { VERSION } from "../../version.js";
import { ignore, within } from "../../waiting.js";
import { environmentOf, launch } from "../launch.js";
import type { ServeOptions } from "./options.js";

/** A server that takes connections. */
export interface Child {
  url: string;
  pid: number | undefined;
  router: HookRouter;
  /** Resolves once it has exited, with how. */
  gone: Promise<AdapterError>;
  stop(): Promise<void>;
}

/** What every start of the server is made with. `folder` is private, and `hidden` is kept from commands. */
export type ChildSetup = ServeOptions & { folder: string; hidden: string[]; signal: AbortSignal };

const START_MS = 60_000;
const TOUCH_MS = 3_600_000;
const STOP_MS = 1000;
const MAX_LINE_BYTES = 2 ** 26;

/** Starts the server, and resolves once it listens and has its login. */
export async function startChild(setup: ChildSetup, extra: Restart = {}): Promise<Child> {
  const { folder, executable, inheritConfig = false, signal } = setup;
  const path = join(folder, "server");
  const url = `unix://${path}`;
  const options: ServerOptions = {
    executable,
    inheritConfig,
    args: ["app-server", "--listen", url],
    config: extra.config,
    // A hook stays untrusted, and so is skipped, in the threads of a host that has no use for it.
    holdsActions: true,
    checksStops: true,
    tools: [],
    isolates: process.platform === "linux",
    attended: false,
    connected: false,
    handshakeMs: START_MS,
    warn: ignore,
  };
  const { CODEX_HOST_TOKEN: _, ...env } = { ...environmentOf(setup), ...extra.env };
  const diagnostics = new Diagnostics();
  rmSync(path, { force: true });
  const { transport, stderr, release } = launch(codex, options, env, diagnostics);
  release();
  transport.stdout.resume();
  const stop = (): Promise<void> => transport.stop(STOP_MS);
  try {
    await untilListening(path, transport, signal);
    const lacks = await checkStart(url, env, options);
    if (lacks) {
      await stop();
      return await startChild(setup, {
        config: { ...extra.config, ...lacks.config },
        env: { ...extra.env, ...lacks.env },
      });
    }
    stderr.isStarting = false;
    const router = new HookRouter({
      folder,
      inheritConfig,
      programs: await programsOf(transport.pid),
      variables: Object.keys(env),
      // The server's socket is a link to a folder that its sandbox hides by itself.
      hidden: [folder, ...setup.hidden].map(realOr),
    });
    // Many systems delete what has lain unchanged in the temp folder for some days.
    const touch = (): unknown => [folder, path].map((each) => lutimes(each, new Date(), new Date()).catch(ignore));
    const touching = setInterval(touch, TOUCH_MS).unref();
    const gone = transport.gone.then(async (error) => {
      clearInterval(touching);
      await router.close();
      return withDiagnostics(error, diagnostics.read);
    });
    return { url, pid: transport.pid, router, gone, stop };
  } catch (error) {
    await stop();
    if (!(error instanceof AdapterError)) throw error;
    throw withDiagnostics(codex.explainExit?.(stderr.tail) ?? error, diagnostics.read);
  }
}

async function untilListening(path: string, { gone }: Transport, signal: AbortSignal): Promise<void> {
  const deadline = Date.now() + START_MS;
  while (!existsSync(path)) {
    signal.throwIfAborted();
    if (await within(gone, 20)) throw await gone;
    if (Date.now() > deadline) throw new AdapterError("Timeout", `the app-server did not listen within ${START_MS} ms`);
  }
}

/** Gives the server the environment's API key if it needs one, and finds what it must be started again with. */
async function checkStart(
  url: string,
  env: NodeJS.ProcessEnv,
  { config }: ServerOptions,
): Promise<Restart | undefined> {
  const socket = await openSocket({ url }, START_MS, MAX_LINE_BYTES);
  const rpc = new Connection(
    socket,
    { envelope: {}, maxLineBytes: MAX_LINE_BYTES, requestMs: START_MS, graceMs: STOP_MS },
    { notification: ignore, request: ignore, noise: ignore, lost: ignore, broken: ignore },
  );
  const hangUp = (): void => rpc.close(new AdapterError("Unavailable", "the app-server exited while it was starting"));
  socket.link?.onDrop(hangUp);
  try {
    // The first client's name is the one that the server gives its provider.
    await rpc.request("initialize", { clientInfo: { name: "codex-host", version: VERSION } });
    await rpc.notify("initialized");
    return await whatChildLacks(rpc, env, config, configOf(rpc));
  } finally {
    hangUp();
    await socket.stop(STOP_MS);
  }
}
