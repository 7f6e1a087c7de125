// What a thread of the real server reaches, and what it takes from its surroundings.

import { existsSync } from "node:fs";
import { join, parse } from "node:path";
import { AdapterError } from "../../../errors.js";
import { isWithin, realOr } from "../../../paths.js";
import { CREDENTIAL_FILES } from "../../../secrets.js";
import type { Surroundings } from "../../contract/client.js";
import type { Config, ServerOptions, ThreadSettings } from "../../contract/settings.js";
import type { Site } from "../serve/messages.js";
import type { Server } from "../server.js";
import type { ServerConfig } from "../setup.js";
import { byPath, type Confined, type ThreadParams } from "../thread-params.js";
import { distrust, isTrusted, serversIn } from "./folder.js";
import { checkFeatures, checkInForce, type InForce } from "./in-force.js";
import { refuseHomeInstructions, withoutOperator, withoutSkills } from "./operator.js";
import { profileOf } from "./profile.js";
import { checkSandbox, checkWritable, noSandbox, programsOf } from "./sandbox.js";
import { type Survey, survey, surveyStamp } from "./survey.js";
import { commandVariables } from "./variables.js";

/** The server's process. One that `codex-host serve` runs has a `site` in place of a `pid`. */
type Child = Pick<Surroundings, "pid" | "env"> & { site: Site | undefined };

/** Confines the threads of one server. */
export class Confinement {
  readonly #server: Server;
  readonly #options: ServerOptions;
  readonly #child: Child;
  readonly #home: string;
  #survey: { stamp: string; answers: Promise<Survey> } | undefined;
  #sandbox: Promise<[programs: string[], credentials: string[]]> | undefined;

  constructor(server: Server, options: ServerOptions, child: Child, home: string) {
    this.#server = server;
    this.#options = options;
    const named = Object.fromEntries(child.site?.variables.map((name) => [name, ""]) ?? []);
    this.#child = { ...child, env: { ...named, ...child.env } };
    this.#home = home;
  }

  /** How the server is set up now. The first call may pass the config that it has asked for itself. */
  survey(config?: Promise<ServerConfig>): Promise<Survey> {
    const stamp = surveyStamp(this.#home, this.#child.env.HOME);
    if (this.#survey?.stamp === stamp) return this.#survey.answers;
    const answers = survey(this.#server, this.#home, config);
    this.#survey = { stamp, answers };
    answers.catch(() => {
      this.#survey = undefined;
    });
    return answers;
  }

  /** What a thread with these settings is loaded with. It rejects where they cannot be kept. */
  async of(settings: ThreadSettings): Promise<Confined> {
    const { inheritConfig: inherits = false, attended } = this.#options;
    const { isolation, builtinTools, sandbox, approvalPolicy } = settings;
    const given = { ...byPath(this.#options.config), ...byPath(settings.config) };
    const hasShell = builtinTools !== false;
    const isOpen = sandbox === "danger-full-access" || given.default_permissions === ":danger-full-access";
    const isSandboxed = isolation !== undefined || (hasShell && !isOpen);
    const [found, [programs = [], credentials = []]] = await Promise.all([
      this.survey(),
      isSandboxed ? this.#checkSandbox() : [],
    ]);
    // Only the real folder exists inside an isolated key's sandbox.
    const cwd = isolation ? realOr(settings.cwd ?? ".") : (settings.cwd ?? ".");
    const trusted = inherits && !isolation && isTrusted(cwd, found.config);
    const home = realOr(this.#home);
    const skillsInHome = found.skills.filter(({ path }) => isWithin(realOr(path), home));
    const readsSkills = inherits && skillsInHome.some(({ scope }) => scope !== "system");
    const config: Config = {
      ...(!inherits && withoutOperator(found, given, settings, this.#home)),
      ...(inherits &&
        isSandboxed &&
        !readsSkills &&
        withoutSkills(skillsInHome, { "skills.config": found.config.skills?.config ?? [], ...given })),
      ...(hasShell && commandVariables(found.config, given, settings, this.#child.env, inherits)),
      ...(!trusted && distrust(cwd)),
      // In an isolated key's folder, a command such as `npx` would run what the agent has put there.
      ...(hasShell && !trusted && !isolation && serversIn(cwd, found.config, given)),
    };
    const confined = {
      config,
      reviewer: given.approvals_reviewer === undefined ? ("user" as const) : undefined,
      move: hasShell && !trusted ? { from: parse(cwd).root, to: cwd } : undefined,
    };
    if (!isSandboxed) return confined;

    if (process.platform === "win32" && !this.#options.connected && found.config.windows?.sandbox !== "elevated")
      throw noSandbox(
        "on Windows only the elevated one can hide files",
        'Set `windows.sandbox = "elevated"` in config.toml',
      );
    // The standalone installer puts the binary in `packages`.
    const needed = ["packages", ...(readsSkills ? ["skills", "plugins"] : [])]
      .map((name) => join(home, name))
      .filter(existsSync);
    const asksFirst = attended && approvalPolicy === "untrusted" && found.rules.length === 0 && !trusted;
    const lacksGit = this.#options.isolates && (!this.#options.connected || this.#child.site !== undefined);
    const profile = profileOf(
      { ...settings, hidden: [...(settings.hidden ?? []), ...credentials, ...(this.#child.site?.hidden ?? [])] },
      { survey: found, given, inherits, home, programs, needed, asksFirst, lacksGit },
    );
    checkWritable(profile.writable);
    return { ...confined, profile: profile.name, config: { ...config, ...profile.config } };
  }

  /** Rejects if the server has loaded a thread otherwise than was asked. */
  async check(got: InForce, asked: ThreadParams, settings: ThreadSettings): Promise<void> {
    checkFeatures((asked.config ?? {}) as Config, await this.survey());
    checkInForce(got, asked, settings, this.#options.attended);
    if (!this.#options.inheritConfig) refuseHomeInstructions(got.instructionSources ?? [], this.#home);
  }

  #checkSandbox(): Promise<[programs: string[], credentials: string[]]> {
    // A server that we did not start has a user of its own, perhaps on another machine.
    const names = this.#options.connected ? CREDENTIAL_FILES : [];
    this.#sandbox ??= Promise.all([
      this.#child.site?.programs ?? programsOf(this.#child.pid),
      process.platform === "win32" ? [] : checkSandbox(this.#server, names),
    ]).catch((error) => {
      this.#sandbox = undefined;
      throw error instanceof AdapterError ? error : noSandbox(String(error), "Mount /proc");
    });
    return this.#sandbox;
  }
}
