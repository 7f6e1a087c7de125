// The server puts a note in the place of an image or of audio that cannot reach the model, and does not say so.
// These checks refuse such input first.

import { resolve } from "node:path";
import type { InputPart, Parts } from "../../conversations/input.js";
import { AdapterError, messageOf } from "../../errors.js";
import { whyUnreadable } from "../shared/input-files.js";
import { refused } from "../wire.js";
import type { Server } from "./server.js";
import type { Setup } from "./setup.js";

const MODALITIES: Partial<Record<InputPart["type"], string>> = {
  image: "image",
  localImage: "image",
  audio: "audio",
  localAudio: "audio",
};

const MOST_BYTES_READ_BACK = 2 ** 22;

/** Refuses images or audio for a model that takes none. */
export function checkModalities(input: Parts, model: string | undefined, setup: Setup): void {
  const taken = setup.modalitiesOf(model);
  for (const part of input) {
    const modality = typeof part === "object" && MODALITIES[part.type];
    if (!modality || !taken || taken.includes(modality)) continue;
    const others = setup.modelsTaking(modality).slice(0, 3);
    const message = `${model ?? "the model"} takes no ${modality}. Send it as text${others.map((id) => `, or use ${id}`).join("")}`;
    throw new AdapterError("InvalidArgument", message, { code: "inputRefused" });
  }
}

/**
 * The input with an absolute path for each image or audio file, as the server would not look in the key's folder.
 * It refuses a file that cannot be read. A `remote` server is asked, as it has files of its own.
 */
export function locateFiles(input: Parts, cwd: string, remote: Server | undefined): Promise<Parts> {
  const locate = async (part: Parts[number]): Promise<Parts[number]> => {
    if (typeof part === "string" || (part.type !== "localImage" && part.type !== "localAudio")) return part;
    const path = resolve(cwd, part.path);
    const fault = await (remote ? remoteFault(remote, path) : whyUnreadable(path));
    if (fault === undefined) return { ...part, path };
    const message = `the ${part.type} ${JSON.stringify(part.path)} cannot be read (${fault}). Correct its path, or pass a data: URL`;
    throw new AdapterError("InvalidArgument", message, { code: "inputRefused" });
  };
  return Promise.all(input.map(locate));
}

/** Only reading a file shows that it may be read. One that is too large to be sent back has only to exist. */
async function remoteFault(server: Server, path: string): Promise<string | undefined> {
  try {
    const { isFile, sizeBytes } = Object(await server.request("fs/getMetadata", { path }));
    if (!isFile) return "it is not a file";
    if (sizeBytes <= MOST_BYTES_READ_BACK) await server.request("fs/readFile", { path });
  } catch (error) {
    if (refused(error, -32603)) return messageOf(error);
    // A server that has no such methods cannot tell.
    if (!refused(error, /was refused/)) throw error;
  }
}
