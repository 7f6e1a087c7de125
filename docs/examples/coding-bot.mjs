// Does a task for several users at once. Each has an upload, a worktree to commit in, and a report to take home.
// `node coding-bot.mjs ./shop "Chart these sales" ada=ada.csv bob=bob.csv`. It needs Linux.
import { execFile } from "node:child_process";
import { createReadStream, createWriteStream, existsSync } from "node:fs";
import { basename, resolve } from "node:path";
import { pipeline } from "node:stream/promises";
import { promisify } from "node:util";
import { Adapter } from "codex-host";
import { sqliteStore } from "codex-host/sqlite";

const [source, task, ...pairs] = process.argv.slice(2);
const uploads = new Map(pairs.map((pair) => /^([a-z0-9]+)=(.+)$/s.exec(pair)?.slice(1) ?? []));
if (pairs.length === 0 || uploads.size < pairs.length || uploads.has(undefined)) {
  console.error("Usage: node coding-bot.mjs REPOSITORY TASK USER=FILE...   (each USER once, of a-z and 0-9)");
  process.exit(2);
}

const run = promisify(execFile);
const registry = (await run("npm", ["config", "get", "registry"])).stdout.trim();
const placeOf = (user, name) => resolve("coding-bot", user, name);

const adapter = await Adapter.open({
  store: sqliteStore("coding-bot.sqlite"),
  sandbox: "workspace-write",
  network: { allow: [new URL(registry).hostname] },
  config: { "shell_environment_policy.set.npm_config_registry": registry },
  budget: { modelCalls: 40 },
  // A key sees its own folder and the system's programs. Node and npm may be installed elsewhere.
  conversation: (user) => ({
    cwd: placeOf(user, "work"),
    isolation: { readable: [resolve(process.execPath, "../..")] },
  }),
});

async function serve(user, upload) {
  // The worktrees of one repository share its branches, so each user has a repository.
  const [repository, worktree] = [placeOf(user, "repository"), placeOf(user, "work")];
  if (!existsSync(repository)) await run("git", ["clone", "--no-hardlinks", "--", source, repository]);
  if (!existsSync(worktree)) await run("git", ["-C", repository, "worktree", "add", "-B", "bot", worktree]);

  const files = adapter.files(user);
  const path = `uploads/${basename(upload)}`;
  await files.remove("report.md");
  await files.write(path, createReadStream(upload));
  const steps =
    "Install what you need with npm, and commit your change. Then write report.md, and leave it uncommitted.";
  await adapter.run(user, `${task}\n\nMy upload is ${JSON.stringify(path)}. ${steps}`);

  const report = placeOf(user, "report.md");
  await pipeline(await files.stream("report.md"), createWriteStream(report));
  const { stdout } = await run("git", ["-C", repository, "log", "-1", "--format=%s", "bot", "--"]);
  return { user, commit: stdout.trim(), report };
}

await Promise.all(
  Array.from(uploads, ([user, upload]) =>
    serve(user, upload).then(
      (result) => console.log(JSON.stringify(result)),
      (error) => {
        console.error(JSON.stringify({ user, error: error.message }));
        process.exitCode = 1;
      },
    ),
  ),
);
await adapter.close();
