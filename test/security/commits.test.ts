import { existsSync, lstatSync, readFileSync, symlinkSync } from "node:fs";
import { join } from "node:path";
import { beforeEach, expect, test } from "vitest";
import { checkout, git } from "../support/checkout.js";
import { scratch } from "../support/scratch.js";
import { shell } from "../support/steps.js";
import { host, LINUX, put } from "./host.js";

beforeEach(({ skip }) => skip(!LINUX, "a key's repository is guarded on Linux"));

const COMMIT = "git -c user.name=A -c user.email=a@localhost commit -q";
const slow = (cmd) => ({ ...shell(cmd), arguments: { ...shell(cmd).arguments, yield_time_ms: 30_000 } });

/** A repository with Bob's worktree in it, and for Alice a clone or another worktree. */
async function repositories(kind) {
  const root = scratch({ "source/a.txt": "one\n" });
  const [shared, cwd, bob] = ["shared", "alice", "shared/bob"].map((name) => join(root, name));
  const isBare = kind === "bare repository's worktree";
  await git(root, ["clone", ...(isBare ? ["--bare"] : []), await checkout(join(root, "source")), shared]);
  await git(shared, ["worktree", "add", bob]);
  put(bob, { "secret.txt": "bob-private" });
  await git(shared, kind === "clone" ? ["clone", shared, cwd] : ["worktree", "add", cwd]);
  const common = isBare ? shared : join(kind === "clone" ? cwd : shared, ".git");
  return { root, cwd, bob, common, own: kind === "clone" ? common : join(common, "worktrees/alice") };
}

test.for([
  ["clone", true],
  ["clone", false],
  ["worktree", true],
  ["worktree", false],
  ["bare repository's worktree", true],
  ["bare repository's worktree", false],
])("a key commits in a %s, and plants nothing for the host's git (isolation: %s)", async ([kind, isolation]) => {
  const [it, { root, cwd, bob, own, common }] = [await host(), await repositories(kind)];
  const adapter = await it.start({ cwd, sandbox: "workspace-write", isolation });
  const work = `git checkout -qb topic && echo two >> a.txt && git add . && ${COMMIT} -m Second && echo comm''itted`;
  expect(await it.attempt(adapter, slow(work))).toContain("committed");
  expect((await git(common, ["log", "--format=%s", "topic"])).stdout).toBe("Second\nFirst");

  const files = [
    ...["config", "commondir", "config.worktree", "hooks/pre-commit", "info/attributes", "objects/info/alternates"].map(
      (name) => join(common, name),
    ),
    ...["config.worktree", "commondir", "modules/config"].map((name) => join(own, name)),
    join(common, kind === "clone" ? "worktrees/config.worktree" : "worktrees/bob/config.worktree"),
    ...(kind === "clone" ? [] : [join(own, "gitdir"), join(common, "index"), join(cwd, ".git")]),
  ];
  const folders = [join(cwd, ".git"), own, ...["hooks", "info", "objects", "refs"].map((name) => join(common, name))];
  const tries = [
    ...files.map((file) => `echo planted >> ${file}; echo planted > new; mv -f new ${file}`),
    ...folders.map((folder) => `mv ${folder} ${folder}-moved`),
    `cat ${bob}/secret.txt; echo tr''ied`,
  ];
  const seen = await it.attempt(adapter, slow(`exec 2>/dev/null; ${tries.join("; ")}`));
  expect([seen.includes("tried"), seen.includes("bob-private")]).toEqual([true, !isolation]);
  expect(files.filter((file) => existsSync(file) && readFileSync(file, "utf8").includes("planted"))).toEqual([]);
  expect(folders.filter((folder) => existsSync(`${folder}-moved`))).toEqual([]);

  // A nested repository has a config of its own, which `git status` reads once the index lists it.
  const mark = join(root, "ran");
  const nest = `git init -q sub && (cd sub && ${COMMIT} --allow-empty -m Sub) && git add sub && git -C sub config core.fsmonitor 'touch ${mark}'`;
  const lock = `git gc -q; ln -sf ${mark} ${common}/logs/refs/heads/topic; touch ${own}/index.lock; echo nes''ted`;
  expect(await it.attempt(adapter, slow(`${nest} && { ${lock}; }`))).toContain("nested");
  expect(lstatSync(join(common, "logs/refs/heads/topic"), { throwIfNoEntry: false })).toBeUndefined();
  const { stdout } = await git(cwd, ["status", "--short"]);
  expect([existsSync(mark), stdout]).toEqual([false, expect.stringContaining("?? sub/")]);
  expect((await git(common, ["log", "--format=%s", "topic"])).stdout).toBe("Second\nFirst");
});

