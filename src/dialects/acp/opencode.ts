// opencode gets a home and a database of its own for each thread, and an agent of ours in place of its `build`.

import { randomUUID } from "node:crypto";
import { join } from "node:path";
import { AdapterError, messageOf } from "../../errors.js";
import { HOST_SERVER, NO_TIMEOUT_MS, OUTPUT_LIMIT } from "../shared/host-tools.js";
import { type Preset, variables } from "./preset.js";

const AGENT = "codex-host";
const PLATFORM = `opencode-${process.platform === "win32" ? "windows" : process.platform}-${process.arch}`;
const BINARY = process.platform === "win32" ? "bin/opencode.exe" : "bin/opencode";

/** The switches that would bring in other settings or tools. */
const DROPPED = /^(CODEX_|OPENCODE_(PERMISSION|CONFIG_DIR|EXPERIMENTAL|ENABLE_|AUTO_SHARE))/;

/** opencode. */
export const opencode: Preset = {
  name: "opencode",
  // The baseline build runs on every processor.
  program: { install: "opencode-ai", packages: { [`${PLATFORM}-baseline`]: BINARY, [PLATFORM]: BINARY } },
  oldestVersion: "1.19.5",
  isConfined: true,
  keepsUnfinishedTurns: true,
  usage: "lastRequest",
  outputLimit: OUTPUT_LIMIT,

  launch({ settings, env, folder, cache, shell }) {
    const { baseInstructions: base, developerInstructions: developer } = settings;
    const given = configIn(env);
    // The last rule that matches decides.
    const permission = {
      "*": "deny",
      doom_loop: "allow",
      [`${HOST_SERVER}_*`]: "ask",
      ...(shell && { bash: "ask", read: "ask", edit: "ask", external_directory: "ask" }),
    };
    // Instructions go in files, as `{file:…}` and `{env:…}` in the configuration's own text would be filled in.
    const prompt = base === undefined ? undefined : `{file:${join(folder, "system.md")}}`;
    const config = {
      ...given,
      autoupdate: false,
      share: "disabled",
      shell,
      default_agent: AGENT,
      // Each of these would run programs in the key's folder, outside the sandbox.
      snapshot: false,
      formatter: false,
      lsp: false,
      agent: { [AGENT]: { mode: "primary", prompt, permission }, title: { disable: true } },
      instructions: developer === undefined ? [] : [join(folder, "instructions.md")],
      tool_output: { max_bytes: 2 * OUTPUT_LIMIT, max_lines: 2 * OUTPUT_LIMIT },
      experimental: { continue_loop_on_deny: true, mcp_timeout: NO_TIMEOUT_MS },
    };
    return {
      args: ["acp"],
      env: {
        ...variables(env, DROPPED, false),
        HOME: folder,
        XDG_DATA_HOME: join(folder, "data"),
        XDG_STATE_HOME: join(folder, "state"),
        XDG_CONFIG_HOME: join(cache, "config"),
        XDG_CACHE_HOME: cache,
        OPENCODE_CONFIG_CONTENT: JSON.stringify(config),
        // opencode listens on a port, where any local program could otherwise drive it.
        OPENCODE_SERVER_PASSWORD: randomUUID(),
        OPENCODE_PURE: "1",
        ...Object.fromEntries(
          ["PROJECT_CONFIG", "CLAUDE_CODE", "EXTERNAL_SKILLS", "AUTOUPDATE", "LSP_DOWNLOAD"].map((name) => [
            `OPENCODE_DISABLE_${name}`,
            "1",
          ]),
        ),
      },
      files: { "system.md": base ?? "", "instructions.md": developer ?? "" },
    };
  },
};

/** The host's own configuration, which names its providers and its model. */
function configIn({ OPENCODE_CONFIG_CONTENT: text }: NodeJS.ProcessEnv): object {
  try {
    return Object(JSON.parse(text || "{}"));
  } catch (cause) {
    const message = `OPENCODE_CONFIG_CONTENT is not plain JSON (${messageOf(cause)}). Correct it, or name a file in OPENCODE_CONFIG`;
    throw new AdapterError("InvalidArgument", message, { cause });
  }
}
