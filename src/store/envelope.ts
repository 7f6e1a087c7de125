import { AdapterError } from "../errors.js";

/** A value as it is stored: with the version of its format. */
export function seal(format: number, value: unknown): string {
  return JSON.stringify([format, value]);
}

/** The value in a stored text. One that is newer or not `sound` is an error that says whose it is. */
export function unseal<Value>(
  text: string,
  format: number,
  { kind, key }: { kind: string; key: string },
  sound: (value: unknown) => boolean,
): Value {
  const [found, value] = parse(text);
  if (found === format && sound(value)) return value as Value;
  const which = `the store's ${kind} record for the key ${JSON.stringify(key)}`;
  throw new AdapterError(
    "Store",
    typeof found === "number" && found > format
      ? `${which} is in format ${found}, and this codex-host reads format ${format}. Upgrade codex-host`
      : `${which} is damaged. Restore a backup, or delete the conversation`,
    { code: "damagedRecord" },
  );
}

function parse(text: string): unknown[] {
  try {
    const envelope: unknown = JSON.parse(text);
    return Array.isArray(envelope) ? envelope : [];
  } catch {
    // The parser's message quotes the text, which may be a user's.
    return [];
  }
}
