import { AdapterError } from "../../errors.js";
import { type Connection, damaged, inMemory, type ScriptConnection } from "./connection.js";

/** A set of tables with a version of its own. Components that an opener does not name are left alone. */
export interface Component {
  name: string;
  /** SQL scripts, oldest first. The version is how many have run, so a released one is never edited. */
  migrations: readonly string[];
}

/** "cdxh", in the header field that SQLite keeps for telling whose file it is. */
const APPLICATION_ID = 0x63647868;

/** Each component's version in the file, 0 if it has none. Throws unless the file is blank, or ours and readable. */
export function readVersions(db: Connection, file: string, components: readonly Component[]): number[] {
  if (isBlank(db)) return components.map(() => 0);
  if (header(db, "application_id") !== APPLICATION_ID) {
    throw new AdapterError("Store", `${file} is another program's database. Give the store a path of its own`);
  }
  const present = shapeOf(db, "store");
  if (!present.has("versions.version")) throw damaged(file, "its table of versions is missing");
  return components.map(({ name, migrations }) => {
    const version: unknown = db.prepare("SELECT version FROM versions WHERE component = ?").get(name)?.version ?? 0;
    if (typeof version !== "number" || version < 0) throw damaged(file, `the version of "${name}" is not valid`);
    if (version > migrations.length) {
      throw new AdapterError(
        "Store",
        `the store ${file} is from a newer codex-host: its "${name}" tables are at version ${version}, ` +
          `and this release reads up to ${migrations.length}. Upgrade codex-host`,
      );
    }
    const missing = [...shapeAfter(migrations.slice(0, version))].find((column) => !present.has(column));
    if (missing) throw damaged(file, `${missing} is missing`);
    return version;
  });
}

/** Brings each component up to date through `writer`, which holds the write lock. `db` is for reading the same file. */
export function migrate(
  writer: ScriptConnection,
  db: Connection,
  file: string,
  components: readonly Component[],
): void {
  const versions = readVersions(db, file, components);
  if (isBlank(db)) {
    writer.exec(`PRAGMA application_id = ${APPLICATION_ID};
      CREATE TABLE versions (component TEXT PRIMARY KEY, version INTEGER NOT NULL) STRICT, WITHOUT ROWID`);
  }
  for (const [index, { name, migrations }] of components.entries()) {
    if (versions[index] === migrations.length) continue;
    for (const script of migrations.slice(versions[index])) writer.exec(script);
    writer.exec(`INSERT OR REPLACE INTO versions VALUES ('${name.replaceAll("'", "''")}', ${migrations.length})`);
  }
}

/** Whether nothing has been put in the file, by anyone. */
export function isBlank(db: Connection): boolean {
  const hasTables = db.prepare("SELECT 1 FROM store.sqlite_schema").get();
  return !hasTables && header(db, "application_id") === 0 && header(db, "user_version") === 0;
}

function header(db: Connection, field: "application_id" | "user_version"): number {
  return db.prepare(`PRAGMA store.${field}`).get()[field];
}

function shapeOf(db: Connection, schema: "main" | "store"): Set<string> {
  const columns = db.prepare(`SELECT t.name || '.' || c.name AS name
    FROM ${schema}.sqlite_schema t, pragma_table_info(t.name, '${schema}') c
    WHERE t.type = 'table' AND t.name NOT LIKE 'sqlite_%'`);
  return new Set(columns.all().map(({ name }) => name));
}

function shapeAfter(migrations: readonly string[]): Set<string> {
  const model = inMemory();
  try {
    for (const script of migrations) model.exec(script);
    return shapeOf(model, "main");
  } finally {
    model.close();
  }
}
