import type { Restart } from "../contract/client.js";
import type { Config } from "../contract/settings.js";
import { useApiKey } from "./api-key.js";
import { providerVariables } from "./confinement/variables.js";
import type { Server } from "./server.js";
import type { ServerConfig } from "./setup.js";

/** What a child that we started must be started again with, for its login and its providers. */
export async function whatChildLacks(
  server: Server,
  env: NodeJS.ProcessEnv,
  given: Config | undefined,
  configured: Promise<ServerConfig>,
): Promise<Restart | undefined> {
  const [own, config] = await Promise.all([configured, useApiKey(server, env, given, configured)]);
  const lacking = providerVariables(own).filter((name) => !(name in env) && process.env[name] !== undefined);
  if (!config && lacking.length === 0) return undefined;
  return { config, env: Object.fromEntries(lacking.map((name) => [name, process.env[name]])) };
}
