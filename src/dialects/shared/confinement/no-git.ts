/**
 * A server runs `git status` in each thread's folder, outside the sandbox, and git runs the filters that the agent
 * has put in `.git/config`. With this variable in its environment every git of the server's own fails. The agent's commands
 * get the variable's own value back.
 */
export const NO_GIT = { name: "GIT_CONFIG_COUNT", value: "off" };
