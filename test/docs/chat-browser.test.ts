import { existsSync, readdirSync, readFileSync } from "node:fs";
import { join } from "node:path";
import { chromium } from "playwright-core";
import { afterAll, beforeAll, describe, expect, onTestFinished, test } from "vitest";
import { CHROMIUM } from "../support/chromium.js";
import { gate } from "../support/gate.js";
import { startCodex } from "../support/open.js";
import { scratch } from "../support/scratch.js";
import { chatHosts, chatServer, client } from "./chat-hosts.js";

const DESKTOP = { viewport: { width: 1280, height: 800 } };
const PHONE = { viewport: { width: 360, height: 700 }, hasTouch: true, isMobile: true };
const NOTE = { toolCall: "save_note", arguments: { note: "milk" } };
const COMMAND = { toolCall: "exec_command", arguments: { cmd: "echo ran >> runs; cat runs", login: false } };

/** A model that does what the user's last message names, and otherwise repeats it. */
function obliging({ userTexts, lastToolOutput }) {
  const lastUserText = userTexts.findLast((text) => !text.startsWith("<"));
  const call = { Note: NOTE, Run: COMMAND }[lastUserText];
  if (lastUserText === "Stall") return [...halves("w".repeat(300), undefined, "").slice(0, 2), { stall: true }];
  if (!call) return `Heard ${lastUserText}`;
  if (!lastToolOutput || lastToolOutput.includes("now accepted")) return call;
  if (/denied|declined/.test(lastToolOutput)) return "Left alone.";
  // When its host is killed, the server fails the call and may ask the model once more before it ends.
  return /Saved|"exit_code":0/.test(lastToolOutput) ? "Did it." : { stall: true };
}

