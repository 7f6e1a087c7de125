// A key's folder is never trusted: its `.codex` could start programs outside the sandbox. But the server drops an
// untrusted folder's AGENTS.md too, and marks a writable one that it knows nothing of as trusted in config.toml.
// So a thread is loaded in the root folder, whose config it takes, and is then moved to the key's.

import { existsSync } from "node:fs";
import { dirname, join, parse, resolve } from "node:path";
import { realOr } from "../../../paths.js";
import type { Config } from "../../contract/settings.js";
import type { ServerConfig } from "../setup.js";

/** The config that distrusts a folder and those above it, but for the root folder. */
export function distrust(cwd: string): Config {
  const untrusted = [cwd, realOr(cwd)].flatMap(upFrom).map((path) => [path, { trust_level: "untrusted" }]);
  return { projects: { ...Object.fromEntries(untrusted), [parse(cwd).root]: { trust_level: "trusted" } } };
}

/** The config that starts MCP servers in the key's folder. They would start in the one that the thread was loaded in. */
export function serversIn(cwd: string, { mcp_servers: configured = {} }: ServerConfig, given: Config): Config {
  const own = Object.keys(given).flatMap((path) => /^mcp_servers\.([^.]+)/.exec(path)?.[1] ?? []);
  const names = new Set([...Object.keys(configured).filter((name) => !name.includes(".")), ...own]);
  const placed = [...names].flatMap((name) => {
    const path = `mcp_servers.${name}`;
    const table = given[path];
    const member = (field: "command" | "cwd"): unknown =>
      given[`${path}.${field}`] ?? Object(table)[field] ?? configured[name]?.[field];
    if (!member("command")) return [];
    const folder = resolve(cwd, String(member("cwd") ?? "."));
    // The server applies a thread's config in no order, so a whole table could wipe out a single member.
    return [table ? [path, { ...Object(table), cwd: folder }] : [`${path}.cwd`, folder]];
  });
  return Object.fromEntries(placed);
}

/** Whether the operator has trusted this folder, or the repository that it is in. */
export function isTrusted(cwd: string, { projects = {} }: ServerConfig): boolean {
  const repository = upFrom(realOr(cwd)).find((folder) => existsSync(join(folder, ".git")));
  const levels = [realOr(cwd), cwd, repository ?? cwd].map((path) => projects[path]?.trust_level);
  return levels.find(Boolean) === "trusted";
}

/** A folder and all above it, the nearest first. */
function upFrom(folder: string): string[] {
  return dirname(folder) === folder ? [folder] : [folder, ...upFrom(dirname(folder))];
}
