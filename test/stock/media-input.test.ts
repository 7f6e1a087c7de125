// The server puts a note in the place of an image or of audio that would not reach its model, and does not say so.

import { writeFileSync } from "node:fs";
import { join } from "node:path";
import { expect, test } from "vitest";
import { listening } from "../support/listening.js";
import { onCodex, open, startCodex } from "../support/open.js";
import { scratch } from "../support/scratch.js";

const WAV = Buffer.from(
  "524946462c00000057415645666d74201000000001000100401f0000803e00000200100064617461080000000000000000000000",
  "hex",
);
const audio = { type: "audio", url: `data:audio/wav;base64,${WAV.toString("base64")}` };
const refused = (words) => ({ code: "inputRefused", message: expect.stringContaining(words) });

test("audio for a model that takes none is refused in a turn, in a steer and in the inbox", async () => {
  const script = ({ lastUserText }) => (lastUserText === "wait" ? { stall: true } : "ok");
  const { adapter, model } = await onCodex(script);
  const deaf = { model: "gpt-5.5" };
  await expect(adapter.run("alpha", [audio], deaf)).rejects.toMatchObject(refused("gpt-5.5 takes no audio"));
  await adapter.run("alpha", [audio]);
  expect(JSON.stringify(model.requests[0].body.input)).toContain(audio.url);

  await adapter.inbox("alpha").add([audio]);
  expect((await adapter.run("alpha", "go", deaf)).warnings).toContainEqual(
    expect.objectContaining({ code: "entrySetAside" }),
  );
  const turn = await adapter.startTurn("alpha", "wait", deaf);
  await expect(turn.steer([audio])).rejects.toMatchObject(refused("takes no audio"));
});

test("over connect, a file that the server cannot read is refused, and a relative path is in the key's folder", async () => {
  const cwd = scratch();
  writeFileSync(join(cwd, "a.wav"), WAV);
  const codex = await startCodex(() => "ok");
  const { direct } = await listening(codex);
  const adapter = await open({ connect: direct, cwd });
  for (const path of ["missing.png", cwd])
    await expect(adapter.run("alpha", [{ type: "localImage", path }])).rejects.toMatchObject(refused("cannot be read"));
  await adapter.run("alpha", [{ type: "localAudio", path: "a.wav" }]);
  expect(JSON.stringify(codex.model.requests[0].body.input)).toContain(audio.url);
});
