import { spawn, spawnSync } from "node:child_process";
import { once } from "node:events";
import { createReadStream, existsSync, readdirSync } from "node:fs";
import { join } from "node:path";
import { PassThrough, Readable } from "node:stream";
import { text } from "node:stream/consumers";
import { expect, test, vi } from "vitest";
import { sqliteStore } from "../../src/store/sqlite/index.js";
import { ownName, UPLOAD } from "../../src/workspace/leftovers.js";
import { listening } from "../support/listening.js";
import { onFake, open, startCodex } from "../support/open.js";
import { scratch } from "../support/scratch.js";
import { obey, swapper } from "./agent.js";
import { contents, shell } from "./folder.js";

/** The files of a key whose folder `setup` has filled. Beside that folder is one called `outside`. */
async function filesIn(setup = ":", options = (_cwd) => ({})) {
  const root = scratch({ "outside/secret": "private" });
  shell(root, `mkdir work; cd work; ${setup}`);
  const [cwd, outside] = [join(root, "work"), join(root, "outside")];
  const { adapter } = await onFake({ cwd, builtinTools: false, ...options(cwd) });
  return { adapter, cwd, outside, files: adapter.files("alpha") };
}
const codeOf = (promise) =>
  promise.then(
    () => "no error",
    (error) => error.code ?? error.kind,
  );

test("an isolated key takes an upload and hands back a file, through a process that does not own it, in a turn too", async () => {
  const [cwd, codex] = [scratch(), await startCodex(obey)];
  const store = join(scratch(), "store.db");
  const options = () => ({
    ...codex.options,
    cwd,
    sandbox: "workspace-write",
    isolation: true,
    store: sqliteStore(store),
  });
  const [owner, files] = [await open(options()), (await open(options())).files("alpha")];
  const turn = await owner.startTurn(
    "alpha",
    "$ until [ -e in/a.txt ]; do sleep 0.05; done; mkdir out; tr a-z A-Z <in/a.txt >out/b.txt",
  );
  await files.write("in/a.txt", "hello");
  await turn.result();
  expect(await files.list("out")).toEqual([
    { name: "b.txt", path: "out/b.txt", type: "file", size: 5, modifiedAt: expect.any(Date) },
  ]);
  expect(String(await files.read("out/b.txt"))).toBe("HELLO");
  for (const _ of ["once", "again"]) await files.remove("in");
  expect(existsSync(join(cwd, "in"))).toBe(false);
});

test("it works over `connect`", async () => {
  const [cwd, codex] = [scratch(), await startCodex(obey)];
  const adapter = await open({ connect: (await listening(codex)).direct, cwd, sandbox: "workspace-write" });
  await adapter.files("alpha").write("a", "up and down");
  await adapter.run("alpha", "$ cp a b");
  expect(String(await adapter.files("alpha").read("b"))).toBe("up and down");
});

test("strings, bytes and streams of each kind are written, and a file that is replaced keeps its mode", async () => {
  const { files, cwd } = await filesIn("echo old >run; chmod 750 run");
  const all = {
    "é ü": "é",
    bytes: Buffer.from("é"),
    run: Readable.from(["é"]),
    "a/../web": new Blob(["é"]).stream(),
    empty: "",
  };
  for (const [path, data] of Object.entries(all)) await files.write(path, data);
  const entries = await files.list();
  expect(entries.map(({ path, size }) => `${path} ${size}`)).toEqual(["bytes 2", "empty 0", "run 2", "web 2", "é ü 2"]);
  for (const { path, size } of entries) expect(await text(await files.stream(path))).toBe(size ? "é" : "");
  expect(contents(cwd).run).toMatch(/^100750/);
});

test("a write past the limit, or from a stream that fails, leaves the old file and nothing else", async () => {
  const { files, cwd } = await filesIn("echo old >a; truncate -s 8G big", () => ({ limits: { maxFileBytes: 10 } }));
  async function* endless() {
    for (;;) yield "more";
  }
  const tries = [files.write("a", "é".repeat(6)), files.write("a", endless()), files.read("big"), files.stream("big")];
  expect(await Promise.all(tries.map(codeOf))).toEqual(Array(4).fill("fileTooLarge"));
  await expect(files.write("a", createReadStream(join(cwd, "none")))).rejects.toMatchObject({ code: "fileFailed" });
  expect([readdirSync(cwd), String(await files.read("a"))]).toEqual([["a", "big"], "old\n"]);
});

