// Node takes longer over hundreds of small modules than the server takes to start, so dist/ has a few large ones, with
// the core's dependencies inside. The entry points share chunks, so each class exists once.
import { readdirSync, readFileSync, writeFileSync } from "node:fs";
import { builtinModules } from "node:module";
import { join, relative } from "node:path";
import { build } from "esbuild";

/** `ws` is here because a host's bundler could not put it in an ES module. */
const INLINED = ["execa", "ndjson", "p-queue", "ws", "zod"];
const WORKFLOW = "integrations/temporal/workflow";

/** An ES module has no `require`, so each one of a built-in becomes an import. */
const builtInImports = {
  name: "built-in imports",
  setup(build) {
    build.onResolve({ filter: new RegExp(`^(node:)?(${builtinModules.join("|")})$`) }, ({ path, kind }) => {
      const name = path.replace(/^(node:)?/, "node:");
      // Importing this one would open the standard streams.
      if (name === "node:process" && kind !== "require-call") return { path: name, namespace: "process" };
      return kind === "require-call" ? { path: name, namespace: "built-in" } : { path: name, external: true };
    });
    // ndjson's own copy of Node's streams.
    build.onResolve({ filter: /^readable-stream$/ }, () => ({ path: "node:stream", namespace: "built-in" }));
    // What `ws` would use if it were installed.
    build.onResolve({ filter: /^(bufferutil|utf-8-validate)$/ }, ({ path }) => ({ path, namespace: "absent" }));
    build.onLoad({ filter: /./, namespace: "absent" }, () => ({ contents: 'throw new Error("not installed")' }));
    build.onLoad({ filter: /./, namespace: "process" }, () => ({
      contents: "export default process; export const { execArgv, execPath, hrtime, platform } = process",
    }));
    build.onResolve({ filter: /^default:/ }, ({ path }) => ({ path: path.slice(8), namespace: "default" }));
    build.onLoad({ filter: /./, namespace: "built-in" }, ({ path }) => ({
      contents: `module.exports = require("default:${path}").value`,
    }));
    build.onLoad({ filter: /./, namespace: "default" }, ({ path }) => ({
      contents: `export { default as value } from "${path}"`,
    }));
  },
};

/**
 * esbuild makes a chunk for each set of entry points that share a module, and Node spends half a millisecond on each.
 * A part that the library loads on demand always finds the library loaded. So each such part is given an import of all
 * of it, which leaves the library in a few chunks.
 */
const fewChunks = (root) => ({
  name: "few chunks",
  setup(build) {
    build.onResolve({ filter: /^\..*\.js$/ }, ({ path, kind, importer, resolveDir }) =>
      kind === "dynamic-import" && !/^(cli|store|testkit)\b/.test(relative(join(root, "src"), importer))
        ? { path: relative(root, join(resolveDir, path)), namespace: "part" }
        : undefined,
    );
    build.onLoad({ filter: /./, namespace: "part" }, ({ path }) => ({
      contents: `import "./src/index.js"; export * from ${JSON.stringify(`./${path}`)}`,
      resolveDir: root,
    }));
  },
});

export async function bundle(root) {
  const manifest = JSON.parse(readFileSync(join(root, "package.json"), "utf8"));
  const targets = [...Object.values(manifest.exports), ...Object.values(manifest.bin)];
  const entries = targets.flatMap((target) => /dist\/(.*)\.js$/.exec(target)?.[1] ?? []);
  const packages = Object.keys({ ...manifest.dependencies, ...manifest.peerDependencies });
  const shared = {
    ...{ absWorkingDir: root, outdir: "dist", outbase: "src", bundle: true, metafile: true, logLevel: "warning" },
    ...{ format: "esm", platform: "node", target: "node20", legalComments: "none", sourcemap: true },
    external: ["#cell-worker", ...packages.filter((name) => !INLINED.includes(name))],
    plugins: [builtInImports],
  };
  const results = await Promise.all([
    build({
      ...shared,
      entryPoints: entries.map((name) => `src/${name}.ts`),
      // Names stay, so that a stack trace can be read without the source maps.
      ...{ splitting: true, minifyWhitespace: true, minifySyntax: true, lineLimit: 200 },
      plugins: [builtInImports, fewChunks(root)],
      logOverride: { "ignored-bare-import": "silent" },
      chunkNames: "chunks/[name]-[hash]",
    }),
    // Temporal bundles this one again, for a sandbox with no Node in it.
    build({ ...shared, entryPoints: [`src/${WORKFLOW}.ts`] }),
    cellWorker(root),
    build({ ...shared, entryPoints: { internals: "scripts/internals.ts" }, sourcemap: false }),
  ]);
  writeFileSync(join(root, "dist/LICENSES.txt"), licences(root, results.slice(0, -1)));
}

/** Code mode's worker and its engine, as strings, which go wherever a host's bundler puts them. */
async function cellWorker(root) {
  const result = await build({
    ...{ absWorkingDir: root, entryPoints: ["src/tools/code-mode/worker.ts"], bundle: true, metafile: true },
    // The engine's build for browsers reads no file.
    ...{ format: "esm", platform: "browser", external: ["node:*"], minifyWhitespace: true, write: false },
    define: { "import.meta.url": '"file:///"' },
  });
  const wasm = readFileSync(new URL(import.meta.resolve("@jitl/quickjs-wasmfile-release-sync/wasm")), "base64");
  const source = JSON.stringify(result.outputFiles[0].text);
  writeFileSync(
    join(root, "dist/cell-worker.js"),
    `export const source = ${source};\nexport const wasm = "${wasm}";\n`,
  );
  return result;
}

/** The licence of each package that has code in dist/. It throws if one has none to be found. */
function licences(root, results) {
  const inputs = results.flatMap(({ metafile }) => Object.keys(metafile.inputs));
  const folders = new Set(inputs.flatMap((path) => /^.*node_modules\/(@[^/]+\/)?[^/]+/.exec(path)?.[0] ?? []));
  const notices = Array.from(folders, (folder) => {
    const { name, version, license } = JSON.parse(readFileSync(join(root, folder, "package.json"), "utf8"));
    const file = readdirSync(join(root, folder)).find((entry) => /^licen[cs]e/i.test(entry));
    // ndjson names its licence, and does not ship the text.
    const text = readFileSync(file ? join(root, folder, file) : join(root, `scripts/licenses/${name}.txt`), "utf8");
    return `${name} ${version} (${license})\n\n${text.trim()}\n`;
  });
  return ["The files in this folder hold code from these packages.\n", ...notices.sort()].join(`\n${"-".repeat(80)}\n`);
}
