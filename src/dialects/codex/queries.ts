// What can be asked of the server without a loaded thread.

import * as z from "zod";
import { defined } from "../../defined.js";
import { AdapterError } from "../../errors.js";
import type { Account } from "../contract/accounts.js";
import type { Model } from "../contract/client.js";
import { maybe, reading, text } from "../wire.js";
import { explainThread } from "./refusals.js";
import type { Server } from "./server.js";

const readPath = reading(z.object({ thread: z.object({ path: text }) }));
const model = z.object({
  id: z.string(),
  model: text,
  displayName: text,
  description: text,
  isDefault: maybe(z.boolean()),
  multiAgentVersion: text,
  inputModalities: maybe(z.array(z.string())),
  supportedReasoningEfforts: maybe(z.array(z.object({ reasoningEffort: z.string() }))),
});
const readModels = reading(z.object({ data: z.array(model), nextCursor: text }));
/** Reads the answer to `account/read`. */
export const readAccount = reading(
  z.object({
    account: maybe(z.object({ type: z.string(), email: text, planType: text })),
    requiresOpenaiAuth: maybe(z.boolean()),
  }),
);
const allowance = maybe(
  z.object({ usedPercent: z.number(), windowDurationMins: maybe(z.number()), resetsAt: maybe(z.number()) }),
);
const readLimits = reading(z.object({ rateLimits: z.object({ primary: allowance, secondary: allowance }) }));

/** Where a thread's rollout is. */
export async function pathOf(server: Server, threadId: string): Promise<string> {
  const { thread } = await server.request("thread/read", { threadId }, readPath).catch(explainThread);
  if (thread.path) return thread.path;
  throw new AdapterError("Unsupported", "the server does not say where it keeps the thread's history");
}

const readSkills = reading(
  z.object({ data: z.array(z.object({ skills: z.array(z.object({ path: z.string(), enabled: z.boolean() })) })) }),
);

/** The server passes over a skill that it has not found by itself, so this refuses one. */
export async function checkSkills(server: Server, cwd: string, paths: string[], disabled: string[]): Promise<void> {
  const { data } = await server.request("skills/list", { cwds: [cwd], forceReload: true }, readSkills);
  const known = data.flatMap(({ skills }) => skills.flatMap(({ path, enabled }) => (enabled ? path : [])));
  const unknown = paths.find((path) => !known.includes(path) || disabled.includes(path));
  if (unknown === undefined) return;
  const message = `the server has no skill at ${JSON.stringify(unknown)}. Give the absolute path of a SKILL.md under the key's .agents/skills or, with \`inheritConfig\`, CODEX_HOME/skills`;
  throw new AdapterError("InvalidArgument", message, { code: "inputRefused" });
}

/** The server's models, from all pages. */
export async function catalogueOf(
  server: Server,
  query: { includeHidden?: true; cursor?: string } = {},
): Promise<z.output<typeof model>[]> {
  const { data, nextCursor } = await server.request("model/list", query, readModels);
  return nextCursor && nextCursor !== query.cursor
    ? [...data, ...(await catalogueOf(server, { ...query, cursor: nextCursor }))]
    : data;
}

/** The models on offer. */
export async function models(server: Server): Promise<Model[]> {
  return (await catalogueOf(server)).map((each) =>
    defined({
      id: each.model ?? each.id,
      name: each.displayName,
      description: each.description,
      isDefault: each.isDefault,
      reasoningEfforts: each.supportedReasoningEfforts?.map(({ reasoningEffort }) => reasoningEffort),
    }),
  );
}

/** The login and its rate limits. */
export async function account(server: Server): Promise<Account> {
  const { account, requiresOpenaiAuth = false } = await server.request("account/read", {}, readAccount);
  // Only a ChatGPT login has limits; for any other the request is an error.
  const { primary, secondary } =
    account?.type === "chatgpt"
      ? (await server.request("account/rateLimits/read", undefined, readLimits)).rateLimits
      : {};
  return defined({
    login: account && defined({ type: account.type, email: account.email, plan: account.planType }),
    requiresLogin: requiresOpenaiAuth,
    rateLimits: [primary, secondary]
      .filter((window) => window !== undefined)
      .map(({ usedPercent, windowDurationMins: windowMinutes, resetsAt }) =>
        defined({ usedPercent, windowMinutes, resetsAt: resetsAt ? new Date(resetsAt * 1000) : undefined }),
      ),
  });
}
