import { existsSync, mkdirSync, mkdtempSync, readFileSync, rmSync, symlinkSync, writeFileSync } from "node:fs";
import { tmpdir } from "node:os";
import { dirname, join } from "node:path";
import { execa } from "execa";
import { transformWithOxc } from "vite";
import { expect, onTestFinished, test } from "vitest";
import { offlineCodex } from "../../src/testkit/index.js";
import { pages, proseOf, root, samplesOf } from "./pages.js";

test("every TypeScript sample type-checks against the package's exports", async () => {
  const project = newProject();
  const files = pages().flatMap((page) =>
    samplesOf(page)
      .filter(({ isTyped }) => isTyped)
      .map(({ code, line }) => {
        const file = join(project, `${page}.${line}.ts`);
        mkdirSync(dirname(file), { recursive: true });
        // Padded, so that an error's line number is the page's.
        writeFileSync(file, "\n".repeat(line) + code);
        return file;
      }),
  );
  const compilerOptions = { noEmit: true, declaration: false, rootDir: "." };
  const tsconfig = { extends: join(root, "tsconfig.json"), compilerOptions, files, include: [] };
  writeFileSync(join(project, "tsconfig.json"), JSON.stringify(tsconfig));

  const { all, exitCode } = await execa("tsc", { cwd: project, preferLocal: true, all: true, reject: false });
  expect(files).not.toEqual([]);
  expect(all).toBe("");
  expect(exitCode).toBe(0);
});

const runnable = pages().flatMap((page) =>
  samplesOf(page).flatMap(({ runs, ...sample }) => (runs ? { page, ...sample } : [])),
);

test.each(runnable)("the sample at $page:$line runs to its end", async ({ code }) => {
  const { code: input } = await transformWithOxc(code, "sample.ts");
  // A sample that is written for the reader's own login gets a scripted model in its place.
  const codex = await offlineCodex(() => "Done.");
  onTestFinished(() => codex.close());
  const cwd = newProject();
  const env = { PATH: process.env.PATH, HOME: mkdtempSync(join(cwd, "home-")), ...codex.options.env };
  const options = { cwd, env, extendEnv: false, input, reject: false };
  const { stderr, exitCode } = await execa("node", ["--input-type=module"], options);
  expect({ stderr, exitCode }).toEqual({ stderr: "", exitCode: 0 });
});

test("a JavaScript sample, which no compiler checks, is run", () => {
  expect(
    pages()
      .flatMap(samplesOf)
      .filter(({ isTyped, runs }) => !isTyped && !runs),
  ).toEqual([]);
});

test("every relative link leads to a file, and to a heading if it names one", () => {
  const broken = pages().flatMap((page) =>
    linksOf(page)
      .filter((link) => !resolves(page, link))
      .map((link) => `${page}: ${link}`),
  );
  expect(broken).toEqual([]);
});

test("the README lists every page at the top of docs/", () => {
  const listed = pages().filter((page) => dirname(page) === "docs");
  expect(linksOf("README.md").map((link) => join(link))).toEqual(expect.arrayContaining(listed));
});

/** A throwaway folder. The package's own manifest lets a sample import it by name, through `exports` and no other way. */
function newProject() {
  const project = mkdtempSync(join(tmpdir(), "codex-host-docs-"));
  onTestFinished(() => rmSync(project, { recursive: true }));
  writeFileSync(join(project, "package.json"), readFileSync(join(root, "package.json")));
  for (const folder of ["dist", "node_modules"]) symlinkSync(join(root, folder), join(project, folder), "junction");
  return project;
}

function linksOf(page) {
  const prose = proseOf(page).replace(/`[^`\n]*`/g, "");
  return [...prose.matchAll(/\]\(([^)\s]+)[^)]*\)|^\[[^\]]+\]: +(\S+)/gm)]
    .map((match) => match[1] ?? match[2])
    .filter((link) => !URL.canParse(link));
}

function resolves(page, link) {
  const [path, anchor] = link.split("#").map(decodeURIComponent);
  const target = path ? join(dirname(page), path) : page;
  if (!existsSync(join(root, target))) return false;
  if (!anchor || !target.endsWith(".md")) return true;
  const slug = (heading) =>
    heading
      .toLowerCase()
      .replace(/[^\p{L}\p{N} _-]/gu, "")
      .replaceAll(" ", "-");
  return [...proseOf(target).matchAll(/^#+ (.*)/gm)].some((match) => slug(match[1]) === anchor);
}
