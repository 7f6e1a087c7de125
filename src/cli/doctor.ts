import { messageOf } from "../errors.js";
import { Adapter, AdapterError } from "../index.js";
import { sqliteStore } from "../store/sqlite/index.js";
import { Failure, type Output } from "./output.js";
import { storePath } from "./store-path.js";
import { Tasks } from "./tasks.js";

/** One finding. A check that could not be made, because an earlier one failed, is `skipped`. */
interface Check {
  check: "binary" | "handshake" | "version" | "login" | "store";
  status: "ok" | "failed" | "skipped";
  /** For a failure, the cause and the remedy. */
  detail: string;
}

const SERVER_CHECKS = ["binary", "handshake", "version", "login"] as const;

/** `doctor`. */
export async function doctor(output: Output): Promise<void> {
  const found = await checkServer();
  const checks = SERVER_CHECKS.map(
    (check): Check => found.find((each) => each.check === check) ?? { check, status: "skipped", detail: "" },
  );
  checks.push(await checkStore());
  for (const each of checks)
    output.print(each, `${each.status.padEnd(7)}  ${each.check.padEnd(9)}  ${each.detail}`.trimEnd());
  const failed = checks.filter(({ status }) => status === "failed").map(({ check }) => check);
  if (failed.length > 0)
    throw new Failure(`these checks failed: ${failed.join(", ")}. Apply their remedies, and check again`, "doctor", {
      ok: false,
    });
  output.succeed({ ok: true }, undefined, "spawn <PROMPT>");
}

async function checkServer(): Promise<Check[]> {
  const binary = ok("binary", process.env.CODEX_HOST_EXECUTABLE || "found");
  let adapter: Adapter;
  try {
    adapter = await Adapter.open({ inheritEnv: true, timeouts: { handshakeMs: 15_000 } });
  } catch (error) {
    if (!(error instanceof AdapterError)) throw error;
    if (error.kind === "Unavailable" && !error.retryable) return [failed("binary", error.message)];
    if (error.code === "serverTooOld") return [binary, ok("handshake", "answered"), failed("version", error.message)];
    const stderr = error.diagnostics.trim().split("\n").slice(-3).join(" ");
    const remedy =
      "Check CODEX_HOST_EXECUTABLE and the config.toml in CODEX_HOME, or run `npm install -g @openai/codex`";
    return [
      binary,
      failed(
        "handshake",
        `${error.message.replace(/\. Check that .*/, "")}. ${remedy}${stderr && `. It said: ${stderr}`}`,
      ),
    ];
  }
  const login = await checkLogin(adapter).catch((error) => failed("login", `${messageOf(error)}. Run \`codex login\``));
  await adapter.close();
  return [binary, ok("handshake", "answered"), ok("version", adapter.server.version ?? "not given"), login];
}

async function checkLogin(adapter: Adapter): Promise<Check> {
  const { login, requiresLogin } = await adapter.account();
  if (login) return ok("login", login.email ?? login.type);
  if (!requiresLogin) return ok("login", "the configured provider needs none");
  if (process.env.CODEX_HOST_API_KEY) return ok("login", "none, but CODEX_HOST_API_KEY is set for use with --base-url");
  return failed("login", "nobody is logged in. Run `codex login`, or spawn with --base-url and CODEX_HOST_API_KEY");
}

async function checkStore(): Promise<Check> {
  try {
    await Tasks.use(undefined, async () => (await sqliteStore(storePath()).open()).close());
    return ok("store", storePath());
  } catch (error) {
    return failed("store", `${messageOf(error)}. CODEX_HOST_DATA_DIR chooses another folder`);
  }
}

function ok(check: Check["check"], detail: string): Check {
  return { check, status: "ok", detail };
}

function failed(check: Check["check"], detail: string): Check {
  return { check, status: "failed", detail };
}
