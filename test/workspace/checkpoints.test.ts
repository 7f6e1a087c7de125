import { existsSync, mkdtempSync, readFileSync, rmSync, statSync } from "node:fs";
import { join } from "node:path";
import { fileURLToPath } from "node:url";
import { afterEach, describe, expect, onTestFinished, test, vi } from "vitest";
import { takeState, undo } from "../../src/workspace/index.js";
import { contents, joined, listed, shell, workspace } from "./folder.js";

afterEach(() => {
  vi.unstubAllEnvs();
  vi.useRealTimers();
});

const conflict = (names) => ({
  kind: "InvalidArgument",
  code: "filesChanged",
  message: expect.stringContaining(`: ${names}. `),
});

describe("a turn is listed, undone, and done again by its patch", () => {
  const odd = `"$(printf 'a\\nb')" ./-rf '*' ':(glob)x' ':!y' 'q"\\' 'é ü' git~1 __x`;
  test.each([
    ["edits", "echo 1 >a; echo 2 >b", "echo 3 >a; rm b; : >c", ["update a", "delete b", "add c"]],
    ["a rename", "mkdir d; echo 1 >d/a", "mv d e", ["delete d/a", "add e/a"]],
    ["binary files", "printf '\\0\\1' >a", "printf '\\0\\377' >a", ["update a"]],
    ["text that is not UTF-8", "printf '\\351\\n' >a", "printf '\\350\\n' >a; echo é >b", ["update a", "add b"]],
    ["text like a patch", "echo 1 >a", "printf 'diff --git a/x b/x\\rdiff --git y\\n' >a", ["update a"]],
    ["the executable bit", "echo 1 >a", "chmod +x a", ["update a"]],
    ["links", "ln -s x a; echo 1 >b", "rm a b; echo 1 >a; ln -s /nowhere b", ["update a", "update b"]],
    ["a file that becomes a folder", "echo 1 >a", "rm a; mkdir -p a/b; echo 2 >a/b/c", ["delete a", "add a/b/c"]],
    ["a folder that becomes a file", "mkdir a; echo 1 >a/b", "rm -r a; echo 2 >a", ["add a", "delete a/b"]],
    ["odd names", `for f in ${odd}; do echo 1 >"$f"; done`, `for f in ${odd}; do echo 2 >"$f"; done`, 9],
    ["a name that is not UTF-8", ":", `d=$(printf '\\377'); mkdir $d; echo 1 >$d/$d`, 1],
  ])("%s", async (_, setup, script, expected) => {
    const work = workspace(setup);
    const before = work.contents();
    const step = await work.turn(script);
    const after = work.contents();
    const changes = await work.changes(step);
    expect(typeof expected === "number" ? changes.length : listed(changes)).toEqual(expected);
    await work.check(step);
    expect(work.contents()).toEqual(after);
    expect(await work.undo(step)).toEqual([]);
    expect(work.contents()).toEqual(before);
    work.sh("git -c core.protectNTFS=false apply", joined(changes));
    expect(work.contents()).toEqual(after);
  });
});

test("permissions and empty folders come back", async () => {
  const work = workspace("mkdir -m 700 d empty; echo 1 | tee d/a b >c; chmod 600 d/a b; chmod 444 c");
  const before = work.contents();
  const step = await work.turn("rm -r d empty; chmod 644 b; chmod 400 c; mkdir -p x/y");
  expect(listed(await work.changes(step))).toEqual(["update b", "update c", "delete d/a"]);
  await work.undo(step);
  expect(work.contents()).toEqual(before);
  expect(statSync(work.repository).mode & 0o777).toBe(0o700);
});

test.each([
  ["was read-only", "chmod 555 d", "echo 2 >d/a"],
  ["became read-only", ":", "echo 2 | tee d/a >d/b; chmod 555 d"],
])("a folder that %s gets its files back", async (_, setup, script) => {
  const work = workspace(`mkdir d; echo 1 >d/a; ${setup}`);
  const before = work.contents();
  expect(await work.undo(await work.turn(script))).toEqual([]);
  expect(work.contents()).toEqual(before);
  work.sh("chmod 755 d");
});

