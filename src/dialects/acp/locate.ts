import { join, resolve } from "node:path";
import { AdapterError } from "../../errors.js";
import { isFile, onPath, packageFolder, thisMachine } from "../../process/locate.js";
import type { Preset } from "./preset.js";

/** Finds the agent: the one that was named, an installed package's, or the one on PATH. */
export function locateAgent({ name, program }: Preset, named: string | undefined, env: NodeJS.ProcessEnv): string {
  const machine = thisMachine(env.PATH ?? env.Path);
  const installed = (): string[] =>
    machine.roots.flatMap((root) =>
      Object.entries(program?.packages ?? {}).flatMap(([each, path]) => {
        const folder = packageFolder(each, (program && packageFolder(program.install, root)) ?? root);
        return folder ? join(folder, path) : [];
      }),
    );
  const byName = (file: string): string[] =>
    /[\\/]/.test(file) ? [resolve(file)] : onPath([file, `${file}.exe`], machine);
  const found = (named ? byName(named) : program ? [...installed(), ...byName(name)] : []).find(isFile);
  if (found) return found;
  const message = named
    ? `the executable ${JSON.stringify(named)} was not found. Check the \`executable\` option`
    : program
      ? `${name} was not found. Install it with \`npm install ${program.install}\`, or name yours in the \`executable\` option`
      : 'the dialect "acp" needs the agent\'s program in `executable`, and in `args` what makes it speak the protocol';
  throw new AdapterError("Unavailable", message, { code: "executableMissing", retryable: false });
}
