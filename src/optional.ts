import { AdapterError } from "./errors.js";

/** Loads an optional peer. If it is not installed, the error gives the command that installs `packages`. */
export async function importOptional<Module>(packages: string, load: () => Promise<Module>): Promise<Module> {
  try {
    return await load();
  } catch (cause) {
    if (Object(cause).code !== "ERR_MODULE_NOT_FOUND") throw cause;
    throw new AdapterError("Unsupported", `an optional package is not installed. Run \`npm install ${packages}\``, {
      cause,
    });
  }
}