test("an edit that keeps a file's size and time is seen", async () => {
  const work = workspace("echo 1 >a; touch -t 200001010000 a");
  const step = await work.turn("echo 2 >a; touch -t 200001010000 a");
  expect(listed(await work.changes(step))).toEqual(["update a"]);
});

test.each([
  ["echo 22 >d/a", ["update d/a"]],
  ["echo 1 >empty/new", ["add empty/new"]],
  ["chmod 600 d/a", ["update d/a"]],
  ["rm d/a", ["delete d/a"]],
  [":", []],
])("after a state that stored nothing, `%s` gives %j", async (script, expected) => {
  const work = workspace("mkdir d empty; echo 1 >d/a");
  // Each change must give a new time, however coarse the file system's clock is.
  work.sh("touch ../then; until [ ../now -nt ../then ]; do touch ../now; done");
  const changedAt = statSync(join(work.cwd, "d/a")).ctimeMs;
  vi.setSystemTime(changedAt + 1000);
  const before = await work.take();
  const stored = contents(join(work.repository, "objects"));
  expect(await work.changes({ before, after: await work.take() })).toEqual([]);
  expect(contents(join(work.repository, "objects"))).toEqual(stored);
  work.sh(script);
  expect(listed(await work.changes({ before, after: await work.take() }))).toEqual(expected);
});

test("a huge file is undone, and its patch only names it", async () => {
  const work = workspace("head -c 9000000 /dev/zero | tr '\\0' x >big");
  const step = await work.turn("echo >>big; echo 1 >small");
  const [big, small] = await work.changes(step);
  expect(big.diff).toMatch(/^diff --git a\/big b\/big\nindex .*\nBinary files .* differ\n$/);
  expect(small.diff).toContain("+1\n");
  await work.undo(step);
  expect(statSync(join(work.cwd, "big")).size).toBe(9_000_000);
});

describe("someone else's work", () => {
  test("is named, and never overwritten", async () => {
    const work = workspace("echo 1 | tee a b c >d");
    const step = await work.turn("echo 2 | tee a b >new; rm c");
    work.sh("echo mine | tee a c d >new");
    await expect(work.check(step)).rejects.toMatchObject(conflict('"a", "c", "new"'));
    expect(await work.undo(step)).toEqual(["a", "c", "new"]);
    expect(work.sh("cat a b c d new")).toBe("mine\n1\nmine\nmine\nmine\n");
  });

  test("between two turns is a conflict only in a file that one of them touched", async () => {
    const work = workspace("echo 1 | tee a b >c");
    const first = await work.turn("echo 2 >a");
    work.sh("echo mine | tee a >b");
    const second = await work.turn("echo 3 | tee a >c");
    await expect(work.check(first, second)).rejects.toMatchObject(conflict('"a"'));
    expect(await work.undo(second)).toEqual([]);
    expect(work.sh("cat a b c")).toBe("mine\nmine\n1\n");
  });

  test("between two turns is not among their changes", async () => {
    const work = workspace("echo 1 | tee a >b");
    const first = await work.turn("echo 2 | tee a >passing");
    work.sh("echo mine | tee b >diary");
    const second = await work.turn("echo 3 >a; rm passing");
    expect(await work.changes(first, second)).toMatchObject([{ path: "a", diff: expect.stringContaining("-1\n+3") }]);
  });

  test("in a folder that must become a file again is a conflict", async () => {
    const work = workspace("echo 1 >a");
    const step = await work.turn("rm a; mkdir a; echo 2 >a/b");
    work.sh("echo mine >a/c");
    await expect(work.check(step)).rejects.toMatchObject(conflict('"a"'));
  });

  test("cannot be told from that of a turn whose host died", async () => {
    const work = workspace("echo 1 | tee a >b");
    const died = { before: await work.take(), after: undefined };
    await work.check(died);
    work.sh("echo 2 >a");
    await expect(work.check(died)).rejects.toMatchObject(conflict('"a"'));
    const next = await work.turn("echo 2 >b");
    expect(await work.undo(died, next)).toEqual(["a"]);
    expect(work.sh("cat a b")).toBe("2\n1\n");
  });
});

