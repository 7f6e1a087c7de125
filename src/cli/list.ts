import type { ApprovalRequest } from "../index.js";
import { type Database, readDatabase } from "../store/sqlite/index.js";
import { command, type Output, printable, printableJson } from "./output.js";
import { describeWait, hintTo } from "./requests.js";
import { storePath } from "./store-path.js";
import { firstOf, type Selection, select, TASKS } from "./task-table.js";
import { flagFor, workspaceAt } from "./workspace.js";

// SQLite writes the lines itself: making an object of each row and formatting that takes several times as long.
const MINUTES = `(${Date.now()} - activity) / 60000`;
const textLine = (state: string, title: string): string => `format('%s  %-9s  %8s  %s', handle, ${state},
  CASE
    WHEN ${MINUTES} < 1 THEN 'just now'
    WHEN ${MINUTES} < 60 THEN format('%dm ago', ${MINUTES})
    WHEN ${MINUTES} < 2880 THEN format('%dh ago', ${MINUTES} / 60)
    ELSE format('%dd ago', ${MINUTES} / 1440)
  END, ${title})`;
const JSON_LINE = `format(
  '{"task":"%s","state":"%s","prompt":%s,"continuable":%s,"usage":{"input_tokens":%d,"output_tokens":%d},"next":"${command("%s%s")}"}',
  handle, state, prompt,
  iif(driven AND conversation NOT IN (SELECT value FROM json_each(:busy)), 'true', 'false'),
  input_tokens, output_tokens,
  CASE state WHEN 'unknown' THEN '' WHEN 'resumable' THEN 'wait ' ELSE 'watch ' END,
  iif(state = 'unknown', :afresh, handle))`;

/** For a task that waits for approval, the members that its JSON line gets. NULL for any other. */
const WAITING = ":waiting -> format('$.\"%s\"', handle)";

/** The path to a task's folder in `:folders`. */
const FOLDER = "format('$.\"%s\"', workspace)";

/** `list`. It creates nothing. */
export async function list({ C, all }: { C?: string; all?: true }, output: Output): Promise<void> {
  const { key, folder } = workspaceAt(C);
  const scope = all ? "all" : "workspace";
  const where = flagFor(folder);
  const afresh = `spawn <PROMPT>${where}`;
  const database = readDatabase(storePath(), [TASKS]);
  try {
    // Each page is read once, so a cache would only be memory to map and clear.
    database?.db.exec("PRAGMA store.cache_size = 32");
    const tasks = database && select(database, scope, key);
    const first = tasks && firstOf(database, tasks);
    if (!first) {
      output.note(all ? "there are no tasks" : "this workspace has no tasks");
      output.hint(afresh);
      return;
    }
    const busy = busyConversations(database, tasks);
    const more = output.json ? { busy: JSON.stringify(busy), afresh: printableJson(afresh).slice(1, -1) } : {};
    const waiting = await waitingIn(database, all ? "" : key);
    const title = all ? `format('%s  %s', :folders ->> ${FOLDER}, title)` : "title";
    let line = output.json ? JSON_LINE : textLine("state", title);
    if (all && output.json) line = `json_patch(${line}, json_object('folder', :folders -> ${FOLDER}))`;
    if (waiting.length > 0) {
      line = output.json
        ? `iif(${WAITING} ISNULL, ${line}, json_patch(${line}, ${WAITING}))`
        : textLine(`iif(${WAITING} ISNULL, state, 'waiting')`, title);
    }
    const folders = all && { folders: foldersOf(database, output) };
    const { lines } = database.db
      .prepare(`SELECT CAST(group_concat(${line}, char(10)) AS BLOB) AS lines FROM ${tasks.sql}`)
      .get({ ...tasks.parameters, ...more, ...folders, ...(waiting.length > 0 && { waiting: membersFor(waiting) }) });
    output.printBytes(lines);
    for (const [handle, requests] of waiting) for (const each of requests) output.note(describeWait(handle, each));

    const [asker, [request] = []] = waiting[0] ?? [];
    const latest = firstOf(database, tasks, "driven");
    if (asker && request) output.hint(hintTo("approve", asker, request));
    else if (latest?.state === "resumable") output.hint(`wait ${latest.handle}`);
    else if (!all && latest && !busy.includes(latest.conversation)) output.hint(`spawn --continue <PROMPT>${where}`);
    else if (first.state === "unknown") output.hint(afresh);
    else output.hint(`${first.state === "resumable" ? "wait" : "watch"} ${first.handle}`);
  } finally {
    database?.db.close();
  }
}

/** The tasks that wait for approval in one workspace or in all, with their requests. */
async function waitingIn({ db }: Database, workspace: string): Promise<[string, ApprovalRequest[]][]> {
  const sql = `SELECT handle FROM tasks WHERE ?1 IN ('', workspace)
    AND iif(standing = 'resumable' AND runs > 0, flags ->> 'approver' = 'wait', FALSE) ORDER BY activity`;
  const asking = db.prepare(sql).all(workspace);
  // Loading the library would take longer than all the rest of the command.
  if (asking.length === 0) return [];
  const [{ Tasks }, { withoutServer }] = await Promise.all([import("./tasks.js"), import("./adapters.js")]);
  const waiting: [string, ApprovalRequest[]][] = [];
  await Tasks.use(undefined, (tasks) =>
    withoutServer(async (adapter) => {
      for (const { handle } of asking) waiting.push([handle, await tasks.requests(adapter, tasks.get(handle))]);
    }),
  );
  return waiting.filter(([, requests]) => requests.length > 0);
}

function membersFor(waiting: [string, ApprovalRequest[]][]): string {
  const members = waiting.map(([handle, requests]) => [
    handle,
    { waiting: requests, next: requests[0] && command(hintTo("approve", handle, requests[0])) },
  ]);
  return printableJson(Object.fromEntries(members));
}

/** The folder of each workspace, as a JSON object. */
function foldersOf({ db }: Database, { json }: Output): string {
  const sql =
    "SELECT workspace, flags ->> 'folder' AS folder FROM tasks WHERE standing <> 'unknown' GROUP BY workspace";
  const rows = db.prepare(sql).all();
  const shown = (folder: string): string => (json ? folder : printable(folder).replace(/\s/g, " "));
  return printableJson(Object.fromEntries(rows.map(({ workspace, folder }) => [workspace, shown(folder)])));
}

function busyConversations({ db }: Database, { parameters }: Selection): string[] {
  const sql = "SELECT conversation FROM tasks WHERE state = 'open' AND handle IN (SELECT value FROM json_each(?))";
  return db
    .prepare(sql)
    .all(parameters.live)
    .map(({ conversation }) => conversation);
}
