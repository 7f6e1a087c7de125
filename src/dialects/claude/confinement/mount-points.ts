// To keep a command from creating certain files, the agent's sandbox mounts over empty ones that it makes in the key's
// folder. It always leaves an empty `.claude` behind, and all the others if it is killed.

import { lstatSync, rmdirSync, unlinkSync } from "node:fs";
import { join } from "node:path";

const names = (list: string): string[] => list.split(" ");

/** A folder comes after what is in it. */
const MOUNT_POINTS = [
  ...[
    ...names(".cc-writes agents commands hooks launch.json loop.md output-styles routines scheduled_tasks.json"),
    ...names("settings.json settings.local.json skills workflows"),
  ].map((name) => join(".claude", name)),
  ...names(".claude .bash_profile .bashrc .gitconfig .gitmodules .idea .mcp.json .profile .ripgreprc .vscode"),
  ...names(".zprofile .zshrc"),
];

/** The folders that children of this process work in, with the mount points that were not there before the first. */
const inUse = new Map<string, { children: number; absent: string[] }>();

/** Notes that a child works in a folder. It returns the way to say that it is gone, and the last to go tidies up. */
export function useFolder(folder: string): () => void {
  const paths = MOUNT_POINTS.map((name) => join(folder, name));
  const use = inUse.get(folder) ?? { children: 0, absent: paths.filter((path) => !statOf(path)) };
  inUse.set(folder, use);
  use.children++;
  return () => {
    if (--use.children > 0) return;
    inUse.delete(folder);
    const hasLink = statOf(join(folder, ".claude"))?.isSymbolicLink();
    for (const path of hasLink ? [] : use.absent) removeIfEmpty(path);
  };
}

function statOf(path: string): ReturnType<typeof lstatSync> {
  try {
    return lstatSync(path);
  } catch {
    return undefined;
  }
}

function removeIfEmpty(path: string): void {
  const found = statOf(path);
  try {
    if (found?.isDirectory()) rmdirSync(path);
    else if (found?.isFile() && found.size === 0 && (Number(found.mode) & 0o222) === 0) unlinkSync(path);
  } catch {
    // The folder is no longer empty, so it stays.
  }
}
