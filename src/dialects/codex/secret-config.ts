// The adapter's `config` goes on the child's command line, which every user of the machine can read. So its secrets
// are left out there, and each entry that had one is sent whole with every thread.

import { bareAddress, SECRET_NAME, SECRET_TABLE } from "../../secrets.js";
import type { Config, ConfigValue } from "../contract/settings.js";

/** The config, less its secrets. */
export function withoutSecrets(config: Config = {}): Config {
  const members = Object.entries(config).flatMap(([name, value]): [string, ConfigValue][] => {
    if (SECRET_TABLE.test(name) || (typeof value === "string" && SECRET_NAME.test(name))) return [];
    if (typeof value === "string") return [[name, /(^|\.)(base_)?url$/.test(name) ? bareAddress(value) : value]];
    return [[name, typeof value === "object" && !Array.isArray(value) ? withoutSecrets(value as Config) : value]];
  });
  return Object.fromEntries(members);
}

/** The entries of the config that may hold a secret, and so must not be stored or put on a command line. */
export function secretEntries(config: Config = {}): Config {
  const open = withoutSecrets(config);
  return Object.fromEntries(
    Object.entries(config).filter(([name, value]) => JSON.stringify(open[name]) !== JSON.stringify(value)),
  );
}