test.runIf(process.getuid?.() === 0)("what root puts back belongs to the folder's user", async () => {
  const work = workspace("mkdir d; echo 1 | tee a >d/b; chown -R 1234:1234 .; chown 4321 a");
  await work.undo(await work.turn("echo 2 >a; rm -r d"));
  expect(work.sh("stat -c %u:%g a d d/b")).toBe("4321:1234\n1234:1234\n1234:1234\n");
});

test("an undo that was cut off after it had saved a file puts that file back", async () => {
  const work = workspace("echo 1 >a");
  const step = await work.turn("echo 2 >a");
  work.sh("mkdir ../saved; mv a ../saved");
  expect([await work.undo(step), work.sh("cat a ../saved/a")]).toEqual([[], "1\n2\n"]);
});

test("an undo that stopped half-way is finished by the next", async () => {
  const work = workspace("mkdir d; echo 1 | tee a b gone >d/c");
  const before = work.contents();
  const step = await work.turn("echo 2 | tee a b >new; rm -r d gone; echo 2 >d");
  work.sh("echo 1 | tee a >gone; rm d");
  await work.check(step);
  for (const _ of [1, 2]) expect(await work.undo(step)).toEqual([]);
  expect(work.contents()).toEqual(before);
});

describe("ignored files", () => {
  test("are left alone, and those that a turn changed are named", async () => {
    const work = workspace("git init -q; echo '*.log' >.gitignore; echo out/ >.git/info/exclude; echo 1 >a.log");
    const step = await work.turn("echo 2 >a.log; mkdir out new; echo 2 | tee out/a new/b.log >new/c");
    expect(listed(await work.changes(step))).toEqual(["add new/c"]);
    expect(await work.undo(step)).toEqual(["a.log", "new/b.log", "out/a"]);
    expect(work.sh("cat a.log out/a new/*")).toBe("2\n2\n2\n");
  });

  test("stay when a turn changes the rules", async () => {
    const work = workspace("printf '.env\\nout/\\n' >.gitignore; mkdir out; echo 1 | tee .env out/a >b");
    const before = work.contents();
    const step = await work.turn("echo b >.gitignore");
    expect(listed(await work.changes(step))).toEqual(["update .gitignore"]);
    expect(await work.undo(step)).toEqual([]);
    expect(work.contents()).toEqual(before);
  });

  test("come back if the turn changed them and made them ignored, and are left alone from then on", async () => {
    const work = workspace("mkdir out; echo 1 | tee a out/b >out/c");
    const step = await work.turn("printf 'a\\nout\\n' >.gitignore; echo 2 | tee a out/b >out/new; rm out/c");
    const changes = ["add .gitignore", "update a", "update out/b", "delete out/c"];
    expect(listed(await work.changes(step))).toEqual(changes);
    expect(await work.changes(await work.turn("echo 3 >a"))).toEqual([]);
    work.sh("echo 2 >a");
    expect(await work.undo(step)).toEqual(["out/new"]);
    expect(work.sh("cat a out/b out/c out/new")).toBe("1\n1\n1\n2\n");
  });

  test.each([
    ["renamed", ["mv .env local"], "local", [".env"]],
    ["renamed and rewritten", ["mv .env local; sed -i s/y/y!/ local"], "local", [".env"]],
    ["moved over another file and edited", ["mv .env a; echo more >>a"], "a", [".env"]],
    ["moved with their folder", ["mv app server"], "server/data/db", ["app/data/"]],
    ["moved out of their folder", ["mv app/data/db ."], "db", ["app/data/"]],
    ["moved in from outside", ["mv ../download b"], "b", []],
    ["renamed twice", ["mv .env local", "mv local again"], "again", [".env"]],
  ])("are saved by an undo once they were %s", async (_, scripts, name, left) => {
    const work = workspace(`printf '.env\\n/app/data\\n' >.gitignore; mkdir -p app/data
      echo 1 | tee a >app/main; echo only | tee .env ../download >app/data/db`);
    const steps = [];
    for (const script of scripts) steps.push(await work.turn(script));
    expect(await work.undo(...steps)).toEqual(left);
    expect(readFileSync(join(work.saved, name), "utf8")).toMatch(/^only/);
  });

  test("are named only for what changed during the turns, however deep it lies", async () => {
    const work = workspace("echo out >.gitignore; mkdir -p out/x/y; echo 1 | tee out/x/y/a out/x/y/b >out/c");
    const step = await work.turn("echo 2 >out/x/y/a");
    work.sh("touch ../then; until [ ../now -nt ../then ]; do touch ../now; done; echo mine >out/c");
    expect(await work.undo(step)).toEqual(["out/x/y/a"]);
    expect(await work.undo(await work.turn("mkdir out/many; cd out/many; touch $(seq 200)"))).toEqual(["out/many/"]);
  });

  test.each([
    ["a linked worktree", "git init -q ../main; cd ../main; fill; git worktree add -q ../work/tree", "tree"],
    [
      "a submodule",
      'git init -q ../lib; (cd ../lib; fill); git init -q; git -c protocol.file.allow=always submodule -q add "$PWD/../lib" tree',
      ".",
    ],
  ])("count if %s tracks them", async (_, setup, within) => {
    const fill = "fill() { mkdir out; echo 1 >out/a; commit; echo out >.gitignore; commit; }";
    const work = workspace(`${fill}; ${setup}`, { within });
    const out = join(work.root, "work/tree/out");
    expect(await work.undo(await work.turn(`echo 2 >${out}/a`))).toEqual([]);
    expect(readFileSync(join(out, "a"), "utf8")).toBe("1\n");
  });

  test("count if the user's repository tracks them", async () => {
    const work = workspace("git init -q; mkdir out; echo 1 >out/a; commit; echo out >.gitignore");
    expect(listed(await work.changes(await work.turn("echo 2 | tee out/a >out/b")))).toEqual(["update out/a"]);
  });
});

