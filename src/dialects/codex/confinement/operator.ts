// Keeps what the operator has set up for their own use of codex away from a thread, unless `inheritConfig` is set.

import { dirname, join } from "node:path";
import { AdapterError } from "../../../errors.js";
import type { Config, ConfigValue, ThreadSettings } from "../../contract/settings.js";
import type { Survey } from "./survey.js";

/** The server's features that act with the operator's account, or bring in what other conversations said. */
const PERSONAL_FEATURES = ["apps", "plugins", "tool_suggest", "memories"];

/** The config that turns the operator's set-up off. What the host's own config (`given`) names is left as it is. */
export function withoutOperator(
  { config, skills, rules }: Survey,
  given: Config,
  settings: ThreadSettings,
  home: string,
): Config {
  const prompt = (["model_instructions_file", "instructions"] as const).find(
    (name) => config[name] && !(name in given),
  );
  if (prompt && settings.baseInstructions === undefined)
    throw operatorConfig(`config.toml has \`${prompt}\``, "Set `baseInstructions`");
  // For an isolated key it is we who ask, whatever the rules say.
  if (settings.approvalPolicy === "untrusted" && !settings.isolation && rules.includes(join(home, "rules")))
    throw operatorConfig(
      `the rules in ${join(home, "rules")} let commands run without \`onApproval\``,
      "Call restart() if they are new",
    );

  const isNamed = (path: string): boolean => Object.keys(given).some((name) => `${name}.`.startsWith(`${path}.`));
  const servers = Object.keys(config.mcp_servers ?? {}).filter((name) => !isNamed(`mcp_servers.${name}`));
  const dotted = servers.find((name) => name.includes(".") && config.mcp_servers?.[name]?.enabled !== false);
  if (dotted) throw operatorConfig(`config.toml has the MCP server "${dotted}"`, "Take the dots out of its name");
  const off: [string, ConfigValue][] = [
    ...PERSONAL_FEATURES.map((name): [string, boolean] => [`features.${name}`, false]),
    ...servers.flatMap((name): [string, boolean][] =>
      name.includes(".") ? [] : [[`mcp_servers.${name}.enabled`, false]],
    ),
  ];
  // The server's own skills are among those turned off below, and this spares it a look at them in every turn.
  if (!isNamed("skills.config")) off.push(["skills.bundled.enabled", false]);
  if (config.developer_instructions) off.push(["developer_instructions", ""]);
  return { ...Object.fromEntries(off.filter(([path]) => !isNamed(path))), ...withoutSkills(skills, given) };
}

/** The config that turns these skills off. The host's own entries come later, and so win. */
export function withoutSkills(skills: Survey["skills"], given: Config): Config {
  const own = [given["skills.config"] ?? []].flat();
  return skills.length > 0
    ? { "skills.config": [...skills.map(({ path }) => ({ path, enabled: false })), ...own] }
    : {};
}

/** The paths of the skills that a thread's config turns off. */
export function disabledSkills(config: Record<string, unknown> | null | undefined): string[] {
  const entries = [config?.["skills.config"] ?? []].flat().map(Object);
  return [...new Map(entries.map(({ path, enabled }) => [path, enabled]))].flatMap(([path, enabled]) =>
    enabled ? [] : path,
  );
}

/** Refuses a thread that has read the AGENTS.md of the server's home, which could not be hidden from the server. */
export function refuseHomeInstructions(sources: readonly string[], home: string): void {
  const file = sources.find((path) => dirname(path) === home);
  if (file) throw operatorConfig(`the server reads ${file}`, "Call restart() if that file is new");
}

function operatorConfig(what: string, remedy: string): AdapterError {
  const message = `${what}, which would apply to every key and cannot be turned off here. Set \`inheritConfig: true\` to accept that, or give the server a CODEX_HOME of its own. Or: ${remedy}`;
  return new AdapterError("Unsupported", message, { code: "operatorConfig" });
}
