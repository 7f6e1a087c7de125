// The permission profile of a key with a shell: what its commands read and write, and which hosts they reach.

import { createHash } from "node:crypto";
import { existsSync, mkdirSync } from "node:fs";
import { join } from "node:path";
import { AdapterError } from "../../../errors.js";
import { allBut, isWithin, outermost, realOr } from "../../../paths.js";
import { accessToCommit, accessToRead } from "../../../workspace/git-access.js";
import type { AllowedPaths, Config, ConfigValue, ThreadSettings } from "../../contract/settings.js";
import type { Survey } from "./survey.js";

/** The server's features that read or act outside the sandbox, or with the operator's account. */
const OUTSIDE = "apps plugins tool_suggest browser_use computer_use image_generation memories use_legacy_landlock";

/** Folders of the server's home that it makes only when it first needs them. */
const LATER_FOLDERS = ["sessions", "archived_sessions", "shell_snapshots", "codex-host"];

const WRITE_SETTINGS = ["writable_roots", "network_access", "exclude_tmpdir_env_var", "exclude_slash_tmp"] as const;

/** What a profile is made from, beside the key's settings. */
export interface ProfileInputs {
  survey: Survey;
  /** The host's own config, by path. */
  given: Config;
  inherits: boolean;
  home: string;
  /** The server's own programs, which its sandbox runs. */
  programs: string[];
  /** Other folders in the home that commands need. */
  needed: string[];
  /** Whether `onApproval` is asked before every command and patch. */
  asksFirst: boolean;
  /** Whether the server is unable to run git itself. Only then may a key write in its repository. */
  lacksGit: boolean;
}

/** A profile's name, the config that defines it and closes the ways around it, and the folders that it lets be written. */
export function profileOf(
  settings: ThreadSettings,
  site: ProfileInputs,
): { name: string; config: Config; writable: string[] } {
  const { isolation, network } = settings;
  const { writable, open, ...rest } = isolation ? isolated(isolation, settings, site) : shared(settings, site);
  if (network && open) throw clash("`network` lists hosts", "would open all others");
  const domains = network && Object.fromEntries(network.allow.map((host) => [host, "allow"]));
  const listed = domains && network.allow.length > 0;
  const reach = listed ? { enabled: true, domains } : { enabled: open };
  // Without a word from us, the host's own profile keeps its network.
  const profile = { ...rest, ...((network || site.given.default_permissions === undefined) && { network: reach }) };
  // The server then says by this name whether a thread has this very profile.
  const name = `codex_host_${createHash("sha256").update(JSON.stringify(profile)).digest("hex").slice(0, 16)}`;
  const config = {
    [`permissions.${name}`]: profile,
    // A command could not read its shell's snapshot, which is in the server's home.
    "features.shell_snapshot": false,
    ...(isolation && isolatedConfig(isolation)),
    // Without this feature the server ignores the list, and the network is open.
    ...(listed && { "features.network_proxy": true }),
  };
  return { name, config, writable };
}

type Draft = { extends?: string; filesystem: Record<string, ConfigValue>; writable: string[]; open: boolean };

function isolated(
  { home: own, readable, writable }: AllowedPaths,
  settings: ThreadSettings,
  site: ProfileInputs,
): Draft {
  const { given, home, programs } = site;
  if (given["sandbox_workspace_write.network_access"])
    throw clash("the key is isolated", "would open the network. List its hosts in `network`");
  if (given["sandbox_workspace_write.writable_roots"])
    throw clash("the key is isolated", "adds folders. List them in `isolation.writable`", "writable_roots");
  const named = [...(settings.readable ?? []), ...readable];
  const inReach = (path: string): boolean => [...named, ...writable].some((folder) => isWithin(path, folder));
  const hidden = outermost(settings.hidden?.filter(inReach) ?? []).flatMap((path) =>
    allBut(path, [...named, ...writable, ...programs]),
  );
  const cwd = realOr(settings.cwd ?? ".");
  const filesystem = {
    ...access([":minimal", ...programs, ...named], "read"),
    ...(settings.sandbox === "workspace-write" ? accessToCommit(cwd, true) : accessToRead(cwd)),
    ...settings.gitPrograms,
    ...access([own ?? [], writable].flat(), "write"),
    // Only with something denied does a command that the operator's rules allow stay in the sandbox.
    ...access([join(realOr(home), "sessions"), ...hidden], "deny"),
  };
  return { filesystem, writable, open: false };
}