describe("the user's repositories", () => {
  test("are untouched, and the files of nested ones and submodules count", async () => {
    const work = workspace(`git init -q ../lib; (cd ../lib; echo 1 >a; commit); git init -q
      git -c protocol.file.allow=always submodule -q add "$PWD/../lib" module; echo 1 >a; commit
      git init -q nested; echo 1 >nested/a; echo 2 >a; git add a`);
    const before = work.contents();
    const step = await work.turn("echo 3 | tee a nested/a >module/a");
    expect(listed(await work.changes(step))).toEqual(["update a", "update module/a", "update nested/a"]);
    await work.undo(step);
    expect(work.contents()).toEqual(before);
  });

  test("give their rules to a subfolder, where the patch applies", async () => {
    const work = workspace("git init -q; echo '*.log' >.gitignore; mkdir sub; echo 1 >sub/a", { within: "sub" });
    const step = await work.turn("echo 2 | tee a a.log >../outside");
    const changes = await work.changes(step);
    expect(listed(changes)).toEqual(["update a"]);
    await work.undo(step);
    expect(work.sh("cat a; git apply; cat a ../outside", joined(changes))).toBe("1\n2\n2\n");
  });

  test("do not hide a working folder that they ignore as a whole", async () => {
    const work = workspace("git init -q; echo '*' >.gitignore; mkdir sub", { within: "sub" });
    expect(listed(await work.changes(await work.turn("echo 1 >a")))).toEqual(["add a"]);
  });
});

