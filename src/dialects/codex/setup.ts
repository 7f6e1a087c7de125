// What we must know of how a server is set up. It is asked once per child, and only if it names its version.

import * as z from "zod";
import { AdapterError } from "../../errors.js";
import type { Config } from "../dialect.js";
import { maybe, reading, text } from "../wire.js";
import { models } from "./queries.js";
import type { Server } from "./server.js";

const strings = z.array(z.string()).catch([]);
const configShape = z.object({
  model: text,
  service_tier: text,
  tool_output_token_limit: maybe(z.number()),
  shell_environment_policy: maybe(z.object({ exclude: strings })),
  features: maybe(
    z.object({
      code_mode: maybe(z.union([z.boolean(), z.object({ direct_only_tool_namespaces: strings })])),
    }),
  ),
});
const readConfig = reading(z.object({ config: configShape }).catch({ config: {} }));

/** A server's own configuration, and its catalogue of models. */
export interface Setup {
  config: z.output<typeof configShape>;
  /** Whether the server knows a model, or else its configured one. A dated name counts as the model that it extends. */
  knows(model: string | undefined): boolean;
}

/** The server's configuration, from its files and its command line. */
export async function configOf(server: Server): Promise<Setup["config"]> {
  return (await server.request("config/read", {}, readConfig).catch(unlessRefused))?.config ?? {};
}

/** Asks a server how it is set up. One that will not say counts as knowing no model. */
export async function setupOf(server: Server): Promise<Setup> {
  const [config, catalogue = []] = await Promise.all([
    configOf(server),
    models(server, { includeHidden: true }).catch(unlessRefused),
  ]);
  return {
    config,
    knows: (model = config.model ?? undefined) =>
      catalogue.some(({ id }) => model === undefined || model.replace(/^[\w-]+\//, "").startsWith(id)),
  };
}

/** How many bytes of a tool's output reach the model. The server counts 4 bytes a token, and allows a fifth more. */
export function outputLimit(setup: Setup, model: string | undefined, own: Config | undefined): number {
  const tokens = own?.tool_output_token_limit ?? setup.config.tool_output_token_limit;
  return Math.floor(4.8 * Number(tokens ?? (setup.knows(model) ? 10_000 : 2500)));
}

function unlessRefused(error: unknown): undefined {
  if (!(error instanceof AdapterError && error.kind === "Server" && !error.retryable)) throw error;
}