function isolatedConfig({ home }: AllowedPaths): Config {
  return {
    "shell_environment_policy.inherit": "core",
    ...Object.fromEntries(
      home ? ["HOME", "TMPDIR", "TMP", "TEMP"].map((name) => [`shell_environment_policy.set.${name}`, home]) : [],
    ),
    "skills.include_instructions": false,
    "features.network_proxy": false,
    ...Object.fromEntries(OUTSIDE.split(" ").map((name) => [`features.${name}`, false])),
  };
}

function shared(settings: ThreadSettings, site: ProfileInputs): Draft {
  const { cwd = ".", sandbox } = settings;
  const { given, survey, inherits, asksFirst } = site;
  const filesystem = access(denied(settings, site), "deny");
  const own = given.default_permissions?.toString();
  if (own !== undefined) return { extends: own, filesystem, writable: [], open: false };
  // With something denied, the server keeps an accepted command in the sandbox. Read-only, it could change nothing.
  const mayWrite = survey.requirements.allowedSandboxModes?.includes("workspace-write") ?? true;
  if (sandbox !== "workspace-write" && !(asksFirst && mayWrite))
    return { extends: ":read-only", filesystem, writable: [], open: false };

  // The server reads these only for a plain sandbox, so they are put in the profile.
  const [roots = [], open, noTmpdir, noSlashTmp] = WRITE_SETTINGS.map(
    (name) =>
      given[`sandbox_workspace_write.${name}`] ??
      (inherits ? survey.config.sandbox_workspace_write?.[name] : undefined),
  );
  const more = [roots].flat().map((root) => realOr(String(root)));
  const git = site.lacksGit && sandbox === "workspace-write" ? accessToCommit(realOr(cwd), false) : {};
  const isHidden = Object.keys(git).some((path) => Object.keys(filesystem).some((each) => isWithin(path, each)));
  return {
    extends: ":workspace",
    filesystem: {
      ...(!isHidden && git),
      ...settings.gitPrograms,
      ...access(more, "write"),
      ...access([noTmpdir ? ":tmpdir" : [], noSlashTmp ? ":slash_tmp" : []].flat(), "read"),
      ...filesystem,
    },
    writable: [realOr(cwd), ...more],
    open: settings.network ? given["sandbox_workspace_write.network_access"] === true : open === true,
  };
}

/** The sandbox cannot open a path inside a denied folder, so around such a path its neighbours are denied one by one. */
function denied({ cwd = ".", hidden = [], readable = [] }: ThreadSettings, site: ProfileInputs): string[] {
  const { survey, programs, needed } = site;
  const home = realOr(site.home);
  // A login or a history that a link puts elsewhere is still part of the home.
  const linked = ["auth.json", "config.toml", ...LATER_FOLDERS].map((name) => join(home, name));
  const elsewhere = [...linked, ...[survey.config.sqlite_home ?? [], survey.config.log_dir ?? []].flat()]
    .filter(existsSync)
    .map(realOr);
  const all = outermost([home, ...elsewhere, ...hidden]);
  const kept = [...readable, ...programs, ...needed, ...(all.includes(realOr(cwd)) ? [] : [realOr(cwd)])];
  if (!existsSync(home)) return all;
  if (kept.includes(home) || !kept.some((path) => isWithin(path, home)))
    return all.flatMap((path) => allBut(path, kept));
  for (const name of LATER_FOLDERS) mkdirSync(join(home, name), { recursive: true });
  const later = [realOr(join(home, "auth.json")), join(home, "*.sqlite*")].filter((path) => !kept.includes(path));
  // A database's log comes and goes, so the pattern stands for those files.
  const now = all
    .flatMap((path) => allBut(path, kept))
    .filter((path) => !(isWithin(path, home) && path.includes(".sqlite")));
  return [...now, ...later];
}

function access(paths: string[], mode: string): Record<string, string> {
  return Object.fromEntries(paths.map((path) => [path, mode]));
}

function clash(given: string, effect: string, setting = "network_access"): AdapterError {
  const message = `${given}, and \`sandbox_workspace_write.${setting}\` in \`config\` ${effect}. Leave that out`;
  return new AdapterError("InvalidArgument", message);
}
