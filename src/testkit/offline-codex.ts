import { type OfflineHome, type OfflineOptions, offlineHome } from "./offline-home.js";
import { type ModelScript, type ScriptedModel, scriptedModel } from "./scripted-model.js";

/** A scripted model, and a home that points the real binary at it. */
export interface OfflineCodex {
  readonly model: ScriptedModel;
  readonly home: OfflineHome;
  /** Spread these into `Adapter.open`. */
  readonly options: { env: Record<string, string> };
  /** Stops the model and deletes the home, unless the option `home` named it. Close the adapter first. */
  close(): Promise<void>;
}

/** Sets up all that the real codex binary needs to run from `script`, with no account. */
export async function offlineCodex(
  script: ModelScript,
  options: OfflineOptions & { record?: boolean } = {},
): Promise<OfflineCodex> {
  const model = await scriptedModel(script, options);
  const home = await offlineHome(model.url, options).catch(async (error) => {
    await model.close();
    throw error;
  });
  return {
    model,
    home,
    options: { env: home.env },
    async close() {
      await model.close();
      if (options.home === undefined) await home.remove();
    },
  };
}
