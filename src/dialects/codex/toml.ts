import type { ConfigValue } from "../contract/settings.js";

/** Spells a value as inline TOML, as `-c name=value` wants it. A string can never break out of its quotes. */
export function toToml(value: ConfigValue): string {
  if (typeof value === "string") return JSON.stringify(value.toWellFormed()).replaceAll("\x7f", "\\u007f");
  if (typeof value !== "object") return String(value);
  if (Array.isArray(value)) return `[${value.map(toToml).join(",")}]`;
  const members = Object.entries(value).map(([name, member]) => `${toToml(name)}=${toToml(member)}`);
  return `{${members.join(",")}}`;
}
