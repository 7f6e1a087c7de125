// To keep a command from creating certain files, the agent's sandbox mounts over empty ones that it makes in the key's
// folder. It always leaves an empty `.claude` behind, and all the others if it is killed.

import { join } from "node:path";

const names = (list: string): string[] => list.split(" ");

/** A folder comes after what is in it. */
export const MOUNT_POINTS = [
  ...[
    ...names(".cc-writes agents commands hooks launch.json loop.md output-styles routines scheduled_tasks.json"),
    ...names("settings.json settings.local.json skills workflows"),
  ].map((name) => join(".claude", name)),
  ...names(".claude .bash_profile .bashrc .gitconfig .gitmodules .idea .mcp.json .profile .ripgreprc .vscode"),
  ...names(".zprofile .zshrc"),
];