test("an unfinished upload is not listed, and one that a killed host left is deleted", async () => {
  const { files, cwd } = await filesIn();
  const dead = UPLOAD + ownName().replace(/\d+/, String(spawnSync("true").pid));
  shell(cwd, `touch ${dead}`);
  const body = new PassThrough();
  const writing = files.write("a", body);
  await vi.waitUntil(() => readdirSync(cwd).some((name) => name !== dead), 30_000);
  expect(await files.list()).toEqual([]);
  body.end("whole");
  await writing;
  expect(readdirSync(cwd)).toEqual(["a"]);
});

test("no path and no link leads out, and a link that stays inside is followed", async () => {
  const { files, cwd, outside } =
    await filesIn(`mkdir -p d/e; echo own >d/a; ln -s ../outside up; ln -s "$PWD/../outside" far
    ln -s ../outside/secret file; ln -s ../outside/new dangling; ln -s .. d/e/back; ln -s "$PWD/d/a" near; ln ../outside/secret hard`);
  const before = contents(outside);
  for (const path of [
    "../outside/secret",
    "d/../../outside/secret",
    join(outside, "secret"),
    "up/secret",
    "far/secret",
    "file",
    "dangling",
  ]) {
    const tries = [files.read(path), files.write(path, "x"), files.list(path)];
    if (path.includes("/")) tries.push(files.remove(path));
    expect([path, ...new Set(await Promise.all(tries.map(codeOf)))]).toEqual([path, "outsideFolder"]);
  }
  for (const path of ["near", "d/e/back/a"]) expect(String(await files.read(path))).toBe("own\n");
  expect((await files.list("d/e/back")).map(({ path, type }) => `${type} ${path}`)).toEqual(["file d/a", "folder d/e"]);
  await files.write("hard", "x");
  shell(cwd, "ln -s ../../outside d/out");
  for (const path of ["up", "file", "d"]) await files.remove(path);
  expect([contents(outside), readdirSync(cwd)]).toEqual([before, ["dangling", "far", "hard", "near"]]);
});

test("each wrong path has its code, and the store and git's settings are out of reach", async () => {
  const setup = "mkdir -p d state .git/hooks; touch a; mkfifo pipe; ln -s loop loop; ln -s .git/hooks in";
  const { files } = await filesIn(setup, (cwd) => ({ store: sqliteStore(join(cwd, "state/store.db")) }));
  const cases = {
    fileMissing: [files.read("none"), files.list("none/d"), files.read("loop")],
    wrongFileType: [
      files.read("d"),
      files.read("pipe"),
      files.list("a"),
      files.write("d", ""),
      files.write("a/b", ""),
      files.write("", ""),
    ],
    pathProtected: [
      files.read("state/store.db-wal"),
      files.remove("state"),
      files.remove("."),
      files.write("in/pre-commit", ""),
    ],
    InvalidArgument: [files.read("a\0"), files.read(undefined), files.write("b", 1), files.write("x".repeat(300), "")],
  };
  const found = await Promise.all(Object.values(cases).map((tries) => Promise.all(tries.map(codeOf))));
  expect(found.map((codes) => [...new Set(codes)].join())).toEqual(Object.keys(cases));
  expect(await files.list("state")).toEqual([]);
});

test("a key with no folder, and a closed adapter, are refused", async () => {
  const { adapter } = await onFake({ builtinTools: false });
  await expect(adapter.files("alpha").list()).rejects.toMatchObject({ code: "cwdMissing" });
  await adapter.close();
  await expect(adapter.files("alpha").list()).rejects.toMatchObject({ kind: "Unavailable" });
});

test("a folder that keeps being swapped for a link leads no read, write, list or removal out", async () => {
  const { files, cwd, outside } = await filesIn("mkdir d; echo own >d/secret; echo private >../outside/other");
  const before = contents(outside);
  const child = spawn(process.execPath, ["-e", swapper(outside)], { cwd, stdio: "ignore" });
  const exited = once(child, "exit");
  await vi.waitUntil(() => existsSync(join(cwd, "swapping")), 30_000);
  const seen = new Set();
  const note = (promise) =>
    promise.then(
      (value) => seen.add(String(value)),
      (error) => seen.add(error.code),
    );
  try {
    for (let round = 0; round < 300 || !seen.has("own\n") || !seen.has("outsideFolder"); round++) {
      await note(files.read("d/secret"));
      await note(files.list("d").then((entries) => entries.map(({ name }) => name)));
      await note(files.remove("d/other"));
    }
    for (let round = 0; round < 100; round++) await note(files.write("d/secret", "own\n"));
  } finally {
    child.kill();
    await exited;
  }
  expect([...seen].join()).not.toMatch(/private|other/);
  expect(contents(outside)).toEqual(before);
});
