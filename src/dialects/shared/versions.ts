/** Whether one version is older than another. Their numbers are compared as numbers. */
export function isOlder(version: string, other: string): boolean {
  // `localeCompare` would do this too, but takes longer to load than a handshake takes.
  const padded = (each: string): string => each.replace(/\d+/g, (number) => number.padStart(9, "0"));
  return padded(version) < padded(other);
}
