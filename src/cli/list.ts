import { readDatabase } from "../store/sqlite/database.js";
import { command, excerpt, type Output } from "./output.js";
import { type Row, rowsOf, storePath, TASKS, wasDriven } from "./task-table.js";
import { flagFor, workspaceAt } from "./workspace.js";

/** `list`. It creates nothing. */
export function list(path: string | undefined, output: Output): void {
  const workspace = workspaceAt(path);
  const database = readDatabase(storePath(), [TASKS]);
  const rows = database ? rowsOf(database, "workspace", workspace.key) : [];
  database?.db.close();

  const busy = new Set(rows.filter(({ state }) => state === "running").map(({ conversation }) => conversation));
  const continuable = (row: Row): boolean => wasDriven(row) && !busy.has(row.conversation);
  const where = flagFor(workspace.folder);
  const hintFor = ({ state, handle }: Row): string =>
    state === "unknown" ? `spawn <PROMPT>${where}` : `${state === "resumable" ? "wait" : "watch"} ${handle}`;
  const now = Date.now();
  output.print(
    () =>
      rows.map((row) => {
        const { handle: task, state, prompt, usage } = row;
        return { task, state, prompt, continuable: continuable(row), usage, next: command(hintFor(row)) };
      }),
    () =>
      rows.map(
        (row) =>
          `${row.handle}  ${row.state.padEnd(9)}  ${age(now - row.activeAt).padStart(8)}  ${excerpt(row.prompt, 60)}`,
      ),
  );

  const [first] = rows;
  const latest = rows.find(wasDriven);
  if (!first) output.note("this workspace has no tasks");
  if (latest && continuable(latest)) output.hint(`spawn --continue <PROMPT>${where}`);
  else output.hint(first ? hintFor(first) : `spawn <PROMPT>${where}`);
}

function age(ms: number): string {
  const minutes = Math.floor(ms / 60_000);
  if (minutes < 1) return "just now";
  return `${minutes < 60 ? `${minutes}m` : minutes < 2880 ? `${Math.floor(minutes / 60)}h` : `${Math.floor(minutes / 1440)}d`} ago`;
}
