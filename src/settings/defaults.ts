// The host says what the agent works on, and that decides what it reaches.

import { layered } from "../defined.js";
import type { ThreadSettings } from "../dialects/contract/settings.js";
import type { DialectFront } from "../dialects/dialect.js";
import { AdapterError, detailsOf } from "../errors.js";
import type { Isolation } from "./isolation.js";

type Deciding = Pick<ThreadSettings, "cwd" | "sandbox" | "approvalPolicy" | "builtinTools" | "network"> & {
  isolation?: Isolation;
  checkpoints?: boolean;
};

/** The settings that make sense only with a shell, and so ask for one. */
const NEED_A_SHELL = ["cwd", "sandbox", "isolation", "checkpoints", "approvalPolicy"] as const;

/** A key's `own` settings over the adapter's, with the defaults of `builtinTools` and `isolation`. */
export function withDefaults<Given extends Deciding>(
  shared: Given,
  own: Partial<Given>,
  { fixedTools }: DialectFront,
): Given {
  const given = layered(shared, own);
  const builtinTools = given.builtinTools ?? (fixedTools || NEED_A_SHELL.some((name) => given[name]));
  return { ...given, builtinTools, isolation: given.isolation ?? (builtinTools && own.cwd !== undefined) };
}

/** Refuses settings that cannot hold together. */
export function checkConfinement({ sandbox, isolation, network }: Deciding): void {
  if (sandbox !== "danger-full-access") return;
  if (isolation) {
    const message =
      '`isolation` cannot go with the sandbox "danger-full-access". Use "workspace-write", and list more folders in `isolation`';
    throw new AdapterError("InvalidArgument", message, { code: "unsafeIsolation" });
  }
  if (network)
    throw new AdapterError(
      "InvalidArgument",
      '`network` cannot go with the sandbox "danger-full-access", which reaches every host. Use "workspace-write"',
    );
}

/** The error of a key that is isolated only by default, with the way to turn that off. */
export function withIsolationRemedy(error: unknown): unknown {
  if (!(error instanceof AdapterError && /\bisolat(ion|ed)\b/.test(error.message))) return error;
  const message = `${error.message}. A key with a \`cwd\` of its own is isolated by default: set \`isolation: false\` if keys may read each other's files`;
  return new AdapterError(error.kind, message, detailsOf(error));
}
