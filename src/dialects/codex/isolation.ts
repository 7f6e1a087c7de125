// How the server is made to keep a thread within its reach.

import { createHash } from "node:crypto";
import { constants, realpathSync } from "node:fs";
import { open, readFile, readlink } from "node:fs/promises";
import { basename, extname, join, resolve } from "node:path";
import * as z from "zod";
import type { Parts, ReviewTarget } from "../../conversations/input.js";
import { AdapterError } from "../../errors.js";
import { isWithin } from "../../paths.js";
import type { Config, Reach, ThreadSettings } from "../dialect.js";
import { reading, text } from "../wire.js";
import type { Server } from "./server.js";

/**
 * The server runs `git status` in each thread's folder, outside the sandbox, and git runs the filters that the agent
 * has put in `.git/config`. With this in its environment every git of the server's own fails. Commands get it back.
 */
export const NO_GIT = { name: "GIT_CONFIG_COUNT", value: "off" };

/** The server takes an approval as leave to run outside the sandbox, so it may ask for none. */
export const NO_ESCALATION = {
  granular: {
    sandbox_approval: false,
    rules: false,
    skill_approval: false,
    request_permissions: false,
    mcp_elicitations: true,
  },
};

/** These read or act outside the sandbox, or with the operator's account. */
const OUTSIDE =
  "apps plugins tool_suggest browser_use computer_use image_generation memories shell_snapshot use_legacy_landlock network_proxy";

const MAX_FILE_BYTES = 20 * 1024 * 1024;

const readRun = reading(z.object({ exitCode: z.number(), stdout: text, stderr: text }));

/** Shows that the server's sandbox works here, and gives the folder of the programs that it needs inside. */
export async function checkSandbox(server: Server, pid: number | undefined): Promise<string> {
  const sandboxPolicy = { type: "readOnly", networkAccess: false } as const;
  const { exitCode, stderr } = await server
    .request("command/exec", { command: ["/bin/sh", "-c", ":"], cwd: "/", sandboxPolicy }, readRun)
    .catch((error) => (error.kind === "Server" ? { exitCode: 1, stderr: error.message } : Promise.reject(error)));
  if (exitCode !== 0) {
    const message = `\`isolation\` needs the server's sandbox, which does not work here (${stderr?.trim().slice(0, 300)}). Allow user namespaces, or install bubblewrap`;
    throw new AdapterError("Unsupported", message, { code: "noSandbox" });
  }
  const binary = await nativeBinary(pid);
  // In a package the binary has its helpers beside `bin`. Anywhere else that folder may be anyone's.
  return basename(resolve(binary, "../../..")) === "vendor" ? resolve(binary, "../..") : binary;
}

/** The name of a thread's permission profile, and the config that defines it and closes the ways around it. */
export function confine(
  { cwd = "" }: ThreadSettings,
  reach: Reach,
  programs: string,
  home: string,
): { profile: string; config: Config } {
  const { temp, readable, writable } = reach;
  const filesystem = Object.fromEntries([
    ...[":minimal", programs, ...readable].map((path) => [path, "read"]),
    ...[temp, ...writable].map((path) => [path, "write"]),
    // Only with something denied does a command that the operator's rules allow stay in the sandbox.
    [join(home, "sessions"), "deny"],
  ]);
  // The server then says by this name whether a thread has this very profile.
  const profile = `codex_host_${createHash("sha256").update(JSON.stringify(filesystem)).digest("hex").slice(0, 16)}`;
  const config = {
    [`permissions.${profile}`]: { filesystem, network: { enabled: false } },
    // Or the server would load the config, hooks and rules that the agent has written in its folder.
    projects: Object.fromEntries([cwd, realpathSync(cwd)].map((path) => [path, { trust_level: "untrusted" }])),
    "shell_environment_policy.inherit": "core",
    ...Object.fromEntries(
      ["HOME", "TMPDIR", "TMP", "TEMP"].map((name) => [`shell_environment_policy.set.${name}`, temp]),
    ),
    "skills.include_instructions": false,
    ...Object.fromEntries(OUTSIDE.split(" ").map((name) => [`features.${name}`, false])),
  };
  return { profile, config };
}

/** The server would look for a branch's merge base with its own git. The reviewer can do that inside the sandbox. */
export function withoutServerGit(target: ReviewTarget): ReviewTarget {
  if (target.type !== "baseBranch") return target;
  const instructions = `Review how this checkout differs from its merge base with the branch ${JSON.stringify(target.branch)}. Find that commit with \`git merge-base\`, read the \`git diff\` against it, and give your findings, the most serious first.`;
  return { type: "custom", instructions };
}

/** The server reads a `localImage` or `localAudio` outside the sandbox. So we read it, and look at what we have opened. */
export function inlineFiles(input: Parts, { temp, readable, writable }: Reach, cwd: string): Promise<Parts> {
  const inline = async ({ type, path }: { type: string; path: string }): Promise<Parts[number]> => {
    const refuse = (why: string): AdapterError =>
      new AdapterError("InvalidArgument", `the ${type} ${JSON.stringify(path)} ${why}`, { code: "inputRefused" });
    const outside = (): AdapterError =>
      refuse("is not a file within the key's `isolation`. Put it in the key's folder, or pass a data: URL");
    if (type === "skill")
      throw refuse("cannot go with `isolation`, as the server reads it outside the sandbox. Pass its text");
    const file = await open(resolve(cwd, path), constants.O_RDONLY | constants.O_NONBLOCK).catch(() =>
      Promise.reject(outside()),
    );
    try {
      const [opened, stats] = await Promise.all([readlink(`/proc/self/fd/${file.fd}`), file.stat()]);
      if (!stats.isFile() || ![temp, ...readable, ...writable].some((folder) => isWithin(opened, folder)))
        throw outside();
      if (stats.size > MAX_FILE_BYTES) throw refuse(`is over ${MAX_FILE_BYTES} bytes. Make it smaller`);
      const format = /^\.(jpe?g|gif|webp)$/i.exec(extname(path))?.[1]?.toLowerCase().replace("jpg", "jpeg") ?? "png";
      const { buffer, bytesRead } = await file.read(Buffer.alloc(stats.size), 0, stats.size, 0);
      const data = buffer.toString("base64", 0, bytesRead);
      if (type === "localImage") return { type: "image", url: `data:image/${format};base64,${data}` };
      const sound = /^\.(\w+)$/.exec(extname(path).toLowerCase())?.[1]?.replace("mp3", "mpeg").replace("m4a", "mp4");
      return { type: "audio", url: `data:audio/${sound ?? "wav"};base64,${data}` };
    } finally {
      await file.close();
    }
  };
  return Promise.all(
    input.map((part) => (typeof part === "object" && "path" in part && part.type !== "mention" ? inline(part) : part)),
  );
}

/** The program that the child runs or, where that is a wrapper such as the package's script, the one that it started. */
async function nativeBinary(pid: number | undefined): Promise<string> {
  const program = await readlink(`/proc/${pid}/exe`);
  if (basename(program).includes("codex")) return program;
  const [child] = (await readFile(`/proc/${pid}/task/${pid}/children`, "utf8")).split(" ");
  return child ? nativeBinary(Number(child)) : program;
}
