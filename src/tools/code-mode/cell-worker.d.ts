/** Written by the build. */
declare module "#cell-worker" {
  /** `worker.ts` with all that it imports, as one ES module. */
  export const source: string;
  /** The engine, in base64. */
  export const wasm: string;
}
