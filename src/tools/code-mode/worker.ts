// A worker thread that runs one cell at a time, each in a QuickJS runtime of its own. The engine is WebAssembly with
// no access to anything: a cell's only ways out are the two functions that the prelude is given.

import { parentPort, workerData } from "node:worker_threads";
import variant from "@jitl/quickjs-wasmfile-release-sync";
import {
  newQuickJSWASMModuleFromVariant,
  newVariant,
  type QuickJSContext,
  type QuickJSHandle,
  type QuickJSSyncVariant,
} from "quickjs-emscripten-core";
import type { EngineLimits, Order, Report, Settlement } from "./messages.js";

// Runs inside the engine. It starts the cell, and returns the function that delivers a call's answer.
const PRELUDE = `(call, end, source, names) => {
  const { parse, stringify } = JSON;
  const waiting = new Map();
  const failures = new WeakSet();
  let calls = 0;
  const stub = (name) => (input = {}) => new Promise((resolve, reject) => {
    call(++calls, name, stringify(input) ?? "null");
    waiting.set(calls, { resolve, reject });
  });
  const tools = new Proxy(Object.fromEntries(parse(names).map((name) => [name, stub(name)])), {
    get: (known, name) => Object.hasOwn(known, name) ? known[name]
      : typeof name === "string" && name !== "then" && name !== "toJSON" ? stub(name) : undefined,
  });
  const describe = (error) => failures.has(error) ? [error.code, error.message]
    : ["script_error", error instanceof Error || typeof error !== "object" ? String(error) : stringify(error)];
  (async () => stringify(await (async () => {}).constructor("tools", source)(tools)))()
    .then((json) => end(undefined, json), (error) => end(...describe(error)))
    .catch(() => end("script_error", "the cell threw a value that cannot be shown"));
  return (id, code, text) => {
    const { resolve, reject } = waiting.get(id);
    waiting.delete(id);
    if (code === undefined) return resolve(text === undefined ? undefined : parse(text));
    const error = Object.assign(new Error(text), { code });
    failures.add(error);
    reject(error);
  };
}`;

const PAGE = 64 * 1024;
/** The memory that the engine's build starts with, and the most it can address. */
const [MIN_PAGES, MAX_PAGES] = [256, 32_768];

declare const WebAssembly: {
  Memory: new (pages: { initial: number; maximum: number }) => { grow(pages: number): number };
};

const { maxCellMemoryBytes, maxCellStackBytes, maxCellArgumentBytes, wasm } = workerData as EngineLimits & {
  wasm: string;
};
const report = (message: Report): void => parentPort?.postMessage(message);

// QuickJS cannot measure its allocations in this build, so the bound is on the WebAssembly memory itself.
const maximum = Math.min(Math.max(Math.ceil(maxCellMemoryBytes / PAGE), MIN_PAGES), MAX_PAGES);
const wasmMemory = new WebAssembly.Memory({ initial: MIN_PAGES, maximum });
let exhausted = false;
const grow = wasmMemory.grow.bind(wasmMemory);
wasmMemory.grow = (pages) => {
  exhausted = true;
  const before = grow(pages);
  exhausted = false;
  return before;
};
// The package's types describe its CommonJS build, in which the default export is nested.
const engine = await newQuickJSWASMModuleFromVariant(
  newVariant(variant as unknown as QuickJSSyncVariant, {
    wasmMemory,
    wasmBinary: new Uint8Array(Buffer.from(wasm, "base64")).buffer,
  }),
);

interface Cell {
  context: QuickJSContext;
  deliver?: QuickJSHandle;
  open: number;
  settlement?: Settlement;
}

let cell: Cell | undefined;
/** Made while the worker is idle, so that a cell does not wait for it. */
let spare = prepare();

parentPort?.on("message", (order: Order) => {
  try {
    if (order.type === "run") start(order);
    else if (cell) answer(cell, order);
    if (cell) advance(cell);
  } catch (error) {
    finish({ ok: false, error: { code: "script_error", message: String(error) } }, true);
  }
});
report({ type: "ready" });

