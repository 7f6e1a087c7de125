// What an isolated key needs beside its permission profile: the server itself must not act on the key's files.

import { constants } from "node:fs";
import { access, open, readlink } from "node:fs/promises";
import { extname, resolve } from "node:path";
import type { Parts, ReviewTarget } from "../../conversations/input.js";
import { AdapterError } from "../../errors.js";
import { isWithin } from "../../paths.js";
import type { Reach } from "../dialect.js";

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

const MAX_FILE_BYTES = 20 * 1024 * 1024;

/** The server would look for a branch's merge base with its own git. The reviewer can do that inside the sandbox. */
export function withoutServerGit(target: ReviewTarget): ReviewTarget {
  if (target.type !== "baseBranch") return target;
  const instructions = `Review how this checkout differs from its merge base with the branch ${JSON.stringify(target.branch)}. Find that commit with \`git merge-base\`, read the \`git diff\` against it, and give your findings, the most serious first.`;
  return { type: "custom", instructions };
}

/** The server reads a `localImage` or `localAudio` outside the sandbox. So we read it, and look at what we have opened. */
export function inlineFiles(input: Parts, { home, readable, writable }: Reach, cwd: string): Promise<Parts> {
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
      if (!stats.isFile() || ![home, ...readable, ...writable].some((folder) => folder && isWithin(opened, folder)))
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

/** Refuses an image or audio file that cannot be read. The server would go on without it. */
export async function checkReadable(input: Parts, cwd: string): Promise<void> {
  for (const part of input) {
    if (typeof part === "string" || (part.type !== "localImage" && part.type !== "localAudio")) continue;
    await access(resolve(cwd, part.path), constants.R_OK).catch((cause) => {
      const message = `the ${part.type} ${JSON.stringify(part.path)} cannot be read (${cause.code}). Correct its path, or pass a data: URL`;
      throw new AdapterError("InvalidArgument", message, { code: "inputRefused", cause });
    });
  }
}
