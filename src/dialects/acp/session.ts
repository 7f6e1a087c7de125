// Starts a thread's child, and opens the one session that it will ever have. Sessions of one process can get each
// other's tools, and an agent's settings hold for its whole process.

import { join } from "node:path";
import { AdapterError, detailsOf } from "../../errors.js";
import { VERSION } from "../../version.js";
import type { ThreadSettings } from "../contract/settings.js";
import { unsupported } from "../dialect.js";
import type { ClientParts } from "../shared/client-parts.js";
import { NO_GIT } from "../shared/confinement/no-git.js";
import { HOST_SERVER, offeredTools } from "../shared/host-tools.js";
import { type CallHandler, type McpEndpoint, openMcpEndpoint } from "../shared/mcp-endpoint.js";
import { isOlder } from "../shared/versions.js";
import { Child, type Listener } from "./child.js";
import { Choices, type Opened } from "./choices.js";
import { Confinement } from "./confinement/index.js";
import { AUTH_REQUIRED } from "./faults.js";
import type { InitializeRequest, InitializeResponse, McpServer, NewSessionRequest } from "./generated/protocol.js";
import type { Preset } from "./preset.js";
import { missing, type ThreadFolder } from "./thread-files/folder.js";

const GREETING: InitializeRequest = {
  protocolVersion: 1,
  clientCapabilities: {},
  clientInfo: { name: "codex-host", version: VERSION },
};

/** Passes each line of MCP on stdio to the endpoint, for an agent that does not speak MCP over HTTP. */
const RELAY = `require("node:readline").createInterface({ input: process.stdin }).on("close", process.exit).on("line", async (body) => {
  const headers = { authorization: process.env.HOST_AUTHORIZATION };
  const answer = (await (await fetch(process.env.HOST_URL, { method: "POST", headers, body })).text()).trim();
  if (answer) console.log(answer);
});`;

/** What the threads of one client share, with the preset of their agent. */
export interface AcpParts extends ClientParts {
  preset: Preset;
}

/** A session, and the child that has it. */
export interface Session {
  id: string;
  cwd: string;
  child: Child;
  choices: Choices;
  takesImages: boolean;
  /** What the agent calls itself. */
  agent: string | undefined;
  policy: NonNullable<ThreadSettings["approvalPolicy"]>;
  /** Only a preset with built-in tools has one. */
  confinement: Confinement | undefined;
}

/** Rejects with `threadMissing` if the thread has had a session that the agent cannot load. */
export async function openSession(
  shared: AcpParts,
  folder: ThreadFolder,
  settings: ThreadSettings,
  listener: Listener & { call: CallHandler },
): Promise<Session> {
  const { preset, options, surroundings, home } = shared;
  const { env } = surroundings;
  const policy = settings.approvalPolicy ?? (options.attended ? "on-request" : "never");
  // An agent tells the model what is in its folder.
  const cwd = (settings.builtinTools && settings.cwd) || folder.make("empty");
  const former = folder.note.session;
  if (former && former.cwd !== cwd) throw missing("a session cannot move to another folder");
  const confinement =
    preset.isConfined && settings.builtinTools
      ? new Confinement(settings, policy, { folder, home, path: env.PATH })
      : undefined;
  let endpoint: McpEndpoint | undefined;
  let child: Child | undefined;
  const release = (): unknown => [endpoint?.close(), confinement?.dispose()];
  try {
    if (settings.tools.length > 0) endpoint = await openMcpEndpoint(offeredTools(settings), listener.call);
    const given = confinement ? { ...env, TMPDIR: confinement.temp } : env;
    const shell = confinement?.shell;
    const launch = preset.launch({
      settings,
      env: given,
      folder: folder.path,
      cache: join(home, "cache"),
      shell,
      endpoint,
    });
    folder.write(launch.files ?? {});
    // The agent's own git would run outside the sandbox, and obey the repository's settings.
    if (confinement) launch.env[NO_GIT.name] = NO_GIT.value;
    confinement?.writeShell(given, launch.env);
    const args = [...launch.args, ...(options.args ?? [])];
    child = new Child({ executable: shared.executable(), args, cwd, env: launch.env }, surroundings, listener);
    void child.gone.then(release);
    const { agentInfo, agentCapabilities } = await greet(child, shared);
    const { loadSession, mcpCapabilities, promptCapabilities } = agentCapabilities ?? {};
    const mcpServers = endpoint && !preset.declaresTools ? [serverAt(endpoint, mcpCapabilities?.http)] : [];
    if (former && !loadSession) throw missing("the agent cannot load a session");
    const opened = await open(child, { cwd, mcpServers }, former?.id);
    const choices = new Choices(child, opened, preset.name);
    if (!former) folder.update({ defaults: { ...choices.current } });
    const takesImages = promptCapabilities?.image === true;
    return { id: opened.sessionId, cwd, child, choices, takesImages, agent: agentInfo?.name, policy, confinement };
  } catch (error) {
    await child?.stop(true);
    release();
    throw error;
  }
}

async function greet(child: Child, { preset, info }: AcpParts): Promise<InitializeResponse> {
  const greeting = await child.ask<InitializeResponse>("initialize", GREETING).catch((error: AdapterError) => {
    const remedy =
      "Check that `executable` and `args` start an agent that speaks the Agent Client Protocol, and read the error's `diagnostics`";
    throw new AdapterError(error.kind, `the handshake failed: ${error.message}. ${remedy}`, detailsOf(error));
  });
  if (greeting.protocolVersion !== GREETING.protocolVersion)
    throw unsupported("version 1 of the Agent Client Protocol. Check `executable` and `dialect`", preset.name);
  const { name, version } = greeting.agentInfo ?? {};
  const { oldestVersion } = preset;
  if (oldestVersion && isOlder(String(version ?? 0), oldestVersion)) {
    const message = `${preset.name} is older than ${oldestVersion}. Upgrade it, or name a newer one in \`executable\``;
    throw new AdapterError("Unsupported", message, { code: "serverTooOld" });
  }
  // Another agent would pass over the preset's settings, and keep all of its tools.
  if (preset.isConfined && !String(name).toLowerCase().includes(preset.name))
    throw unsupported(`the agent ${JSON.stringify(name)}. Check \`executable\`, or use the dialect "acp"`, preset.name);
  if (version) info.version = version;
  return greeting;
}

async function open(child: Child, request: NewSessionRequest, sessionId: string | undefined): Promise<Opened> {
  try {
    if (sessionId) return { ...(await child.ask<Opened>("session/load", { ...request, sessionId })), sessionId };
    const opened = await child.ask<Opened>("session/new", request);
    if (typeof opened.sessionId === "string") return opened;
    throw new AdapterError("Protocol", "the answer to session/new has no sessionId");
  } catch (error) {
    if (!(error instanceof AdapterError && error.kind === "Server")) throw error;
    if (error.rpcCode !== AUTH_REQUIRED) throw sessionId ? missing(error.message) : error;
    const message = `${error.message}. Log in with the agent's own command, or give it its API key in \`env\``;
    throw new AdapterError("Server", message, { ...detailsOf(error), code: "unauthorized" });
  }
}

function serverAt({ url, authorization }: McpEndpoint, speaksHttp: boolean | undefined): McpServer {
  const name = HOST_SERVER;
  if (speaksHttp) return { type: "http", name, url, headers: [{ name: "Authorization", value: authorization }] };
  const env = [
    { name: "HOST_URL", value: url },
    { name: "HOST_AUTHORIZATION", value: authorization },
  ];
  return { name, command: process.execPath, args: ["-e", RELAY], env };
}
