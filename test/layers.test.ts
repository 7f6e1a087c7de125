import { readdirSync, readFileSync } from "node:fs";
import { join, posix } from "node:path";
import { expect, test } from "vitest";
import { root } from "./docs/pages.js";

/** A folder may import those after it. Files at the top of `src/` are shared, and import none. */
const ORDER =
  "testkit cli integrations shim adapter features keys settings servers dialects process rpc tools store workspace conversations".split(
    " ",
  );
const ENTRY_POINTS = ["index.ts", "protocol.ts"];

const files = readdirSync(join(root, "src"), { recursive: true })
  .filter((name) => name.endsWith(".ts"))
  .map((name) => {
    const path = name.replaceAll("\\", "/");
    const text = readFileSync(join(root, "src", name), "utf8");
    const targets = Array.from(text.matchAll(/(?:from |import\()"(\.[^"]*)\.js"/g), ([, target]) => target);
    return { path, text, imports: targets.map((target) => `${posix.join(posix.dirname(path), target)}.ts`) };
  });

function rankOf(path) {
  if (ENTRY_POINTS.includes(path)) return ORDER.indexOf("shim") - 0.5;
  return path.includes("/") ? ORDER.indexOf(path.split("/")[0]) : ORDER.length;
}

test("imports point from the front towards the wire, and never back", () => {
  const back = files.flatMap(({ path, imports }) =>
    imports.filter((to) => rankOf(to) < rankOf(path)).map((to) => `${path} → ${to}`),
  );
  expect(back).toEqual([]);
  expect(files.filter(({ path }) => rankOf(path) < 0)).toEqual([]);
});

test("the command line imports only the package's entry points and the shared helpers", () => {
  const inner = files
    .filter(({ path }) => path.startsWith("cli/"))
    .flatMap(({ imports }) => imports.filter((to) => !/^(cli\/.*|[^/]*|store\/sqlite\/index\.ts)$/.test(to)));
  expect(inner).toEqual([]);
});

test("the Shim and the integrations drive an adapter only through its public methods", () => {
  const fronts = files.filter(({ path }) => /^(shim|integrations)\//.test(path));
  const inner = /^import (?!type )[^;]*from "[./]*\/(keys|features|servers|dialects|process|rpc)\/|\binternals\b/m;
  expect(fronts.filter(({ text }) => inner.test(text)).map(({ path }) => path)).toEqual([]);
});

test("no dialect imports from another", () => {
  const dialectOf = (path) => /^dialects\/(?!shared\/|contract\/)([^/]+)\//.exec(path)?.[1];
  const crossing = files
    .filter(({ path }) => /^dialects\/[^/]+\//.test(path))
    .flatMap(({ path, imports }) =>
      imports.filter((to) => dialectOf(to) && dialectOf(to) !== dialectOf(path)).map((to) => `${path} → ${to}`),
    );
  expect(crossing).toEqual([]);
});

test("the core names no dialect, integration or way to connect", () => {
  const core = files.filter(({ path }) => /^(keys|conversations)\//.test(path));
  const naming = core.filter(({ text }) => /temporal|vv-agent|\bconnect(ed)?\b|codex(?!-host)/i.test(text));
  expect(naming.map(({ path }) => path)).toEqual([]);
});

test("the state machines and their vocabulary do no I/O and read no clock", () => {
  const pure = files.filter(({ path }) => path.startsWith("conversations/"));
  expect(
    pure.filter(({ text }) => /from "[^.]|Date\.now|setTimeout|performance\./.test(text)).map(({ path }) => path),
  ).toEqual([]);
});

test("one file writes a key's records beside its mailbox, feed and usage reports, and one module touches the server's thread files", () => {
  const writers = files.filter(
    ({ path, text }) => /^(keys|features|adapter)\//.test(path) && /store\s*\.write\(/.test(text),
  );
  expect(writers.map(({ path }) => path).sort()).toEqual([
    "features/usage/reports.ts",
    "keys/feed/feeds.ts",
    "keys/feed/stored-feed.ts",
    "keys/mailbox/mailbox.ts",
    "keys/records.ts",
  ]);
  const readers = files.filter(
    ({ path, text }) =>
      path.startsWith("dialects/") &&
      /from "node:fs/.test(text) &&
      !/(api-key|images|input-files|media|confinement\/.*)\.ts$/.test(path),
  );
  expect(new Set(readers.map(({ path }) => posix.dirname(path)))).toEqual(
    new Set(["dialects/acp/thread-files", "dialects/claude/thread-files", "dialects/codex/thread-files"]),
  );
});
