import { chmod, copyFile, mkdtemp, readFile, rm } from "node:fs/promises";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { messageOf } from "../errors.js";
import { Adapter, ASYNC_TOOL_ACKNOWLEDGEMENT, Shim } from "../index.js";
import { within } from "../waiting.js";
import { adapterCases } from "./conformance/adapter-cases.js";
import type { Case, Client } from "./conformance/case.js";
import { shimCases } from "./conformance/shim-cases.js";

/** What a conformance run drives. By default that is this package's Adapter and Shim, through every case. */
export interface ConformanceOptions extends Partial<Client> {
  /** The names of the cases to run. */
  only?: string[];
}

const CASES: Record<string, Case> = { ...adapterCases, ...shimCases };
const FAKE = "fake-app-server.sh";
const HANG_MS = 20_000;
const WORK = { name: "work", description: "Does a job.", inputSchema: { type: "object" } };

/**
 * Drives an Adapter and a Shim against a shell-script app-server that checks the wire from its side. Needs `/bin/sh`.
 * Resolves with the names of the cases that passed, or rejects with an `AggregateError` of those that failed.
 */
export async function runConformance(options: ConformanceOptions = {}): Promise<string[]> {
  const { only = Object.keys(CASES), open = (settings) => Adapter.open(settings), Shim: shim = Shim } = options;
  const failures: Error[] = [];
  for (const name of only) {
    const chosen = Object.hasOwn(CASES, name) ? CASES[name] : undefined;
    if (!chosen) throw new TypeError(`no case is named "${name}". Choose from ${Object.keys(CASES).join(", ")}`);
    const failure = await runCase(name, chosen, { open, Shim: shim });
    if (failure) failures.push(failure);
  }
  if (failures.length === 0) return only;
  throw new AggregateError(failures, ["the conformance run failed", ...failures.map(messageOf)].join("\n"));
}

async function runCase(name: string, chosen: Case, client: Client): Promise<Error | undefined> {
  const cwd = await mkdtemp(join(tmpdir(), "codex-host-conformance-"));
  try {
    // A copy, because not every installer keeps a file's executable bit.
    const executable = join(cwd, FAKE);
    await copyFile(new URL(`../../fixtures/${FAKE}`, import.meta.url), executable);
    await chmod(executable, 0o755);
    const env = {
      CONFORMANCE_CASE: name,
      CONFORMANCE_VERDICT: join(cwd, "verdict"),
      CONFORMANCE_ACKNOWLEDGEMENT: JSON.stringify(ASYNC_TOOL_ACKNOWLEDGEMENT).slice(1, -1),
    };
    const problems: string[] = [];
    let cause: unknown;
    await drive(chosen, client, { executable, cwd, env, tools: [WORK], ...chosen.options }).catch((error) => {
      cause = error;
      problems.push(`the host saw: ${messageOf(error)}`);
    });
    const verdict = (await readFile(env.CONFORMANCE_VERDICT, "utf8").catch(() => "no clean stop")).trim();
    if (verdict !== "ok") problems.unshift(`the server saw: ${verdict}`);
    return problems.length > 0 ? new Error(`${name}: ${problems.join("; ")}`, { cause }) : undefined;
  } finally {
    await rm(cwd, { recursive: true, force: true });
  }
}

async function drive(chosen: Case, client: Client, options: Parameters<Client["open"]>[0]): Promise<void> {
  // The fake fails a client that passes this on.
  process.env.CONFORMANCE_HOST_SECRET = "for the host only";
  const adapter = await client.open(options).finally(() => delete process.env.CONFORMANCE_HOST_SECRET);
  try {
    const running = chosen.run(adapter, client);
    if (!(await within(running, HANG_MS))) throw new Error(`no end within ${HANG_MS} ms`);
    await running;
  } finally {
    await adapter.close();
  }
}