describe("what the agent wrote", () => {
  test("is not run, and converts nothing", async () => {
    const work = workspace("git init -q; git init -q nested; printf '$Id: x $\\r\\n' | tee a >nested/a", {
      checkpoints: "work/checkpoints",
    });
    const mark = join(work.root, "ran");
    const program = join(work.cwd, "bin", "git");
    await work.take();
    work.sh(`mkdir bin checkpoints/hooks; printf '#!/bin/sh\\ntouch ${mark}\\n' >bin/git; chmod +x bin/git
      echo '* text eol=lf ident filter=x diff=x working-tree-encoding=UTF-16' >.gitattributes
      for key in core.fsmonitor filter.x.clean filter.x.smudge diff.x.textconv diff.external; do
        for file in .git/config nested/.git/config .gitconfig checkpoints/config; do git config -f $file $key ${program}; done
      done
      : >checkpoints/info/attributes; cp bin/git checkpoints/hooks/post-index-change`);
    const before = readFileSync(join(work.cwd, "a"));
    const first = await work.take();
    work.sh("echo 2 | tee a >nested/a");
    vi.stubEnv("PATH", `bin:${work.cwd}/bin:${process.env.PATH}`);
    vi.stubEnv("HOME", work.cwd);
    vi.stubEnv("GIT_CONFIG_PARAMETERS", `'core.fsmonitor=${program}'`);
    vi.stubEnv("GIT_OBJECT_DIRECTORY", mark);
    const step = { before: first, after: await work.take() };
    const changes = await work.changes(step);
    expect(listed(changes)).toEqual(["update a", "update nested/a"]);
    expect(changes[0].diff).toContain("-$Id: x $\r\n+2\n");
    await work.undo(step);
    expect(readFileSync(join(work.cwd, "a"))).toEqual(before);
    expect(existsSync(mark)).toBe(false);
  });

  test("leads nowhere outside by a link", async () => {
    const work = workspace("mkdir d ../outside; echo 1 | tee d/a b >c; echo private | tee ../outside/a >../outside/b");
    const [before, outside] = [work.contents(), contents(join(work.root, "outside"))];
    const step = await work.turn("rm -r d b; ln -s ../outside d; ln -s ../outside/b b");
    expect(joined(await work.changes(step))).not.toContain("private");
    expect(await work.undo(step)).toEqual([]);
    expect(work.contents()).toEqual(before);

    const deleted = await work.turn("rm d/a");
    work.sh("rmdir d; ln -s ../outside d");
    expect(await work.undo(deleted)).toEqual(["d/a"]);
    expect(contents(join(work.root, "outside"))).toEqual(outside);
  });

  test("is refused if it is a link among the checkpoints", async () => {
    const work = workspace("mkdir ../outside", { checkpoints: "work/checkpoints" });
    await expect(work.turn("rm -r checkpoints/objects; ln -s ../../outside checkpoints/objects")).rejects.toThrow(
      /is a link/,
    );
    expect(contents(join(work.root, "outside"))).toEqual({});
  });

  test("does not make git wait on a named pipe", async () => {
    const work = workspace("echo 1 >a");
    expect(await work.changes(await work.turn("mkfifo pipe"))).toEqual([]);
    expect(listed(await work.changes(await work.turn("rm a; mkfifo a")))).toEqual(["delete a"]);
  });

  test.each([
    [
      "pipes where git would read",
      "mkdir -p d/.git/info; mkfifo .gitignore .gitattributes .gitmodules d/.git/index d/.git/info/exclude",
    ],
    ["a pipe in a repository where a file was", "rm b; mkdir -p b/.git/refs b/.git/objects; mkfifo b/.git/HEAD"],
    ["a pipe for .git", "mkfifo .git"],
    ["a .git file that makes no sense", "printf 'gitdir: \\0' >.git; mkdir d; echo 'gitdir: ../a' >d/.git"],
    ["a link that git refuses", "ln -s a .gitmodules"],
    ["a tree 120 deep", "for i in $(seq 120); do mkdir d; cd d; done; echo 1 >file"],
    ["a tree 500 deep", "mkdir -p $(printf 'd/%.0s' $(seq 500))"],
    [
      "a path longer than the system takes",
      "n=$(printf 'x%.0s' $(seq 50)); mkdir d; for i in $(seq 120); do mkdir e; mv d e/$n; mv e d; done",
    ],
    [
      "a pattern that is slow to match",
      "echo '*a*a*a*a*a*a*a*a*a*a*a*a*b' >.gitignore; touch $(printf 'a%.0s' $(seq 200))",
    ],
    ["a sparse file of 8 GiB", "truncate -s 8G big .gitignore"],
  ])("stops no checkpoint and no undo: %s", async (_, script) => {
    const work = workspace("echo 1 | tee a >b");
    onTestFinished(() => void work.sh("rm -rf d"));
    const steps = [await work.turn(`echo 2 >a; ${script}`), await work.turn("echo 3 >a")];
    expect(listed(await work.changes(steps[1]))).toEqual(["update a"]);
    expect(listed(await work.changes(...steps))).toContain("update a");
    await work.undo(...steps);
    expect(work.sh("cat a")).toBe("1\n");
  });
});