describe.skipIf(!CHROMIUM)("the chat page", () => {
  let browser;
  beforeAll(async () => {
    // Playwright itself turns off the browser's updates, sync and other background traffic.
    browser = await chromium.launch({ executablePath: CHROMIUM, args: ["--disable-gpu", "--disable-quic"] });
  });
  afterAll(() => browser?.close());

  /** Opens the page as a new user. An error in any of that user's tabs fails the test. */
  async function visit(url, options = {}) {
    const context = await browser.newContext(options);
    const errors = [];
    context.setDefaultTimeout(30_000);
    context.on("weberror", (error) => errors.push(error.error()));
    onTestFinished(async () => {
      await context.close();
      expect(errors).toEqual([]);
    });
    const page = await context.newPage();
    await page.goto(url);
    await status(page, "Ready");
    return page;
  }

  describe.each([
    ["on a desktop", DESKTOP, 1],
    ["on a phone", PHONE, 1],
    ["on a phone, with two hosts behind one address", PHONE, 2],
  ])("%s", { timeout: 120_000 }, (_, device, count) => {
    async function start(script = obliging, args = []) {
      const [codex, cwd] = [await startCodex(script), scratch()];
      const hosts = await chatHosts(codex, cwd, count, args);
      return { ...hosts, model: codex.model, cwd, page: await visit(hosts.url, device) };
    }

    async function choose(page, role, name) {
      if (device === PHONE) await press(page, "Conversations");
      await page.getByRole(role, { name, exact: true }).click();
    }

    test("an approval that outlives its host runs once, and every message shows", async () => {
      const { page, cwd, restart } = await start();
      const runs = () => {
        const workspaces = join(cwd, "chat-workspaces");
        const file = join(workspaces, readdirSync(workspaces)[0], "runs");
        return existsSync(file) ? readFileSync(file, "utf8") : "";
      };
      await say(page, "Run");
      await restartWhileWaiting(page, restart);
      expect(await page.locator(".approval").innerText()).toContain("echo ran >> runs");
      expect(runs()).toBe("");

      await press(page, "Approve");
      await answered(page, "Did it.");
      await say(page, "Later");
      await answered(page, "Heard Later");
      expect(runs()).toBe("ran\n");
      await beforeAndAfterReload(page, async () => {
        expect(await said(page)).toEqual(["Run", "Did it.", "Later", "Heard Later"]);
        expect(await page.locator(".output").allTextContents()).toEqual(["ran\n"]);
        expect(await page.locator(".notice").allTextContents()).toContain("You accepted the request");
      });
    });

    test("a request shows as waiting, takes no stray tap or key, and stays as declined", async () => {
      const { page, cwd, restart } = await start();
      const keys = async (...all) => {
        for (const key of all) await page.keyboard.press(key);
      };
      await page.getByRole("textbox").pressSequentially("Note\n");
      await status(page, "Needs approval");
      expect(await focus(page)).toBe("Use this tool?");
      await keys("Enter", "Space");
      await beforeAndAfterReload(page, async () => {
        await status(page, "Needs approval");
        expect(await page.locator(".card").count()).toBe(1);
      });

      if (device === PHONE) {
        const { x, y, width, height } = await page.getByRole("button", { name: "Approve" }).boundingBox();
        const drawer = page.getByRole("dialog");
        await page.getByRole("button", { name: "Conversations" }).tap();
        await page.touchscreen.tap(x + width - 10, y + height / 2);
        await drawer.waitFor({ state: "hidden" });
        await keys("Enter");
        await drawer.waitFor();
        expect(await focus(page)).toBe("New conversation");
        await keys("Escape");
        await drawer.waitFor({ state: "hidden" });
        expect(await focus(page)).toBe("Conversations");
        await keys("Tab");
      } else await keys("Tab");
      expect(await focus(page)).toBe("Decline");
      await keys("Enter");
      await answered(page, "Left alone.");
      expect(await focus(page)).toBe("Message");

      await say(page, "Run");
      await press(page, "Decline");
      await answered(page, "Left alone.", 2);
      await say(page, "Note");
      await restartWhileWaiting(page, restart);
      expect(await page.locator(".badge").allTextContents()).toEqual(["Declined", "Declined"]);
      await press(page, "Decline");
      await answered(page, "Left alone.", 3);
      await beforeAndAfterReload(page, async () => {
        expect(await page.locator(".badge").allTextContents()).toEqual(["Declined", "Declined", "Declined"]);
      });
      expect(existsSync(join(cwd, "notes.ndjson"))).toBe(false);
    });

    test("a message is sent once or kept, a stopped answer stays, and each conversation has its draft", async () => {
      const { page, model } = await start();
      const input = page.getByRole("textbox");
      const refused = async (text, why) => {
        await say(page, text);
        await page.getByRole("alert").getByText(why).waitFor();
        expect(await input.inputValue()).toBe(text);
      };
      await refused("   ", "Type a message");
      await refused("long ".repeat(21_000), "too long");

      await input.fill("Stall");
      const { x, y } = await page.getByRole("button", { name: "Send" }).boundingBox();
      await page.mouse.dblclick(x + 20, y + 20);
      await page.getByText("www").waitFor();
      // However slow a second click is, Stop is not where Send was.
      await page.mouse.click(x + 20, y + 20);
      await expect.poll(() => input.inputValue(), { timeout: 30_000 }).toBe("");
      await refused("Too soon", "Wait for the answer");
      for (const box of ["html", "#scroller"]) {
        const width = await page.locator(box).evaluate((element) => element.scrollWidth);
        expect(width).toBeLessThanOrEqual(device.viewport.width);
      }
      await input.press("Tab");
      expect(await focus(page)).toBe("Stop");
      await page.keyboard.press("Enter");
      await status(page, "Ready");
      expect(await focus(page)).toBe("Message");
      await beforeAndAfterReload(page, async () => {
        expect(await said(page)).toEqual(["Stall", "w".repeat(300)]);
        expect(await page.locator(".notice").allTextContents()).toEqual(["Stopped"]);
      });
      expect(model.requests).toHaveLength(1);

      await choose(page, "button", "New conversation");
      await page.getByText("What shall we work on?").waitFor();
      expect([await focus(page), await input.inputValue()]).toEqual(["Message", ""]);
      // The server takes this message, and its reply never comes.
      const taken = gate();
      await page.route("**/messages?*", (route) => route.fetch().then(taken.open), { times: 1 });
      await say(page, "Once");
      await taken.opened;
      await page.reload();
      await answered(page, "Heard Once");
      expect(await input.inputValue()).toBe("Once");
      await press(page, "Send");
      await expect.poll(() => input.inputValue(), { timeout: 30_000 }).toBe("");
      expect(await said(page)).toEqual(["Once", "Heard Once"]);
      expect(model.requests).toHaveLength(2);

      await choose(page, "link", "Stall");
      await page.getByText("www").waitFor();
      expect(await input.inputValue()).toBe("Too soon");
    });

    test("seven tabs and a reload each end with the whole answer once, and turns before the last 50 load", async () => {
      const rest = gate();
      const counting = (request) =>
        request.lastUserText === "Count" ? halves("One, two, ", rest.opened, "three.") : obliging(request);
      const { page, url, firstUrl } = await start(counting, ["--no-shell"]);
      const tabs = [page];
      const openTabs = async (count) => {
        while (tabs.length < count) {
          tabs.push(await page.context().newPage());
          await tabs.at(-1).goto(url);
          await status(tabs.at(-1), /Ready|Working/);
        }
      };
      await openTabs(6);
      await say(page, "Count");
      await page.getByText("One, two,").waitFor();
      await page.reload();
      await openTabs(7);
      for (const tab of tabs) await tab.getByText("One, two,").waitFor();
      rest.open();
      for (const tab of tabs) {
        await status(tab, "Ready");
        expect(await said(tab)).toEqual(["Count", "One, two, three."]);
      }

      const user = client(firstUrl, await page.evaluate("localStorage.user"));
      for (const tab of tabs.slice(1)) await tab.close();
      await page.goto("about:blank");
      const numbers = Array.from({ length: 51 }, (_, index) => String(index));
      const { next } = await user.watch();
      for (const text of numbers.slice(0, -1)) {
        expect((await user.post("/messages", { id: text, text })).status).toBe(200);
        await next("end");
      }
      await page.goto(url);
      await status(page, "Ready");
      expect(await said(page)).toHaveLength(100);
      await say(page, "50");
      await answered(page, "Heard 50");
      await press(page, "Show earlier messages");
      await page.getByText("One, two, three.").waitFor();
      expect(await said(page)).toEqual(["Count", "One, two, three.", ...numbers.flatMap((n) => [n, `Heard ${n}`])]);
      expect(await page.getByText("Show earlier messages").isVisible()).toBe(false);
    });
  });

  test("<script> stays text in messages, titles, commands, output and diffs", async () => {
    const markup = "<script>window.ran = 1</script><img src=x onerror=window.ran=1>";
    const codex = await startCodex([
      { patch: `*** Add File: <img>.html\n+${markup}` },
      { toolCall: "exec_command", arguments: { cmd: `echo '${markup}' | tee copy`, login: false } },
      `${markup} **${markup}** \`${markup}\`\n\`\`\`\n${markup}\n\`\`\``,
    ]);
    const page = await visit((await chatServer(codex, scratch())).url);
    await say(page, markup);
    for (const question of ["Make this change?", "Run this command?"]) {
      expect(await page.locator(".approval", { hasText: question }).innerText()).toContain(markup);
      await press(page, "Approve");
    }
    for (const view of ["live", "reloaded"]) {
      if (view === "reloaded") await page.reload();
      await status(page, "Ready");
      for (const place of [".user", ".assistant p", ".assistant pre", "nav a", "h1", ".diff", ".output"]) {
        await page.locator(place, { hasText: markup }).waitFor();
      }
      expect(await page.locator("body script, body img").count()).toBe(0);
      expect(await page.evaluate("window.ran")).toBeUndefined();
    }
  });

  test("text that a retry withdraws is taken back, and a failure is shown", async () => {
    const seen = gate();
    const codex = await startCodex([
      [...halves("A false start", seen.opened, "").slice(0, 3), { cut: true }],
      "The answer",
      { httpError: 400 },
    ]);
    const page = await visit((await chatServer(codex, scratch())).url);
    await say(page, "Go");
    await page.getByText("A false start").waitFor();
    seen.open();
    await answered(page, "The answer");
    expect(await said(page)).toEqual(["Go", "The answer"]);
    await say(page, "Again");
    await page.getByText("The server's log says why").waitFor();
  });

  test("with --scripted it writes a script, changes it and runs it", async () => {
    const { url } = await chatServer(await startCodex([]), scratch(), { args: ["--scripted"] });
    const page = await visit(url, { viewport: { width: 1280, height: 990 } });
    const approve = (text) => page.locator(".approval", { hasText: text }).getByText("Approve").click();
    await press(page, "Save a note: buy milk");
    await press(page, "Decline");
    await answered(page, "I have left that alone");
    await say(page, "Save a note: buy milk");
    await approve("save_note");
    await page.getByText("Your note is in").waitFor();

    await press(page, "New conversation");
    await press(page, "Write a script that adds up prices");
    expect(await page.locator(".approval .added").first().textContent()).toBe("+total=0");
    await approve("total.sh");
    await approve("sh total.sh");
    await page.getByText("Total: 50").waitFor();
    await status(page, "Ready");
    await say(page, "Now add tax");
    await status(page, "Needs approval");
    if (process.env.CHAT_SCREENSHOT) await page.screenshot({ path: process.env.CHAT_SCREENSHOT });
    await approve('-echo "Total: $total"');
    await approve("sh total.sh");
    await answered(page, "Total: 60, with 10 tax");
    await say(page, "Write the script again");
    await press(page, "Decline");
    await page.getByText("I have left that alone").waitFor();
    expect(await page.locator("nav a").allTextContents()).toEqual([
      "Write a script that adds up prices",
      "Save a note: buy milk",
    ]);
  });
});

