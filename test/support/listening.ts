import { once } from "node:events";
import { existsSync, rmSync } from "node:fs";
import { connect, createServer } from "node:net";
import { join } from "node:path";
import { execa } from "execa";
import { onTestFinished, vi } from "vitest";
import { locateCodex, thisMachine } from "../../src/process/locate.js";
import { scratch } from "./scratch.js";

/** Starts the real server with these flags, and kills it when the test ends. */
export function serve(codex, ...flags) {
  const program = locateCodex(thisMachine(process.env.PATH));
  const server = execa(program, ["app-server", ...flags], { env: codex.options.env, reject: false });
  const kill = () => {
    server.kill("SIGKILL");
    return server;
  };
  onTestFinished(() => kill().then(() => {}));
  return { server, kill };
}

/** A server on a Unix socket, behind a relay that can lose messages and connections. */
export async function listening(codex) {
  const path = join(scratch(), "s", "server");
  const start = async () => {
    rmSync(path, { force: true });
    const started = serve(codex, "--listen", `unix://${path}`);
    await vi.waitUntil(() => existsSync(path), { timeout: 30_000 });
    return started;
  };
  let server = await start();
  return {
    ...(await relayTo(path)),
    direct: { url: `unix://${path}` },
    kill: () => server.kill(),
    async restart() {
      await server.kill();
      server = await start();
    },
  };
}

/** A relay to a Unix socket, which can lose messages and connections. */
export async function relayTo(path) {
  const relayed = join(scratch(), "relay");
  const sockets = new Set();
  const link = { up: true, toServer: true, toHost: true };
  const relay = createServer((host) => {
    if (!link.up) return host.destroy();
    const far = connect(path);
    for (const [from, to, open] of [
      [host, far, "toServer"],
      [far, host, "toHost"],
    ]) {
      sockets.add(from);
      from.on("data", (data) => link[open] && to.write(data));
      from.on("error", () => {}).on("close", () => to.destroy());
    }
  });
  await once(relay.listen(relayed), "listening");
  const cut = () => {
    link.up = false;
    for (const socket of sockets) socket.destroy();
  };
  onTestFinished(() => void relay.close());
  const mend = () => Object.assign(link, { up: true, toServer: true, toHost: true });
  return { connect: { url: `unix://${relayed}` }, link, cut, mend };
}
