// What the scripts use beyond the package's exports. It is built to dist/internals.js, and is not packed.

export { Tasks } from "../src/cli/tasks.js";
export { workspaceAt } from "../src/cli/workspace.js";
export { NO_BUILT_INS, SHELL_ONLY } from "../src/dialects/codex/thread-params.js";
export { childEnvironment } from "../src/process/environment.js";
export { locateCodex, thisMachine } from "../src/process/locate.js";
export { LIMITS } from "../src/settings/limits.js";
export { changesOf, takeState, undo } from "../src/workspace/index.js";
