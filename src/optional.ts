// What is not part of the built files, and so may be missing from an install or from a host's bundle.

import { pathToFileURL } from "node:url";
import { AdapterError } from "./errors.js";

/** The URL of this file, also in a host's CommonJS bundle, where `import.meta` is empty. */
export const HERE: string = import.meta.url ?? pathToFileURL(__filename).href;

/** For the `catch` of an import, which also tells a bundler that the package may be missing. */
export function notInstalled(packages: string): (cause: unknown) => never {
  return (cause) => {
    const { code, message } = Object(cause);
    if (!/MODULE_NOT_FOUND$/.test(code) && !/^Dynamic require/.test(message)) throw cause;
    const remedy = `Run \`npm install ${packages}\`. If you bundle your program, leave that external and install it beside the bundle`;
    throw new AdapterError("Unsupported", `a package that this needs cannot be loaded. ${remedy}`, { cause });
  };
}
