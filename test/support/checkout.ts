import { execa } from "execa";

/** Runs git in a folder, whatever the developer's own git settings. */
export function git(cwd, args, input?) {
  const env = { GIT_CONFIG_GLOBAL: "/dev/null", GIT_CONFIG_NOSYSTEM: "1" };
  return execa("git", ["-c", "user.name=Test", "-c", "user.email=test@localhost", ...args], { cwd, env, input });
}

/** Makes a folder a repository, with its files committed on `main`. */
export async function checkout(cwd) {
  for (const args of ["init -b main", "add .", "commit -m First"]) await git(cwd, args.split(" "));
  return cwd;
}

/** What a reviewing model answers. */
export function verdict(text) {
  const correct = { overall_correctness: "patch is correct", overall_confidence_score: 1 };
  return JSON.stringify({ findings: [], overall_explanation: text, ...correct });
}
