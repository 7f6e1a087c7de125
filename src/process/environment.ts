const NEEDED = new Set(
  [
    "PATH HOME USER LOGNAME SHELL TERM TZ LANG LANGUAGE TMPDIR TMP TEMP",
    "HTTP_PROXY HTTPS_PROXY ALL_PROXY NO_PROXY SSL_CERT_FILE SSL_CERT_DIR NODE_EXTRA_CA_CERTS",
    "REQUESTS_CA_BUNDLE CURL_CA_BUNDLE DBUS_SESSION_BUS_ADDRESS",
    "PATHEXT COMSPEC SYSTEMROOT SYSTEMDRIVE WINDIR USERNAME USERPROFILE HOMEDRIVE HOMEPATH",
    "APPDATA LOCALAPPDATA PROGRAMDATA PROGRAMFILES PROGRAMFILES(X86)",
  ].flatMap((names) => names.split(" ")),
);
const NEEDED_FAMILY = /^(LC|XDG|CODEX|OPENAI)_/;
/** A proxy cannot reach these, and would be sent a local provider's key and prompts. */
const LOOPBACK = ["localhost", "127.0.0.1", "127.0.0.0/8", "::1"];

/** The child's environment. The agent's commands can read it, so the host's own is left out unless inherited. */
export function childEnvironment(extra: NodeJS.ProcessEnv, inherit: boolean): NodeJS.ProcessEnv {
  const kept = Object.entries(process.env).filter(([name]) => inherit || isNeeded(name.toUpperCase()));
  const env = { ...Object.fromEntries(kept), ...extra };
  const listed = [env.NO_PROXY, env.no_proxy].flatMap((hosts) => hosts?.split(",") ?? []).map((host) => host.trim());
  const direct = listed.includes("*") ? "*" : [...new Set([...listed, ...LOOPBACK])].filter(Boolean).join();
  return { ...env, NO_PROXY: direct, no_proxy: direct };
}

function isNeeded(name: string): boolean {
  return NEEDED.has(name) || NEEDED_FAMILY.test(name);
}
