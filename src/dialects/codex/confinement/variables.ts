// Which variables the server needs for its providers, and which of its variables a command must not see.

import { CODEX_KEYS, SECRET_NAME } from "../../../secrets.js";
import type { Config, ConfigValue, ThreadSettings } from "../../contract/settings.js";
import { NO_GIT } from "../../shared/confinement/no-git.js";
import { RETRY_LOG } from "../retry-log.js";
import type { ServerConfig } from "../setup.js";

const VENDOR_FAMILY = /^(CODEX|OPENAI)_/;
/** What even an isolated key's commands get from the child. */
const CORE = /^(PATH|SHELL|HOME|USER|LOGNAME|LANG|LC_\w+|TMPDIR|TMP|TEMP)$/;
/** A shorter key is a placeholder, which other variables may hold by chance. */
const SHORTEST_KEY = 8;

/** The variables from which the server's providers take a key or a header. */
export function providerVariables({ model_providers: providers = {} }: ServerConfig): string[] {
  return Object.values(providers).flatMap((each) =>
    [each?.env_key ?? [], Object.values(each?.env_http_headers ?? {})].flat(),
  );
}

/** The variables from which the providers in a key's own config take a key or a header. */
function ownProviderVariables(config: Config = {}): string[] {
  return leaves(config).flatMap(([path, value]) => (OWN_VARIABLE.test(path) ? String(value) : []));
}

const OWN_VARIABLE = /^model_providers\.[^.]+\.(env_key$|env_http_headers\.)/;

/** A key's own config, with the values of its providers' variables in place of their names: the child may lack them. */
export function withProviderValues(config: Config, env: NodeJS.ProcessEnv): Config {
  if (ownProviderVariables(config).length === 0) return config;
  const filled = ([path, name]: [string, ConfigValue]): [string, ConfigValue] => {
    const value = OWN_VARIABLE.test(path) && (env[String(name)] ?? process.env[String(name)]);
    if (!value) return [path, name];
    return [
      path.replace(/\.env_key$/, ".experimental_bearer_token").replace(".env_http_headers.", ".http_headers."),
      value,
    ];
  };
  return Object.fromEntries(
    Object.entries(config).flatMap(([path, value]) =>
      path.startsWith("model_providers") ? leaves({ [path]: value }).map(filled) : [[path, value]],
    ),
  );
}

/** The config that keeps the keys that we hold, and the operator's own variables, from a thread's commands. */
export function commandVariables(
  config: ServerConfig,
  given: Config,
  { provider, isolation, config: own }: ThreadSettings,
  env: NodeJS.ProcessEnv,
  inherits: boolean,
): Config {
  const key = provider?.apiKey ?? "";
  const held = [
    ...CODEX_KEYS,
    ...(env[RETRY_LOG.name] === undefined ? [RETRY_LOG.name] : []),
    ...providerVariables(config),
    ...ownProviderVariables(own),
    ...Object.keys(env).filter((name) => VENDOR_FAMILY.test(name) && (SECRET_NAME.test(name) || name.endsWith("_KEY"))),
    ...Object.keys(env).filter((name) => key.length >= SHORTEST_KEY && env[name]?.includes(key)),
  ];
  const { exclude = [], filters, set = {} } = config.shell_environment_policy ?? {};
  const excluded = [given["shell_environment_policy.exclude"] ?? exclude].flat();
  // A thread cannot take a variable out of `set`, so it gets the value that it would have had without.
  const restored = (inherits ? [] : Object.keys(set))
    .map((name) => [`shell_environment_policy.set.${name}`, name] as const)
    .filter(([path, name]) => !(path in given) && name !== NO_GIT.name)
    .map(([path, name]) => [path, (!held.includes(name) && (!isolation || CORE.test(name)) && env[name]) || ""]);
  // The two forms take each other's place, so ours go in the one that is in use.
  const table = given["shell_environment_policy.filters"] ?? filters;
  const hiding = table
    ? {
        "shell_environment_policy.filters": {
          ...Object(table),
          ...Object.fromEntries(held.map((name) => [name, "exclude"])),
        },
      }
    : { "shell_environment_policy.exclude": [...new Set([...excluded, ...held])] };
  return { ...hiding, ...Object.fromEntries(restored) };
}

function leaves(config: Config, prefix = ""): [string, ConfigValue][] {
  return Object.entries(config).flatMap(([name, value]): [string, ConfigValue][] =>
    typeof value === "object" && !Array.isArray(value)
      ? leaves(value as Config, `${prefix}${name}.`)
      : [[prefix + name, value]],
  );
}
