import { mkdirSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import fc from "fast-check";
import { expect, test } from "vitest";
import { workspace } from "./folder.js";

test("a checkpoint ignores just what git ignores", async () => {
  const files = ["a", "ab", "a.b", "B1", "a b", "#a", "!a", "*", "[a]", "é"];
  const folders = ["", "b/", "b/b/", "b/b/ba/", "ba/"];
  const pieces = ["a", "b", "b/", "ba", ".", "*", "*", "?", "/", "/**", " ", "\\ ", "\\*", "\\#", "\\!", "#", "é"];
  const sets = ["[ab]", "[!a]", "[a-c]", "[[:upper:]]", "[]a]", "[", "\\[a]"];
  const line = fc
    .tuple(
      fc.constantFrom("", "", "", "!", "/", "**/", "b/**/"),
      fc.array(fc.constantFrom(...pieces, ...pieces, ...sets), { minLength: 1, maxLength: 3 }),
    )
    .map(([start, rest]) => start + rest.join(""))
    // Git's versions disagree on two stars that are not a whole name.
    .filter((text) => !/[^/!]\*\*|\*\*[^/]/.test(text));
  const text = fc
    .tuple(fc.constantFrom("", "\ufeff"), fc.array(line, { minLength: 1, maxLength: 5 }), fc.constantFrom("\n", "\r\n"))
    .map(([mark, lines, end]) => mark + lines.join(end));
  const work = workspace("git init -q");
  const empty = await work.take();
  // Each case has a folder of its own, so that one checkpoint and one git cover them all.
  for (const [place, [outer, inner]] of fc.sample(fc.tuple(text, text), { seed: 3, numRuns: 120 }).entries()) {
    for (const folder of folders) {
      mkdirSync(join(work.cwd, `${place}`, folder), { recursive: true });
      for (const file of files) writeFileSync(join(work.cwd, `${place}`, folder, file), "");
    }
    writeFileSync(join(work.cwd, `${place}/.gitignore`), outer);
    writeFileSync(join(work.cwd, `${place}/b/.gitignore`), inner);
  }
  const ours = new Set((await work.changes({ before: empty, after: await work.take() })).map(({ path }) => path));
  const gits = new Set(work.sh("git ls-files -z --others --exclude-standard").split("\0").slice(0, -1));
  const differing = [...ours, ...gits].filter((path) => ours.has(path) !== gits.has(path));
  expect(
    differing.slice(0, 3).map((path) => [path, work.sh(`cd ${path.split("/")[0]}; head .gitignore b/.gitignore`)]),
  ).toEqual([]);
  expect(gits.size).toBeLessThan(5500);
});
