import { readdirSync, readFileSync } from "node:fs";

/** The proportional set size of this process's children and their helpers, in MB. */
export function childMemory() {
  const read = (path) => {
    try {
      return readFileSync(path, "utf8");
    } catch {
      return "";
    }
  };
  const children = readdirSync("/proc/self/task").flatMap((task) =>
    read(`/proc/self/task/${task}/children`).split(" "),
  );
  const sweepers = readdirSync("/proc").filter((pid) => {
    const [, , , name, child] = read(`/proc/${pid}/cmdline`).split("\0");
    return name === "codex-host-sweeper" && children.includes(child);
  });
  const kilobytes = (pid) => Number(/^Pss:\s+(\d+)/m.exec(read(`/proc/${pid}/smaps_rollup`))?.[1] ?? 0);
  return [...children, ...sweepers].filter(Boolean).reduce((sum, pid) => sum + kilobytes(pid), 0) / 1024;
}
