import { expect, test } from "vitest";
import { HAS_SERVERS, startFleet } from "./fleet.js";

test.skipIf(!HAS_SERVERS)(
  "an accepted steer passes a full inbox, and the next turn tells of one that the worker refuses",
  { timeout: 120_000 },
  async () => {
    const adapter = { limits: { maxInboxEntries: 1, maxInputBytes: 1000 } };
    const { on, addWorker } = await startFleet(({ lastUserText }) => lastUserText, { adapter });
    await addWorker();
    const chat = on("alpha");
    for (const steer of ["one", "two", "long".repeat(500)]) await chat.steer(steer);
    expect(await chat.run("go")).toMatchObject({ text: "one\ntwo\ngo", warnings: [{ code: "entrySetAside" }] });
  },
);
