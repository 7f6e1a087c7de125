// What a thread would take from its server's home and from a managed policy. It is asked once, and again only after
// the operator has changed one of the files that it comes from.

import { statSync } from "node:fs";
import { join, parse } from "node:path";
import * as z from "zod";
import { maybe, reading } from "../../wire.js";
import type { Server } from "../server.js";
import { configOf, type ServerConfig, unlessRefused } from "../setup.js";

const names = maybe(z.array(z.string()));
const requirements = z.object({
  allowedSandboxModes: names,
  featureRequirements: maybe(z.record(z.string(), z.boolean())),
});
const skill = z.object({ path: z.string(), scope: z.string() });
const readRequirements = reading(z.object({ requirements: maybe(requirements) }));
const readSkills = reading(z.object({ data: z.array(z.object({ skills: z.array(skill) })) }));
const readFolder = reading(z.object({ entries: z.array(z.object({ fileName: z.string() })) }));

/** A server's surroundings. */
export interface Survey {
  config: ServerConfig;
  requirements: z.output<typeof requirements>;
  /** The skills that every thread is offered, whatever its folder. */
  skills: z.output<typeof skill>[];
  /** The folders that have rules, by which a command may run without an approval. */
  rules: string[];
}

/** Asks everything at once. `config` is the answer to `config/read`, if that has been asked for already. */
export async function survey(server: Server, home: string, config = configOf(server)): Promise<Survey> {
  const withRules = async (path: string): Promise<string[]> => {
    const listed = await server.request("fs/readDirectory", { path }, readFolder).catch(unlessRefused);
    return listed?.entries.some(({ fileName }) => fileName.endsWith(".rules")) ? [path] : [];
  };
  const [own, managed, skills, ...rules] = await Promise.all([
    config,
    server.request("configRequirements/read", undefined, readRequirements).catch(unlessRefused),
    server.request("skills/list", { cwds: [parse(home).root], forceReload: true }, readSkills).catch(unlessRefused),
    withRules(join(home, "rules")),
    withRules("/etc/codex/rules"),
  ]);
  return {
    config: own,
    requirements: managed?.requirements ?? {},
    skills: skills?.data.flatMap((each) => each.skills) ?? [],
    rules: rules.flat(),
  };
}

/** Something that changes when a survey's answers may have. */
export function surveyStamp(home: string, userHome = home): string {
  const paths = [
    ...["config.toml", "skills", "rules"].map((name) => join(home, name)),
    join(userHome, ".agents/skills"),
  ];
  return paths.map(modifiedAt).join();
}

function modifiedAt(path: string): number | undefined {
  try {
    return statSync(path, { throwIfNoEntry: false })?.mtimeMs;
  } catch {
    return undefined;
  }
}
