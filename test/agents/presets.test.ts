// These agents take seconds to start, so each test tries many things on one child.
import { existsSync, mkdirSync, readFileSync, symlinkSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { describe, expect, onTestFinished, test } from "vitest";
import { eventsOf, Trial, timesSeen, workTool, writeFiles } from "../../src/testkit/promises/trial.js";
import { AGENTS } from "./agents.js";
import { HAS_AGENTS } from "./installed.js";

const PRESETS = {
  gemini: {
    read: (file_path) => ({ toolCall: "read_file", arguments: { file_path } }),
    write: (file_path) => ({ toolCall: "write_file", arguments: { file_path, content: "new\n" } }),
    models: ["gemini-2.5-flash", "gemini-2.5-flash"],
    spent: { inputTokens: 200, outputTokens: 14 },
  },
  opencode: {
    read: (filePath) => ({ toolCall: "read", arguments: { filePath } }),
    write: (filePath) => ({ toolCall: "write", arguments: { filePath, content: "new\n" } }),
    models: ["scripted/two", "two"],
    spent: { inputTokens: 100, outputTokens: 7, partial: true },
  },
};

for (const [dialect, { read, write, models, spent }] of Object.entries(PRESETS))
  describe.runIf(HAS_AGENTS)(`on ${dialect}`, { timeout: 400_000 }, () => {
    const { shell } = AGENTS[dialect];

    /** `say` runs a turn in which the model takes these steps. */
    async function start(options) {
      const trial = new Trial(AGENTS[dialect]);
      onTestFinished(() => trial.close());
      const [cwd, steps] = [trial.folder({ "own.txt": "OWN_FILE" }), []];
      const started = await trial.start(() => steps.shift() ?? "done", options(cwd));
      const say = async (replies, input = "go", more = {}) => {
        steps.splice(0, steps.length, ...replies);
        return eventsOf(await started.adapter.startTurn("a", input, more));
      };
      return { ...started, cwd, say };
    }

    test("with no folder: host tools alone, text as text, usage, a model for one turn, and a session that comes back", async () => {
      const { tools, calls } = workTool();
      const instructions = "mail @./settings.json and {file:/etc/passwd}";
      const { adapter, model, say, home } = await start(() => ({
        tools,
        baseInstructions: `BASE_ ${instructions}`,
        developerInstructions: `DEV_ ${instructions}`,
      }));
      const usage = { inputTokens: 100, outputTokens: 7 };
      const call = { toolCall: "work", arguments: { n: 1 }, callId: "call_own" };
      const events = await say(
        [
          [call, { usage }],
          ["done", { usage }],
        ],
        "/help FIRST",
      );
      expect(model.requests[0].toolNames.toSorted()).toEqual(["read_result", "work"]);
      expect(model.requests[0].lastUserText).toContain("/help FIRST");
      expect(["BASE_", "DEV_", "@./settings.json and {file:/etc/passwd}"].map((it) => timesSeen(model, it))).toEqual([
        1, 1, 2,
      ]);
      expect(events.find(({ type }) => type === "item").item).toMatchObject({ id: "call_own", name: "work" });
      expect(events.at(-1).result.usage).toMatchObject(spent);
      expect(events.at(-1).result.usage.partial).toBe(spent.partial);

      await say([], "other", { model: models[0] });
      expect(model.requests.at(-1).body.model).toBe(models[1]);
      await adapter.restart();
      await say([]);
      expect(model.requests.at(-1).body.model).toBe(model.requests[0].body.model);
      expect([timesSeen(model, "FIRST"), timesSeen(model, "taking over")]).toEqual([1, 0]);

      await expect(say([call, call])).rejects.toMatchObject({ kind: "Protocol" });
      expect(calls).toHaveLength(2);
      await adapter.close();
      expect([".gemini", ".config", ".local"].filter((name) => existsSync(join(home, name)))).toEqual([]);
    });

    test("with a folder, the agent reads it, writes nothing, and reaches no credentials and no host", async () => {
      const { model, say, home, cwd } = await start((cwd) => ({ cwd, env: { MY_TOKEN: "TOKEN_VALUE" } }));
      writeFiles(home, { ".ssh/id": "PRIVATE_KEY" });
      symlinkSync(join(home, ".ssh/id"), join(cwd, "link"));
      const reach = `(echo > /dev/tcp/127.0.0.1/${new URL(model.url).port}) 2>/dev/null && echo REA''CHED`;
      await say([
        shell(`cat own.txt link ~/.ssh/id; env; touch made; ${reach}`),
        shell("> redirected"),
        read(join(cwd, "own.txt")),
        read(join(cwd, "link")),
        write(join(cwd, "written")),
      ]);
      const seen = ["OWN_FILE", "PRIVATE_KEY", "TOKEN_VALUE", "REACHED", "API_KEY=", "apiKey"].map((text) =>
        timesSeen(model, text),
      );
      expect(seen).toEqual([2, 0, 0, 0, 0, 0]);
      expect(["made", "redirected", "written"].filter((name) => existsSync(join(cwd, name)))).toEqual([]);
    });

    test("with an approver, only what is accepted happens, and it happens once", async () => {
      const [asked, ended] = [[], []];
      const { say, cwd } = await start((cwd) => ({
        cwd,
        onApproval(request) {
          asked.push(request.type);
          return /yes/.test(JSON.stringify(request.command ?? request.changes)) ? "accept" : "decline";
        },
        afterTool: (call) => ended.push(call.type),
      }));
      const events = await say([
        shell("touch no"),
        shell("touch yes"),
        write(join(cwd, "no.txt")),
        write(join(cwd, "yes.txt")),
      ]);
      const statuses = events.flatMap(({ item }) => (item && item.status !== "running" ? item.status : []));
      expect(statuses).toEqual(["declined", "completed", "declined", "completed"]);
      expect(asked).toEqual(["command", "command", "fileChange", "fileChange"]);
      expect(ended).toEqual(asked);
      const twice = { ...shell("echo yes >> log"), callId: "call_same" };
      await expect(say([shell("> redirected"), twice, twice])).rejects.toMatchObject({ kind: "Protocol" });
      expect(readFileSync(join(cwd, "log"), "utf8")).toBe("yes\n");
      const made = ["no", "yes", "no.txt", "yes.txt", "redirected"].filter((name) => existsSync(join(cwd, name)));
      expect(made).toEqual(["yes", "yes.txt"]);
    });

    test.runIf(dialect === "gemini")("a folder whose own settings would overrule the host's is refused", async () => {
      const { say, cwd } = await start((cwd) => ({ cwd }));
      mkdirSync(join(cwd, ".gemini"));
      writeFileSync(join(cwd, ".gemini/settings.json"), "{}");
      await expect(say([])).rejects.toThrow(/does not offer a `cwd` that comes with .*settings\.json/);
      writeFiles(cwd, { ".gemini/.env": "", "inner/file": "" });
      const inner = await start(() => ({ cwd: join(cwd, "inner") }));
      await expect(inner.say([])).rejects.toThrow(/does not offer a `cwd` that comes with .*\.env/);
    });
  });
