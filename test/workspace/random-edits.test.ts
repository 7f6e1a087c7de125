import { chmodSync, lstatSync, mkdirSync, renameSync, rmSync, symlinkSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import fc from "fast-check";
import { expect, test } from "vitest";
import { undo } from "../../src/workspace/index.js";
import { contents, workspace } from "./folder.js";

const path = fc.array(fc.constantFrom("a", "a.b", "-x", "*", "n\nl", "\xff"), { minLength: 1, maxLength: 3 });
const edit = fc.record({
  kind: fc.constantFrom("write", "write", "write", "remove", "move", "link", "chmod", "folder"),
  path,
  other: path,
  bytes: fc.oneof(fc.uint8Array(), fc.constantFrom("", "1\n", "2\n", "1\r\n2")),
  mode: fc.constantFrom(0o600, 0o644, 0o664, 0o700, 0o755),
});
const edits = fc.array(edit, { minLength: 1, maxLength: 6 });

function apply(cwd, { kind, path, other, bytes, mode }) {
  const place = (names) => Buffer.concat([Buffer.from(`${cwd}/`), Buffer.from(names.join("/"), "latin1")]);
  const look = (names) => lstatSync(place(names), { throwIfNoEntry: false });
  const remove = (names) => rmSync(place(names), { recursive: true, force: true });
  const makeFolder = (names) => {
    for (let depth = 1; depth <= names.length; depth++) {
      if (look(names.slice(0, depth))?.isDirectory()) continue;
      remove(names.slice(0, depth));
      mkdirSync(place(names.slice(0, depth)));
    }
  };
  // The short paths are those most likely to exist.
  const top = path.slice(0, 1);
  if (kind === "remove") return remove(top);
  if (kind === "folder") return makeFolder(path);
  if (kind === "chmod") return look(top)?.isFile() && chmodSync(place(top), mode);
  if (kind === "move" && (!look(top) || other[0] === top[0])) return;
  const target = kind === "move" ? other : path;
  makeFolder(target.slice(0, -1));
  if (kind !== "write" || !look(target)?.isFile()) remove(target);
  if (kind === "move") renameSync(place(top), place(target));
  if (kind === "link") symlinkSync("a", place(target));
  if (kind === "write") writeFileSync(place(target), bytes, { mode });
}

test("random edits over several turns are undone to any of them, byte for byte", async () => {
  const turns = fc.array(edits, { minLength: 1, maxLength: 4 });
  const property = fc.asyncProperty(edits, turns, fc.nat(), async (setup, turns, pick) => {
    const work = workspace();
    for (const each of setup) apply(work.cwd, each);
    const [steps, seen] = [[], []];
    for (const turn of turns) {
      seen.push(work.contents());
      const before = await work.take();
      for (const each of turn) apply(work.cwd, each);
      steps.push({ before, after: await work.take() });
    }
    const first = pick % steps.length;
    await work.check(...steps.slice(first));
    for (const _ of ["once", "again"]) {
      expect(await work.undo(...steps.slice(first))).toEqual([]);
      expect(work.contents()).toEqual(seen[first]);
    }
    expect(await work.changes({ before: steps[first].before, after: await work.take() })).toEqual([]);
  });
  await fc.assert(property, { seed: 16, numRuns: 20 });
});

test("whatever the edits, moves, links, ignore rules and rewinds, each file stays in its place or is saved under its path", async () => {
  const rules = fc.subarray(["a", "/a.b", "-x/", "*.b", "!a.b", "\\*", "a/*", ".gitignore"]);
  const action = fc.oneof(
    { weight: 5, arbitrary: edit },
    fc.record({ folder: fc.constantFrom([], [], ["a"], ["-x"]), rules }),
  );
  const actions = (minLength, maxLength) => fc.array(action, { minLength, maxLength });
  const round = fc.record({ turn: actions(2, 6), meanwhile: actions(0, 2), rewinds: fc.nat(3) });
  let [written, savedFiles] = [0, 0];
  const property = fc.asyncProperty(
    actions(4, 8),
    fc.array(round, { minLength: 2, maxLength: 4 }),
    async (setup, rounds) => {
      const work = workspace();
      // Each write has bytes of its own, so no other file can stand in for one that is lost.
      const act = ({ folder, rules, ...each }) =>
        apply(
          work.cwd,
          rules
            ? { kind: "write", path: [...folder, ".gitignore"], bytes: `${rules.join("\n")}\n#${written++}` }
            : { ...each, bytes: `${written++}` },
        );
      setup.forEach(act);
      const steps = [];
      for (const [place, { turn, meanwhile, rewinds }] of rounds.entries()) {
        const before = await work.take();
        turn.forEach(act);
        steps.push({ before, after: await work.take({ endsTurn: true }) });
        meanwhile.forEach(act);
        if (rewinds === 0) continue;
        const [had, folder] = [work.contents(), join(work.root, `saved-${place}`)];
        await undo(work.place, steps.splice(-rewinds), folder);
        const [now, saved] = [work.contents(), contents(folder)];
        const files = Object.entries(had).filter(([, what]) => !what.startsWith("4"));
        expect(files.filter(([path, what]) => now[path] !== what && saved[path] !== what)).toEqual([]);
        savedFiles += files.filter(([path, what]) => saved[path] === what).length;
      }
    },
  );
  await fc.assert(property, { seed: 25, numRuns: 20 });
  expect(savedFiles).toBeGreaterThan(20);
});
