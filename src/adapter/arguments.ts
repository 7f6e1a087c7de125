// Everything a host passes in is checked here, once, at the edge.

import * as z from "zod";
import { check, duration, isDeeperThan } from "../checking.js";
import { type Input, overLine, type Parts } from "../conversations/input.js";
import { layered } from "../defined.js";
import { needsChild } from "../dialects/dialect.js";
import { DIALECTS } from "../dialects/index.js";
import { AdapterError } from "../errors.js";
import type { ReviewOptions, TurnOptions } from "../keys/turn/turn.js";
import { checkAddress } from "../rpc/socket.js";
import type { ServerSetting } from "../servers/setting.js";
import { LIMITS, type Limits, TIMEOUTS, type Timeouts } from "../settings/limits.js";
import type { ConversationSettings } from "../settings/settings.js";
import type { AdapterOptions } from "./options.js";

/** The adapter's options with their defaults filled in. */
export interface Options extends Omit<AdapterOptions, "limits" | "timeouts" | "compaction"> {
  limits: Limits;
  timeouts: Timeouts;
  compaction?: { contextWindow?: number; threshold: number };
}

const MAX_CONFIG_DEPTH = 64;
const NOT_A_HOST = 'expected a name or address with no scheme, port or path, such as "example.com" or "*.example.com"';
/** The options that go on a child's command line or in its environment, and so cannot go with `connect`. */
const CHILD_ONLY = ["executable", "args", "env", "inheritEnv"] as const;

const name = z.string().min(1);
const argument = z.string().refine((value) => !value.includes("\0"), "must not contain a NUL character");
const callback = z.custom((value) => typeof value === "function", "expected a function");
const object = z.custom((value) => Object(value) === value && !Array.isArray(value), "expected an object");
const count = z.custom(
  (value) => value === Number.POSITIVE_INFINITY || (Number.isInteger(value) && Number(value) > 0),
  "expected a whole number above 0",
);
const each = (names: object, schema: z.ZodType): z.ZodType =>
  z.strictObject(Object.fromEntries(Object.keys(names).map((member) => [member, schema.optional()])));

const tool = z
  .object({
    name: z.string().regex(/^[a-zA-Z0-9_-]{1,128}$/, "a tool name is 1 to 128 letters, digits, _ or -"),
    description: z.string(),
    inputSchema: object,
    execute: callback.optional(),
    background: z.boolean().optional(),
    wake: z.boolean().optional(),
    needsApproval: z.boolean().optional(),
    directOnly: z.boolean().optional(),
    cellName: name.optional(),
    timeoutMs: duration.optional(),
    concurrency: count.optional(),
  })
  .refine(({ background, execute }) => !background || execute, "a background tool needs `execute`")
  .refine(({ wake, background }) => !wake || background, "`wake` needs `background: true`");

const host = z.union([z.string().regex(/^(\*{1,2}\.)?[\w-]+(\.[\w-]+)*$/, NOT_A_HOST), z.ipv6(NOT_A_HOST)], NOT_A_HOST);
const folders = z.array(argument.min(1)).optional();
const budget = z
  .strictObject({ modelCalls: count, toolCalls: z.union([z.literal(0), count]), tokens: count })
  .partial();

const serverMembers = {
  executable: argument.min(1),
  args: z.array(argument),
  env: z.custom(
    (env) =>
      Object(env) === env &&
      Object.values(env as object).every((value) => argument.optional().safeParse(value).success),
    "expected an object of strings",
  ),
  connect: z.strictObject({
    url: name,
    token: z
      .string()
      .regex(/^[!-~]+$/, "expected one word of ASCII, with no newline")
      .optional(),
    insecure: z.boolean().optional(),
  }),
  dialect: z.enum(Object.keys(DIALECTS)),
};
const server = z.strictObject(serverMembers).partial().extend({ id: name });

const settings = z
  .strictObject({
    model: name,
    reasoningEffort: name,
    serviceTier: name,
    checkpoints: z.boolean(),
    provider: z.strictObject({ baseUrl: z.url({ protocol: /^https?$/ }), apiKey: z.string().optional() }),
    cwd: argument.min(1),
    baseInstructions: z.string(),
    developerInstructions: z.string(),
    tools: z.array(tool),
    toolMode: z.enum(["direct", "code"], 'invalid tool mode; use "direct" or "code"'),
    builtinTools: z.boolean(),
    sandbox: z.enum(["read-only", "workspace-write", "danger-full-access"]),
    approvalPolicy: z.enum(["untrusted", "on-request", "never"]),
    config: z.record(
      z.string().regex(/^[^-=\s\0][^=\n\0]*$/),
      z.custom(isConfigValue, "expected a string, a finite number, a boolean, or an array or object of those"),
    ),
    isolation: z.union(
      [z.boolean(), z.strictObject({ readable: folders, writable: folders })],
      "expected a boolean, or { readable, writable } with lists of folders",
    ),
    readable: z.array(argument.min(1)),
    network: z.strictObject({ allow: z.array(host) }),
    budget,
    onSettingsChange: z.enum(["error", "keep", "migrate"]),
    agentKey: name,
    metadata: z.record(z.string(), z.json()),
  })
  .partial();

const keySettings = settings.extend({ server: server.optional() });

