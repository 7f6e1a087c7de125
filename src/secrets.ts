/** The names of members and variables whose values are secret. */
export const SECRET_NAME =
  /(token|secret|passw(or)?d|(api|access|private)[-_]?key|authorization|credentials?|cookie)$/i;

/** Tables in the server's configuration whose values may be secret whatever their names. */
export const SECRET_TABLE = /(^|\.)(http_headers|query_params|env|set)(\.|$)/;

/** An address, less its login and its query. A password may have `?` or `@` in it. */
export function bareAddress(url: string): string {
  return url.replace(/:\/\/(?:[^/?:]*:[^/]*@|[^/?]*@)?([^?]*).*/s, "://$1");
}

/** Makes each address in a text bare. A server quotes them whole when a request fails, and hosts show that to users. */
export function withBareAddresses(text: string): string {
  return text.replace(/:\/\/\S+/g, bareAddress);
}

/** The variables that hold a key of codex's provider. */
export const CODEX_KEYS = ["CODEX_API_KEY", "OPENAI_API_KEY", "CODEX_ACCESS_TOKEN", "CODEX_HOST_API_KEY"];

/** Whether a variable holds a key of one of Claude's providers. */
export function isClaudeKey(name: string): boolean {
  return /^(ANTHROPIC|CLAUDE|AWS)_\w+$/.test(name) && (SECRET_NAME.test(name) || /HEADERS$/.test(name));
}

/** Where programs keep a user's credentials, under the home folder. */
export const CREDENTIAL_FILES = [
  ".ssh .gnupg .netrc _netrc .git-credentials .config/git/credentials .config/gh .config/glab-cli .config/hub",
  ".aws .azure .config/gcloud .boto .s3cfg .oci .kube .docker/config.json .config/containers/auth.json",
  ".config/rclone .vault-token .terraformrc .terraform.d/credentials.tfrc.json .pgpass .my.cnf",
  ".npmrc .pypirc .cargo/credentials .cargo/credentials.toml .gem/credentials .cache/huggingface/token",
  ".password-store .local/share/keyrings Library/Keychains",
  ".codex .claude .claude.json .gemini .local/share/opencode",
].flatMap((names) => names.split(" "));
