// The files that a turn's input names.

import { constants } from "node:fs";
import { access, open, readlink, stat } from "node:fs/promises";
import { extname, resolve } from "node:path";
import type { Parts } from "../../conversations/input.js";
import { AdapterError } from "../../errors.js";
import { isWithin } from "../../paths.js";
import type { AllowedPaths } from "../contract/settings.js";

const MAX_FILE_BYTES = 20 * 1024 * 1024;

/**
 * Replaces each `localImage` and `localAudio` of an isolated key by a data: URL, as a server would read the file outside
 * the sandbox. The path is checked after the file is opened, so that it cannot be swapped for a link in between.
 */
export function inlineFiles(input: Parts, { home, readable, writable }: AllowedPaths, cwd: string): Promise<Parts> {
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

/** Why a file on this machine cannot be read, if it cannot. */
export async function whyUnreadable(path: string): Promise<string | undefined> {
  try {
    await access(path, constants.R_OK);
    return (await stat(path)).isFile() ? undefined : "it is not a file";
  } catch (error) {
    return Object(error).code;
  }
}