const options = settings
  .extend({
    ...serverMembers,
    inheritEnv: z.boolean(),
    inheritConfig: z.boolean(),
    conversation: callback,
    onApproval: callback,
    onUserInput: callback,
    beforeTool: callback,
    afterTool: callback,
    beforeStop: callback,
    lazy: z.boolean(),
    onTurn: callback,
    onUsage: callback,
    onTokenRefresh: callback,
    store: z.object({ open: callback }),
    compaction: z.strictObject({ contextWindow: z.int().positive(), threshold: z.number().gt(0).max(1) }).partial(),
    limits: each(LIMITS, count),
    timeouts: each(TIMEOUTS, duration),
    logger: object,
    tracer: z.object({ startSpan: callback }),
    transcript: argument.min(1),
    notifications: z.array(name),
  })
  .partial();

const turnOptions = z
  .strictObject({
    signal: z.instanceof(AbortSignal),
    context: z.unknown(),
    whenBusy: z.enum(["reject", "queue"]),
    model: name,
    reasoningEffort: name,
    mode: z.enum(["default", "plan"]),
    outputSchema: object,
    idempotencyKey: name,
    budget,
  })
  .partial();

const closeOptions = z.strictObject({ drainMs: duration.default(0) });

const parts = z.array(
  z.union(
    [
      z.string(),
      z.strictObject({ type: z.enum(["image", "audio"]), url: name }),
      z.strictObject({ type: z.enum(["localImage", "localAudio"]), path: name }),
      z.strictObject({ type: z.enum(["skill", "mention"]), name, path: name }),
    ],
    'expected a string, { type: "image", url } or { type: "localImage", path }, the same for audio, or { type: "skill" or "mention", name, path }',
  ),
  "expected a string, or an array of strings and images",
);

/** Checks the options of `Adapter.open`, and fills in the defaults. */
export function checkOptions(given: AdapterOptions): Options {
  checkConfigDepth(Object(given));
  check(options, given, "option");
  checkServer(given);
  return {
    ...asPlain(given, options),
    limits: layered(LIMITS, given.limits),
    timeouts: layered(TIMEOUTS, given.timeouts),
    compaction: given.compaction && layered({ threshold: 0.85 }, given.compaction),
  };
}

/** Refuses what cannot go with a server's `connect`. */
export function checkServer<Given extends AdapterOptions>(given: Given): Given {
  if (!given.connect) return given;
  checkAddress(given.connect);
  const clash = CHILD_ONLY.find((option) => given[option]);
  if (clash) throw needsChild(`\`${clash}\``);
  return given;
}

/** Checks the option that names one of the adapter's servers. */
export function checkServerOption(given: { server?: string | ServerSetting }): string | ServerSetting | undefined {
  check(z.strictObject({ server: z.union([name, server]).optional() }), given, "option");
  return given.server;
}

/** The adapter's own options among those of an integration, as a plain object that is safe to spread. */
export function adapterOptionsIn(given: AdapterOptions): AdapterOptions {
  return { ...given, ...asPlain(given, options) };
}

/** Checks what `conversation(key)` returned, and gives it as a plain object. */
export function checkSettings(given: ConversationSettings): ConversationSettings {
  checkConfigDepth(given);
  check(keySettings, given, "conversation setting");
  return asPlain(given, keySettings);
}

/** Checks a turn's options. */
export function checkTurnOptions(given: TurnOptions): TurnOptions {
  check(turnOptions, given, "turn option");
  return given;
}

/** Checks a review's options. */
export function checkReviewOptions(given: ReviewOptions): ReviewOptions {
  const known = turnOptions.pick({ signal: true, context: true, whenBusy: true, budget: true, idempotencyKey: true });
  check(known, given, "review option");
  return given;
}

/** Checks the options of `close` or `restart`, and fills in the default. */
export function checkCloseOptions(given: { drainMs?: number }, method = "close"): { drainMs: number } {
  return check(closeOptions, given, `${method} option`);
}

/** Checks input, and returns a copy of it as a list. */
export function checkInput(
  input: Input,
  { maxInputBytes, maxLineBytes }: Pick<Limits, "maxInputBytes" | "maxLineBytes">,
): Parts {
  const list = typeof input === "string" ? [input] : (check(parts, input, "input") as Parts);
  const bytes = list.reduce(
    (sum, part) => sum + Buffer.byteLength(typeof part === "string" ? part : "url" in part ? part.url : part.path),
    0,
  );
  const fault =
    bytes > maxInputBytes
      ? `the input is ${bytes} bytes, over the limit of ${maxInputBytes} (limits.maxInputBytes)`
      : overLine("the input", list, bytes, maxLineBytes);
  if (fault) throw new AdapterError("LimitExceeded", fault);
  return list;
}

/** A copy with all that the schema names. Spreading an instance of a class would lose its methods and getters. */
function asPlain<Given extends object>(given: Given, { shape }: z.ZodObject): Given {
  const members = Object.keys(shape).flatMap((member) => {
    const value = Reflect.get(given, member);
    return value === undefined ? [] : [[member, typeof value === "function" ? value.bind(given) : value]];
  });
  return Object.fromEntries(members);
}

/** Refuses a config that is too deep, or holds itself. It must run before any code that walks the config. */
function checkConfigDepth({ config }: ConversationSettings): void {
  for (const [path, value] of Object.entries(config ?? {})) {
    if (isDeeperThan(value, MAX_CONFIG_DEPTH - path.split(".").length)) {
      const message = `\`config\` nests more than ${MAX_CONFIG_DEPTH} levels deep at ${JSON.stringify(path.slice(0, 100))}, which the server cannot read. Flatten it`;
      throw new AdapterError("LimitExceeded", message);
    }
  }
}

function isConfigValue(value: unknown): boolean {
  if (typeof value === "object" && value !== null) return Object.values(value).every(isConfigValue);
  return typeof value === "string" || typeof value === "boolean" || Number.isFinite(value);
}