test.each([
  ["stale locks", 'touch index.lock; for f in indexes/*; do touch "$f.lock"; done'],
  ["a damaged index", 'for f in indexes/*; do echo x >"$f"; done'],
  ["a damaged cache", "echo { >latest"],
])("checkpoints go on after %s", async (_, damage) => {
  const work = workspace("echo 1 | tee a >b");
  const before = await work.take();
  shell(work.repository, damage);
  work.sh("echo 2 >a");
  expect(listed(await work.changes({ before, after: await work.take() }))).toEqual(["update a"]);
});

describe("limits", () => {
  test("a file past a limit is left out, and named by an undo", async () => {
    const work = workspace("echo 1 >grows", { limits: { maxCheckpointFileBytes: 100, maxCheckpointBytes: 150 } });
    const step = await work.turn("truncate -s 101 big grows; truncate -s 100 first second");
    expect(listed(await work.changes(step))).toEqual(["add first"]);
    expect(await work.undo(step)).toEqual(["big", "grows", "second"]);
  });

  test("too many files are refused, and ignored ones do not count", async () => {
    const work = workspace("mkdir d; cd d; touch $(seq 20)", { limits: { maxCheckpointFiles: 10 } });
    await expect(work.take()).rejects.toMatchObject({ kind: "LimitExceeded", code: "checkpointFailed" });
    work.sh("echo d >.gitignore");
    expect(listed(await work.changes(await work.turn("touch a")))).toEqual(["add a"]);
  });
});

test("a folder with more names than are sorted or patched at once is listed in order", async () => {
  const work = workspace();
  const changes = await work.changes(await work.turn("touch $(seq 4500)"));
  expect(changes.map(({ path }) => path)).toEqual(Array.from({ length: 4500 }, (_, n) => `${n + 1}`).sort());
  expect(changes.filter(({ path, diff }) => !diff.startsWith(`diff --git a/${path} `))).toEqual([]);
});

test("a folder that has not changed is not walked again", async () => {
  const work = workspace("mkdir d; echo 1 | tee a >d/b; ln -s a link; chmod +x a");
  vi.setSystemTime(Date.now() + 5000);
  await work.take();
  const latest = readFileSync(join(work.repository, "latest"));
  await work.take();
  expect(readFileSync(join(work.repository, "latest"))).toEqual(latest);
});

test.runIf(existsSync("/dev/shm"))("what is saved on another file system keeps its bytes and mode", async () => {
  const work = workspace("echo 1 >a");
  const home = mkdtempSync("/dev/shm/codex-host-test-");
  onTestFinished(() => rmSync(home, { recursive: true }));
  Object.assign(work.place, { repository: join(home, "checkpoints"), scratch: join(home, "scratch") });
  const saved = join(home, "saved");
  const step = await work.turn("echo 2 >a; chmod 700 a; ln -s a link");
  const after = work.contents();
  await undo(work.place, [step], saved);
  expect([contents(saved), work.sh("cat *")]).toEqual([after, "1\n"]);
});

test("checkpoints in format 1 are listed and undone, together with later ones", async () => {
  const work = workspace(
    `tar xpzf ${fileURLToPath(new URL("../../fixtures/checkpoints-format-1.tar.gz", import.meta.url))} -C ..`,
  );
  const { steps, changes } = JSON.parse(readFileSync(join(work.root, "turns.json"), "utf8"));
  expect(await work.changes(...steps)).toEqual(changes);
  expect(await work.undo(...steps, await work.turn("echo 4 >a"))).toEqual([]);
  const first = workspace(`mkdir -p d/e empty out; echo out/ >.gitignore; echo 1 | tee a d/b d/e/c out/x >secret
    chmod 600 secret; chmod 700 d; ln -s a link`);
  expect(work.contents()).toEqual(first.contents());
});

test("each failure has its code", async () => {
  const work = workspace();
  const missing = { kind: "InvalidArgument", code: "checkpointMissing" };
  await expect(work.changes({ before: "../config", after: "../config" })).rejects.toMatchObject(missing);
  await expect(work.undo({ before: await work.take(), after: "0".repeat(64) })).rejects.toMatchObject(missing);
  const nowhere = takeState({ ...work.place, cwd: join(work.root, "nowhere") });
  await expect(nowhere).rejects.toMatchObject({ kind: "Store", code: "checkpointFailed" });
  vi.stubEnv("PATH", work.root);
  await expect(work.take()).rejects.toMatchObject({ kind: "Unsupported", code: "gitMissing" });
});
