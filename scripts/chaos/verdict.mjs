// What every mode of the chaos run needs for its verdict.
import { execFileSync } from "node:child_process";

/** Prints how many there are of each kind of fault, with the first few, and says whether there are none. */
export function judge(verdict) {
  for (const [what, found] of Object.entries(verdict))
    console.log(`${found.length} ${what} ${found.slice(0, 5).join("; ")}`.trim());
  return Object.values(verdict).every((found) => found.length === 0);
}

/** The machine's living processes. */
export function processes() {
  const rows = execFileSync("ps", ["-A", "-o", "pid=,ppid=,pgid=,stat=,args="], { encoding: "utf8" })
    .trim()
    .split("\n");
  return rows
    .map((row) => row.trim().split(/ +/))
    .filter((columns) => !columns[3].startsWith("Z"))
    .map(([pid, parent, group, , ...words]) => ({
      pid: Number(pid),
      parent: Number(parent),
      group: Number(group),
      command: words.join(" "),
    }));
}
