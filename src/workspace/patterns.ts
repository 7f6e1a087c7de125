// The patterns of a .gitignore file. Git cannot be asked, as it would open the agent's files by their paths. Nor are
// they turned into regular expressions, with which a pattern such as `*a*a*a*a*a*b` would block the event loop.

/** Any run: of characters in a name, or of names in a path. */
const STAR = Symbol("*");
type Wild<Part> = (Part | typeof STAR)[];
/** A pattern for one name. Each part matches one character. */
type Glob = Wild<string | RegExp>;

/** One line of a .gitignore file. */
export interface Pattern {
  negated: boolean;
  foldersOnly: boolean;
  /** Matches the names from the rule file's folder down. */
  matches(names: string[]): boolean;
}

const ANY = /./s;
const CLASSES: Record<string, string> = {
  alnum: "0-9A-Za-z",
  alpha: "A-Za-z",
  blank: " \\t",
  cntrl: "\\0-\\x1f\\x7f",
  digit: "0-9",
  graph: "!-~",
  lower: "a-z",
  print: " -~",
  punct: "!-/:-@\\[-`{-~",
  space: " \\t\\n\\r",
  upper: "A-Z",
  xdigit: "0-9A-Fa-f",
};
const TOKEN = /\\.|\[[!^]?\]?(?:\[:[a-z]+:\]|\\.|[^\]\\])*\]|./gs;
const MAX_LINE = 1024;

/** The pattern on one line of a rule file, if it has one. */
export function patternOf(line: string): Pattern | undefined {
  if (line.startsWith("#") || line.length > MAX_LINE) return undefined;
  const tokens: string[] = line.replace(/\r$/, "").match(TOKEN) ?? [];
  while (tokens.at(-1) === " ") tokens.pop();
  const negated = tokens[0] === "!" && !!tokens.shift();
  const foldersOnly = tokens.at(-1) === "/" && !!tokens.pop();
  // Git matches nothing with a bracket that is not closed, or with a backslash at the end.
  if (tokens.length === 0 || tokens.includes("[") || tokens.includes("\\")) return undefined;
  const anchored = tokens.includes("/");
  if (tokens[0] === "/") tokens.shift();
  const globs: Glob[] = [[]];
  for (const token of tokens) {
    if (token === "/") globs.push([]);
    else globs.at(-1)?.push(partOf(token));
  }
  if (!anchored) {
    const test = testOf(globs[0] ?? []);
    return { negated, foldersOnly, matches: (names) => test(names.at(-1) ?? "") };
  }
  const parts = globs.map((glob) => (glob.length > 1 && glob.every((part) => part === STAR) ? STAR : testOf(glob)));
  // At the end, `**` stands for at least one name.
  if (parts.at(-1) === STAR) parts.push(() => true);
  return { negated, foldersOnly, matches: (names) => matches(parts, names, (test, name) => test(name)) };
}

function testOf(glob: Glob): (name: string) => boolean {
  const isPlain = (parts: Glob) => parts.every((part) => typeof part === "string");
  const text = glob.filter((part) => typeof part === "string").join("");
  // Most patterns are a whole name or an ending.
  if (isPlain(glob)) return (name) => name === text;
  if (glob[0] === STAR && isPlain(glob.slice(1))) return (name) => name.endsWith(text);
  return (name) => matches(glob, name, (part, char) => (typeof part === "string" ? part === char : part.test(char)));
}

function partOf(token: string): Glob[number] {
  if (token === "*") return STAR;
  if (token === "?") return ANY;
  if (!token.startsWith("[")) return token.slice(-1);
  const [, not, members = ""] = /^\[([!^]?)(.*)\]$/s.exec(token) ?? [];
  const code = (char: string) => `\\x${char.charCodeAt(0).toString(16).padStart(2, "0")}`;
  const set = members.replace(/\[:([a-z]+):\]|\\?(.)(?:-\\?(.))?/gs, (_, name, first, last) => {
    if (name) return Object.hasOwn(CLASSES, name) ? (CLASSES[name] as string) : "";
    return last > first ? `${code(first)}-${code(last)}` : code(first);
  });
  return new RegExp(members === "" ? "[]" : `[${not ? "^" : ""}${set}]`);
}

/** On a mismatch only the latest star takes one more item, so the time is at most the product of the two lengths. */
function matches<Part>(
  pattern: Wild<Part>,
  items: ArrayLike<string>,
  fits: (part: Part, item: string) => boolean,
): boolean {
  let [at, afterStar, starEnd] = [0, -1, 0];
  for (let next = 0; next < items.length; ) {
    const part = pattern[at];
    if (part === STAR) {
      afterStar = ++at;
      starEnd = next;
    } else if (part !== undefined && fits(part as Part, items[next] as string)) {
      at++;
      next++;
    } else if (afterStar < 0) return false;
    else {
      at = afterStar;
      next = ++starEnd;
    }
  }
  while (pattern[at] === STAR) at++;
  return at === pattern.length;
}
