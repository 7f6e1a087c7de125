// What a server that we did not start can be trusted with. Its `site` is undefined unless `codex-host serve` runs it.

import { existsSync } from "node:fs";
import { AdapterError } from "../../../errors.js";
import type { ServerOptions } from "../../contract/settings.js";
import type { Site } from "../serve/messages.js";

/** Refuses the adapter's options that the server would not keep. */
export function checkServed(site: Site | undefined, options: ServerOptions): void {
  if (options.isolation) checkIsolates(site);
  if (!site && options.holdsActions) throw needsServe("`beforeTool` or `afterTool`");
  if (!site && options.checksStops) throw needsServe("`beforeStop`");
  if (site && options.inheritConfig && !site.inheritConfig) {
    const message =
      "`inheritConfig` needs a server that reads the AGENTS.md and rules of its home. Start `codex-host serve` with --inherit-config";
    throw new AdapterError("InvalidArgument", message, { code: "needsChild" });
  }
}

/** Refuses an isolated key. It is the host that checks and prepares such a key's folders, so it must see them. */
export function checkIsolates(site: Site | undefined): void {
  if (!site) throw needsServe("`isolation`, which is the default for a key with a `cwd` of its own,");
  if (existsSync(site.folder)) return;
  const message = `\`isolation\` needs a host that sees the server's files, and this one does not see ${site.folder}. Run both as one user on one machine, with the same temp folder, or set \`isolation: false\``;
  throw new AdapterError("Unsupported", message, { code: "noSandbox" });
}

function needsServe(what: string): AdapterError {
  const message = `${what} cannot go with \`connect\` to a plain \`codex app-server\`. Run the server with \`codex-host serve --listen URL\``;
  return new AdapterError("InvalidArgument", message, { code: "needsChild" });
}
