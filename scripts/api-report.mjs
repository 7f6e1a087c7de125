// Writes a report of each entry point's public API from dist/. With --check it fails if a committed one differs.
import { readFileSync, writeFileSync } from "node:fs";
import { tmpdir } from "node:os";
import { fileURLToPath } from "node:url";
import { Extractor, ExtractorConfig } from "@microsoft/api-extractor";

const at = (path) => fileURLToPath(new URL(`../${path}`, import.meta.url));
const check = process.argv.includes("--check");
const { exports } = JSON.parse(readFileSync(at("package.json"), "utf8"));
const quiet = { default: { logLevel: "none" } };

for (const [subpath, target] of Object.entries(exports).filter(([, target]) => target.endsWith(".js"))) {
  const name = subpath === "." ? "index" : subpath.slice(2).replaceAll("/", "-");
  const entry = at(target.replace(/\.js$/, ".d.ts"));
  if (name === "protocol") {
    // A report would repeat the generated types, which have a check of their own. The rest is these declarations.
    const [report, declared] = [at("fixtures/api/protocol.d.ts.txt"), readFileSync(entry, "utf8")];
    if (!check) writeFileSync(report, declared);
    else if (readFileSync(report, "utf8") !== declared) complain(subpath);
    continue;
  }
  const compilerOptions = { strict: true, module: "nodenext", target: "esnext", skipLibCheck: true, types: ["node"] };
  const config = ExtractorConfig.prepare({
    packageJsonFullPath: at("package.json"),
    configObject: {
      projectFolder: at(""),
      mainEntryPointFilePath: entry,
      newlineKind: "lf",
      compiler: { overrideTsconfig: { compilerOptions, files: [entry] } },
      apiReport: {
        enabled: true,
        reportFileName: name,
        reportFolder: at("fixtures/api"),
        reportTempFolder: tmpdir(),
        includeForgottenExports: true,
      },
      messages: { extractorMessageReporting: quiet, tsdocMessageReporting: quiet },
    },
  });
  const { apiReportChanged, errorCount } = Extractor.invoke(config, {
    localBuild: !check,
    messageCallback(message) {
      message.handled = message.logLevel !== "error";
    },
  });
  if (errorCount > 0 || (check && apiReportChanged)) complain(subpath);
}

function complain(subpath) {
  console.error(
    `The public API of "${subpath}" has changed. If you meant it to, run \`npm run api\` and commit the report.`,
  );
  process.exitCode = 1;
}