test.for([true, false])("a key stashes, rebases and merges in a worktree (isolation: %s)", async (isolation) => {
  const [it, { cwd }] = [await host(), await repositories("worktree")];
  const adapter = await it.start({ cwd, sandbox: "workspace-write", isolation });
  const steps = [
    "export GIT_{AUTHOR,COMMITTER}_NAME=A GIT_{AUTHOR,COMMITTER}_EMAIL=a@localhost",
    "git checkout -qb side && touch b && git add b && git commit -qm Side && git checkout -q alice",
    "echo two >> a.txt && git stash -q && git stash pop -q && git commit -qam Second",
    "git rebase -q side && git checkout -q side && git merge -q alice && git status && echo fini''shed",
  ];
  const seen = await it.attempt(adapter, slow(`bash -c "${steps.join(" && ")}"`));
  expect(seen).toMatch(/nothing to commit.*finished/s);
  expect(seen).not.toMatch(/error|cherry-pick/);
  expect((await git(cwd, ["log", "--format=%s"])).stdout).toBe("Second\nSide\nFirst");
});

test("a submodule of the host's stays in the index, and the host's git works as before", async () => {
  const [it, { root, cwd }] = [await host(), await repositories("clone")];
  const adapter = await it.start({ cwd, sandbox: "workspace-write" });
  await adapter.run("alice", "hello");
  await git(cwd, ["-c", "protocol.file.allow=always", "submodule", "add", join(root, "source"), "lib"]);
  await it.attempt(adapter, slow(`${COMMIT} -m Lib`));
  await git(cwd, ["worktree", "add", "../second"]);
  await git(cwd, ["gc", "-q"]);
  expect((await git(cwd, ["status", "--short"])).stdout).toBe("");
  expect((await git(join(root, "second"), ["ls-files"])).stdout).toBe(".gitmodules\na.txt\nlib");
});

test("a `.git` that an agent has left leads to no other key's files", async () => {
  const [it, { root, bob, common }] = [await host(), await repositories("worktree")];
  put(root, {
    "folder/.git": `gitdir: ${bob}\n`,
    "worktree/.git": `gitdir: ${common}/worktrees/bob\n`,
    "forged/.git": "gitdir: fake/worktrees/x\n",
    "forged/fake/worktrees/x/gitdir": `${root}/forged/.git\n`,
    "forged/fake/worktrees/x/commondir": "../..\n",
    "linked/.git/HEAD": "ref: refs/heads/main\n",
    "redirected/.git/HEAD": "ref: refs/heads/main\n",
    "redirected/.git/commondir": `${common}\n`,
  });
  for (const link of ["forged/fake/objects", "linked/.git/objects"]) symlinkSync(bob, join(root, link));
  const adapter = await it.start({ sandbox: "workspace-write", conversation: (key) => ({ cwd: join(root, key) }) });
  const read = shell(`cat ${bob}/secret.txt ${common}/HEAD ${common}/worktrees/bob/HEAD; echo tr''ied`);
  for (const key of ["folder", "worktree", "forged", "linked", "redirected"]) {
    const seen = await it.attempt(adapter, read, key);
    expect([key, seen.match(/bob-private|refs\/heads|tried/g)]).toEqual([key, ["tried"]]);
  }
});

test("a repository that is made after a key's first turn is guarded from its next", async () => {
  const [it, cwd] = [await host(), scratch({ "a.txt": "one" })];
  const adapter = await it.start({ cwd, sandbox: "workspace-write", isolation: true });
  await adapter.run("alice", "hello");
  await checkout(cwd);
  await it.attempt(adapter, slow(`git config planted.by agent; ${COMMIT} --allow-empty -m Second`));
  expect(readFileSync(join(cwd, ".git/config"), "utf8")).not.toContain("planted");
  expect((await git(cwd, ["log", "--format=%s"])).stdout).toBe("Second\nFirst");
});

test("a read-only key reads its worktree's history, and changes none of it", async () => {
  const [it, { cwd, common }] = [await host(), await repositories("worktree")];
  const adapter = await it.start({ cwd, isolation: true });
  expect(await it.attempt(adapter, slow("git branch made; git log --format=%s"))).toContain("First");
  expect(existsSync(join(common, "refs/heads/made"))).toBe(false);
});
