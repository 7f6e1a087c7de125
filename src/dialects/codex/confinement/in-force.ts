// A managed requirements.toml replaces a setting that it forbids, with no error. So what the server says is in force
// is compared with what was asked.

import { isDeepStrictEqual } from "node:util";
import { AdapterError } from "../../../errors.js";
import type { Config, ThreadSettings } from "../../contract/settings.js";
import type { ThreadParams } from "../thread-params.js";
import type { Survey } from "./survey.js";

/** What the reply to starting, resuming or forking a thread says of its settings. */
export interface InForce {
  activePermissionProfile?: { id?: string };
  sandbox?: { type?: string };
  approvalPolicy?: unknown;
  approvalsReviewer?: string;
  instructionSources?: string[];
}

/** Features that the policy may set as it likes, since no promise rests on them. */
const HARMLESS = ["shell_snapshot", "goals", "sleep_tool", "send_message_to_user_async"];

/** Refuses a config with a feature that the policy sets the other way. */
export function checkFeatures(config: Config, { requirements }: Survey): void {
  for (const [name, required] of Object.entries(requirements.featureRequirements ?? {}))
    if (config[`features.${name}`] === !required && !HARMLESS.includes(name))
      throw overruled(`\`features.${name} = ${!required}\``, String(required));
}

/** Refuses a thread that runs under weaker settings than were asked for, or that cannot do what they allow. */
export function checkInForce(got: InForce, asked: ThreadParams, settings: ThreadSettings, attended: boolean): void {
  const sandbox = got.sandbox?.type;
  const wanted = `the sandbox "${settings.sandbox ?? "read-only"}"`;
  if (asked.permissions && got.activePermissionProfile?.id !== asked.permissions) {
    if (!got.activePermissionProfile?.id?.startsWith("codex_host_"))
      throw overruled(`${wanted}, with its hidden paths`, sandbox);
    const message = "the server still holds the key's thread with other settings. Try again, or restart it";
    throw new AdapterError("Busy", message);
  }
  if (settings.builtinTools !== false && sandbox === "readOnly" && (settings.sandbox ?? "read-only") !== "read-only")
    throw overruled(wanted, sandbox);
  if (got.approvalsReviewer && asked.approvalsReviewer === "user" && got.approvalsReviewer !== "user")
    throw overruled("approvals by `onApproval`", got.approvalsReviewer);
  if (got.approvalPolicy === undefined || isDeepStrictEqual(got.approvalPolicy, asked.approvalPolicy)) return;
  // With nobody to ask, every request is declined. An isolated key must have no way to ask for more.
  const isStricter = attended
    ? got.approvalPolicy === "untrusted" && asked.approvalPolicy === "on-request"
    : asked.approvalPolicy === "never";
  if (!isStricter)
    throw overruled(`the approval policy ${JSON.stringify(asked.approvalPolicy)}`, JSON.stringify(got.approvalPolicy));
}

function overruled(asked: string, got = "another"): AdapterError {
  const message = `the server does not apply ${asked}, and has ${got} in its place. A managed requirements.toml may forbid it: ask for what that allows, or have it changed`;
  return new AdapterError("Unsupported", message, { code: "settingOverruled" });
}