const status = (page, text) => page.getByRole("status").getByText(text, { exact: true }).waitFor();
const press = (page, name) => page.getByRole("button", { name, exact: true }).click();
const said = (page) => page.locator(".message").allTextContents();

const focus = (page) => page.evaluate("document.activeElement.ariaLabel ?? document.activeElement.innerText.trim()");

/** Waits until a text has come so many times, and its turn has ended. */
async function answered(page, text, times = 1) {
  await page
    .locator("#log")
    .getByText(text)
    .nth(times - 1)
    .waitFor();
  await status(page, "Ready");
}

async function restartWhileWaiting(page, restart) {
  await status(page, "Needs approval");
  // The state that a reload brings shows that the request is in the store.
  await page.reload();
  await status(page, "Needs approval");
  await Promise.all([restart(), status(page, "Reconnecting")]);
  await status(page, "Needs approval");
}

async function beforeAndAfterReload(page, check) {
  await check();
  await page.reload();
  await status(page, /Ready|Needs approval/);
  await check();
}

async function say(page, text) {
  await page.getByRole("textbox").fill(text);
  await press(page, "Send");
}

/** The steps of one message that pauses in its middle. */
function halves(first, pause, second) {
  const item = { id: "msg_halves", type: "message", role: "assistant" };
  const delta = (delta) => ({ raw: { type: "response.output_text.delta", item_id: item.id, delta } });
  const content = [{ type: "output_text", text: first + second }];
  return [
    { raw: { type: "response.output_item.added", item: { ...item, content: [] } } },
    delta(first),
    { waitFor: pause },
    delta(second),
    { raw: { type: "response.output_item.done", item: { ...item, content } } },
  ];
}
