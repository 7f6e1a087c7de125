import { layered } from "../defined.js";
import { DIALECTS } from "../dialects/index.js";
import type { Log } from "../log.js";
import { Diagnostics } from "../process/diagnostics.js";
import type { SessionSetup } from "../servers/session.js";
import type { ServerSetting } from "../servers/setting.js";
import { Supervisor } from "../servers/supervisor.js";
import { checkServer, type Options } from "./arguments.js";
import { serverOptions } from "./head-start.js";

/** The supervisor of a server that a key has named, with the adapter's options under its own. */
export async function superviseServer(
  given: ServerSetting,
  adapter: Options,
  common: Pick<SessionSetup, "listener" | "transcript"> & { log: Log },
): Promise<Supervisor> {
  const own = adapter.dialect ?? "codex";
  const { id, dialect: name = own, ...members } = given;
  // A program and its settings are of one dialect, and a server is either started or connected to.
  const unfit = {
    ...(name !== own && { executable: undefined, args: undefined, connect: undefined }),
    ...(name !== own && { config: undefined, inheritConfig: undefined }),
    ...(members.connect && { executable: undefined, args: undefined, env: undefined, inheritEnv: undefined }),
    ...((members.executable ?? members.args ?? members.env) && { connect: undefined }),
  };
  const options = checkServer(layered<Options>({ ...adapter, ...unfit, dialect: name }, members));
  const server = serverOptions(options, DIALECTS[name], common.log);
  const setup = { ...common, options, server, setting: { ...given, dialect: name }, diagnostics: new Diagnostics() };
  return new Supervisor({ ...setup, dialect: await DIALECTS[name].load() }, undefined);
}
