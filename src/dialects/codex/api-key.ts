// The app-server ignores an API key in its environment, and writes one that it is handed to `auth.json`. Told at
// its start to keep credentials in memory it writes nothing, but then it does not see a stored login either.
// So a child starts as usual, and only one that turns out to have no login is started again in that way.

import { statSync } from "node:fs";
import { join } from "node:path";
import type { Config } from "../contract/settings.js";
import { readAccount } from "./queries.js";
import type { Server } from "./server.js";
import { type ServerConfig, unlessRefused } from "./setup.js";

const VARIABLES = ["CODEX_API_KEY", "OPENAI_API_KEY"];

/** Logs in with the environment's key if that is called for, or gives the config that the child needs for it. */
export async function useApiKey(
  server: Server,
  env: NodeJS.ProcessEnv,
  config: Config | undefined,
  configured: Promise<ServerConfig>,
): Promise<Config | undefined> {
  const apiKey = VARIABLES.map((name) => env[name]?.trim()).find(Boolean);
  if (!apiKey) return undefined;
  // A server that cannot say is left as it is. If it has died, the next request tells.
  const status = await server.request("account/read", {}, readAccount).catch(() => undefined);
  if (status?.account || !status?.requiresOpenaiAuth) return undefined;
  if ((await configured).forced_login_method === "chatgpt") return undefined;
  if (config?.cli_auth_credentials_store === "ephemeral") {
    // A managed policy may forbid API keys too. The key was only lying about, so the server stays logged out.
    await server.request("account/login/start", { type: "apiKey", apiKey }).catch(unlessRefused);
    return undefined;
  }
  return { cli_auth_credentials_store: "ephemeral" };
}

/** Something that changes when the stored login does. It is undefined with no login in a file, as with a keyring. */
export function loginStamp(home: string | undefined): string | undefined {
  if (home === undefined) return undefined;
  try {
    const { mtimeMs, size } = statSync(join(home, "auth.json"));
    return `${mtimeMs} ${size}`;
  } catch {
    return undefined;
  }
}
