import { expect, test, vi } from "vitest";
import { workspace } from "./folder.js";

// Root may write anywhere, so the folder "locked" is made to look like another user's.
vi.mock("node:fs", async (original) => {
  const fs = await original();
  const isLocked = (place) => /\/locked(\/|$)/.test(fs.realpathSync(String(place).replace(/\/[^/]*$/, "")));
  const refusing =
    (call, when = (_) => true) =>
    (place, more) => {
      if (when(more) && isLocked(place)) throw Object.assign(new Error("permission denied"), { code: "EACCES" });
      return call(place, more);
    };
  const fstatSync = (fd, options) =>
    Object.assign(fs.fstatSync(fd, options), isLocked(`/proc/self/fd/${fd}/.`) && { uid: 4321n });
  const accessSync = refusing(fs.accessSync, (mode) => mode & fs.constants.W_OK);
  return { ...fs, fstatSync, accessSync, renameSync: refusing(fs.renameSync), rmdirSync: refusing(fs.rmdirSync) };
});

test("a file in another user's folder is named beforehand, and does not hold up the rest", async () => {
  const work = workspace("echo 1 >a");
  const step = await work.turn("echo 2 >a; mkdir -p locked/empty; echo 2 >locked/made");
  await expect(work.check(step)).rejects.toMatchObject({
    code: "filesChanged",
    message: expect.stringMatching(/may not write.*"locked\/made"/),
  });
  expect(await work.undo(step)).toEqual(["locked/made"]);
  expect(work.sh("cat a")).toBe("1\n");
});
