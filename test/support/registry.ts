import { execFileSync } from "node:child_process";
import { once } from "node:events";
import { createServer } from "node:http";
import { onTestFinished } from "vitest";
import { scratch } from "./scratch.js";

/** An npm registry on a loopback address, with the one package "greeting". */
export async function registry(address) {
  const manifest = { name: "greeting", version: "1.0.0" };
  const source = scratch({ "package/package.json": JSON.stringify(manifest), "package/index.js": "// hello" });
  const tarball = execFileSync("tar", ["-cz", "package"], { cwd: source });
  const asked = [];
  const server = createServer(({ url, headers }, response) => {
    asked.push(url);
    const versions = { "1.0.0": { ...manifest, dist: { tarball: `http://${headers.host}/greeting.tgz` } } };
    response.end(
      url.endsWith(".tgz") ? tarball : JSON.stringify({ name: "greeting", "dist-tags": { latest: "1.0.0" }, versions }),
    );
  });
  await once(server.listen(0, address), "listening");
  onTestFinished(() => server.close().closeAllConnections());
  return { port: server.address().port, asked };
}
