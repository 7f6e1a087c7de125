import { mkdir, mkdtemp, readdir, rm, writeFile } from "node:fs/promises";
import { homedir } from "node:os";
import { join, resolve } from "node:path";
import { rootCertificates } from "node:tls";
import { defined } from "../defined.js";

/** A throwaway `CODEX_HOME`. */
export interface OfflineHome {
  readonly path: string;
  /** The environment that runs the binary in this home. */
  readonly env: Record<string, string>;
  /** Deletes the folder. Close the adapters that use it first. */
  remove(): Promise<void>;
}

/** Which server a home gives. */
export interface OfflineOptions {
  /** The server as a user has it: the default provider, model and features, under a made-up API key. With `false`, another provider's model. */
  stock?: boolean;
  /** A model from the server's catalogue, in place of the default. */
  model?: string;
  /** A folder to use as the home, which is made if need be. Its threads stay, so a later run can go on with them. */
  home?: string;
}

/** The file by which a home is known to be one of these. */
const MARK = "offline-home";

/** Creates a `CODEX_HOME` that needs no account and sends the binary to `modelUrl` only. */
export async function offlineHome(
  modelUrl: string,
  { stock = true, model, home }: OfflineOptions = {},
): Promise<OfflineHome> {
  if (!URL.canParse(modelUrl))
    throw new TypeError(`modelUrl must be a URL, such as a scripted model's: got ${modelUrl}`);
  // The binary warns about a home under the system's temp folder.
  const parent = join(homedir(), ".cache", "codex-host");
  await mkdir(home ?? parent, { recursive: true });
  const path = home === undefined ? await mkdtemp(join(parent, "offline-")) : resolve(home);
  const contents = await readdir(path);
  // The settings and the login of a real home would be overwritten.
  if (contents.length > 0 && !contents.includes(MARK))
    throw new TypeError(`home must be a new or empty folder, or one that offlineHome has made: got ${path}`);
  await writeFile(join(path, MARK), "");
  const settings = { ...(stock ? stockSettings(modelUrl) : plainSettings(modelUrl)), ...defined({ model }) };
  const lines = Object.entries(settings).map(([name, value]) => `${name} = ${JSON.stringify(value)}\n`);
  await writeFile(join(path, "config.toml"), lines.join(""));
  const login = { auth_mode: "apikey", OPENAI_API_KEY: "sk-scripted" };
  if (stock) await writeFile(join(path, "auth.json"), JSON.stringify(login));
  // The server parses every root certificate for each model request, which is most of what a scripted turn costs.
  const certificates = join(path, "certificates");
  await mkdir(certificates, { recursive: true });
  await writeFile(join(certificates, "root.pem"), rootCertificates[0] ?? "");
  const env = {
    CODEX_HOME: path,
    SSL_CERT_DIR: certificates,
    SSL_CERT_FILE: join(certificates, "root.pem"),
    // A client other than ours would hand the binary proxy settings, and a proxy can't reach this process's loopback port.
    NO_PROXY: "127.0.0.1",
    no_proxy: "127.0.0.1",
  };
  return { path, env, remove: () => rm(path, { recursive: true, force: true, maxRetries: 5 }) };
}

/** Features that reach the network by themselves, or would retry a scripted failure without end. */
const ONLINE_FEATURES = [
  "api_key_model_discovery",
  "apps",
  "daemon_auto_start",
  "daemon_updates",
  "in_app_updates",
  "model_catalog_lookup",
  "plugin_sharing",
  "plugins",
  "remote_plugin",
  "skill_mcp_dependency_install",
  "tool_suggest",
  "unbounded_connection_retries",
  "workspace_dependencies",
];

function stockSettings(url: string): object {
  // Plugins are fetched from GitHub, and metrics go to the vendor. Nothing else leaves the machine.
  return { openai_base_url: url, chatgpt_base_url: url, "features.plugins": false, "analytics.enabled": false };
}

function plainSettings(url: string): object {
  return {
    model: "scripted",
    model_provider: "scripted",
    "model_providers.scripted.name": "Scripted model",
    "model_providers.scripted.base_url": url,
    "model_providers.scripted.wire_api": "responses",
    "model_providers.scripted.request_max_retries": 0,
    "model_providers.scripted.stream_max_retries": 1,
    chatgpt_base_url: url,
    check_for_update_on_startup: false,
    "analytics.enabled": false,
    "feedback.enabled": false,
    ...Object.fromEntries(ONLINE_FEATURES.map((name) => [`features.${name}`, false])),
  };
}
