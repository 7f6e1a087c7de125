// What we must know of how a server is set up. It is asked once per child, and only if it names its version.

import * as z from "zod";
import { AdapterError } from "../../errors.js";
import type { Config } from "../contract/settings.js";
import { maybe, reading, text } from "../wire.js";
import { catalogueOf } from "./queries.js";
import type { Server } from "./server.js";

const strings = z.array(z.string()).catch([]);
const table = <Member extends z.ZodType>(member: Member) => maybe(z.record(z.string(), maybe(member)));
const configShape = z.object({
  model: text,
  model_provider: text,
  service_tier: text,
  tool_output_token_limit: maybe(z.number()),
  forced_login_method: text,
  developer_instructions: text,
  instructions: text,
  model_instructions_file: text,
  sqlite_home: text,
  log_dir: text,
  agents: maybe(z.object({ enabled: maybe(z.boolean()) })),
  windows: maybe(z.object({ sandbox: text })),
  skills: maybe(z.object({ config: maybe(z.array(z.custom<Config>())) })),
  mcp_servers: table(z.object({ enabled: maybe(z.boolean()), command: text, cwd: text })),
  projects: table(z.object({ trust_level: text })),
  model_providers: table(z.object({ env_key: text, env_http_headers: maybe(z.record(z.string(), z.string())) })),
  shell_environment_policy: maybe(z.object({ exclude: strings, filters: table(z.string()), set: table(z.string()) })),
  sandbox_workspace_write: table(z.union([z.boolean(), z.array(z.string())])),
  features: maybe(
    z.object({
      code_mode: maybe(z.union([z.boolean(), z.object({ direct_only_tool_namespaces: strings })])),
    }),
  ),
});
const readConfig = reading(z.object({ config: configShape }).catch({ config: {} }));

/** A server's own configuration, as far as we read it. */
export type ServerConfig = z.output<typeof configShape>;

/** A server's own configuration, and its catalogue of models. */
export interface Setup {
  config: ServerConfig;
  /** Whether the server knows a model, or else its configured one. A dated name counts as the model that it extends. */
  knows(model: string | undefined): boolean;
  /** The kinds of input that the server passes on to a model, if it says. */
  modalitiesOf(model: string | undefined): string[] | undefined;
  modelsTaking(modality: string): string[];
  /** The server's name for the kind of sub-agents that a model has, if it says. */
  subAgentsOf(model: string | undefined): string | undefined;
}

/** The server's configuration, from its files and its command line. */
export async function configOf(server: Server): Promise<ServerConfig> {
  return (await server.request("config/read", {}, readConfig).catch(unlessRefused))?.config ?? {};
}

/** Asks a server how it is set up. One that will not say counts as knowing no model. */
export async function setupOf(server: Server, asked = configOf(server)): Promise<Setup> {
  const [config, catalogue = []] = await Promise.all([
    asked,
    catalogueOf(server, { includeHidden: true }).catch(unlessRefused),
  ]);
  const known = catalogue.map((each) => ({
    id: each.model ?? each.id,
    modalities: each.inputModalities,
    isDefault: each.isDefault,
    subAgents: each.multiAgentVersion,
  }));
  const entryOf = (model = config.model ?? undefined) =>
    known
      .filter(({ id }) => model === undefined || model.replace(/^[\w-]+\//, "").startsWith(id))
      .sort((a, b) => (model === undefined ? Number(b.isDefault) - Number(a.isDefault) : b.id.length - a.id.length))[0];
  return {
    config,
    knows: (model) => entryOf(model) !== undefined,
    // A model that the server does not know gets images, and no audio.
    modalitiesOf: (model) =>
      model && known[0] ? (entryOf(model) ?? { modalities: ["text", "image"] }).modalities : undefined,
    subAgentsOf: (model) => entryOf(model)?.subAgents,
    modelsTaking: (modality) => known.flatMap(({ id, modalities }) => (modalities?.includes(modality) ? id : [])),
  };
}

/** How many bytes of a tool's output reach the model. The server counts 4 bytes a token, and allows a fifth more. */
export function outputLimit(setup: Setup, model: string | undefined, own: Config | undefined): number {
  const tokens = own?.tool_output_token_limit ?? setup.config.tool_output_token_limit;
  return Math.floor(4.8 * Number(tokens ?? (setup.knows(model) ? 10_000 : 2500)));
}

/** Rethrows anything but the server's refusal of a request. */
export function unlessRefused(error: unknown): undefined {
  if (!(error instanceof AdapterError && error.kind === "Server" && !error.retryable)) throw error;
}
