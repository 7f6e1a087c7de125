import { createHash } from "node:crypto";

// The app-server takes 128 characters, but some providers stop at 64.
const MAX_LENGTH = 64;
const DIGEST_LENGTH = 16;

/** The name that the model calls an MCP tool by. It depends on nothing else, and no other pair has it. */
export function wireName(server: string, tool: string): string {
  const plain = `${server}__${tool}`;
  // With no `__` in the server's name and no `_` at its end, the first `__` tells the two apart.
  const separable = server !== "mcp" && !/__|_$/.test(server);
  if (separable && plain.length <= MAX_LENGTH && /^[\w-]+$/.test(plain)) return plain;
  // This form has no `__`, so it is neither a plain name nor a reserved one.
  const readable = plain.replace(/[^a-zA-Z0-9]+/g, "_").slice(0, MAX_LENGTH - DIGEST_LENGTH - 1);
  const digest = createHash("sha256")
    .update(JSON.stringify([server, tool]))
    .digest("hex");
  return `${readable}-${digest.slice(0, DIGEST_LENGTH)}`;
}