function prepare(): { context: QuickJSContext; prelude: QuickJSHandle } {
  const context = engine.newContext();
  context.runtime.setMaxStackSize(Number.isFinite(maxCellStackBytes) ? maxCellStackBytes : 0);
  return { context, prelude: context.unwrapResult(context.evalCode(PRELUDE, "prelude")) };
}

function start({ code, names }: Order & { type: "run" }): void {
  const { context, prelude } = spare;
  const current: Cell = { context, open: 0 };
  cell = current;
  const textOf = (handle: QuickJSHandle | undefined): string | undefined =>
    handle && context.typeof(handle) === "string" ? context.getString(handle) : undefined;
  let argumentBytes = 0;
  const call = context.newFunction("call", (id, name, json) => {
    if (argumentBytes > maxCellArgumentBytes) return;
    const text = textOf(json) ?? "null";
    argumentBytes += Buffer.byteLength(text);
    current.open++;
    if (argumentBytes <= maxCellArgumentBytes)
      return void report({ type: "call", id: context.getNumber(id), name: textOf(name) ?? "", json: text });
    // Counted here, so that the host is never sent the rest. It ends this worker at this word.
    const message = `the cell's calls passed the argument byte limit of ${maxCellArgumentBytes} (limits.maxCellArgumentBytes)`;
    report({ type: "end", settlement: { ok: false, error: { code: "limit_exceeded", message } }, spent: true });
  });
  const end = context.newFunction("end", (failure, text) => {
    const code = textOf(failure);
    current.settlement ??=
      failure && context.typeof(failure) !== "undefined"
        ? { ok: false, error: { code: code ?? "script_error", message: textOf(text) ?? "" } }
        : { ok: true, json: textOf(text) };
  });
  current.deliver = invoke(context, prelude, [call, end, code, JSON.stringify(names)]);
  prelude.dispose();
}

function answer(current: Cell, { id, settlement }: Order & { type: "answer" }): void {
  const { context, deliver } = current;
  const outcome = settlement.ok ? [undefined, settlement.json] : [settlement.error.code, settlement.error.message];
  current.open--;
  if (deliver) invoke(context, deliver, [context.newNumber(id), ...outcome]).dispose();
}

/** Runs the cell until it has ended or waits for a call. */
function advance(current: Cell): void {
  const { context } = current;
  context.unwrapResult(context.runtime.executePendingJobs());
  if (!current.settlement && current.open > 0 && !exhausted) return;
  const stuck = { code: "script_error", message: "the cell awaits a promise that can never settle" };
  finish(current.settlement ?? { ok: false, error: stuck }, false);
}

function finish(settlement: Settlement, broken: boolean): void {
  const current = cell;
  cell = undefined;
  const message = settlement.ok ? "" : settlement.error.message;
  const limit =
    exhausted || /^InternalError: (out of memory|string too long)/.test(message)
      ? `the memory limit of ${maximum * PAGE} bytes (limits.maxCellMemoryBytes)`
      : /^(InternalError|SyntaxError): stack overflow|^RangeError: Maximum call stack/.test(message) &&
        `the stack limit of ${maxCellStackBytes} bytes (limits.maxCellStackBytes)`;
  const error = { code: "limit_exceeded", message: `the cell passed ${limit}` };
  const spent = broken || limit !== false;
  report({ type: "end", settlement: limit ? { ok: false, error } : settlement, spent });
  if (spent) return;
  current?.deliver?.dispose();
  current?.context.dispose();
  spare = prepare();
}

/** Calls a function in the engine. Handles among the arguments are disposed of. */
function invoke(
  context: QuickJSContext,
  fn: QuickJSHandle,
  values: (QuickJSHandle | string | undefined)[],
): QuickJSHandle {
  const handles = values.map((value) =>
    typeof value === "string" ? context.newString(value) : (value ?? context.undefined),
  );
  const result = context.callFunction(fn, context.undefined, handles);
  for (const handle of handles) handle.dispose();
  return context.unwrapResult(result);
}
