import { existsSync, readdirSync, readFileSync } from "node:fs";
import { join } from "node:path";
import { chromium } from "playwright-core";
import { afterAll, beforeAll, describe, expect, onTestFinished, test } from "vitest";
import { CHROMIUM } from "../support/chromium.js";
import { gate } from "../support/gate.js";
import { startCodex } from "../support/open.js";
import { scratch } from "../support/scratch.js";
import { chatServer } from "./examples.js";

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

  test("a reload in mid-answer and a second tab both end with the whole answer once", async () => {
    const rest = gate();
    const codex = await startCodex([
      [{ text: "Counting.", phase: "commentary" }, ...halves("One, two, ", rest.opened, "three.")],
    ]);
    const { url } = await chatServer(codex, scratch());
    const page = await visit(url);
    const [early, late] = [await page.context().newPage(), await page.context().newPage()];
    await early.goto(url);
    await status(early, "Ready");

    await say(page, "Count");
    await page.getByText("One, two,").waitFor();
    await page.reload();
    await late.goto(url);
    for (const tab of [page, early, late]) await tab.getByText("One, two,").waitFor();
    rest.open();
    for (const tab of [page, early, late]) {
      await status(tab, "Ready");
      expect(await said(tab)).toEqual(["Count", "Counting.", "One, two, three."]);
    }
    expect(codex.model.requests).toHaveLength(1);
  });

  test("an approval asked before the host is killed is accepted after it restarts, and its command runs once", async () => {
    const command = { toolCall: "exec_command", arguments: { cmd: "echo ran >> runs; cat runs", login: false } };
    const codex = await startCodex(({ lastToolOutput }) => (lastToolOutput ? "It ran." : command));
    const cwd = scratch();
    const runs = () => {
      const workspaces = join(cwd, "chat-workspaces");
      const file = join(workspaces, readdirSync(workspaces)[0], "runs");
      return existsSync(file) ? readFileSync(file, "utf8") : "";
    };
    const { url, child } = await chatServer(codex, cwd);
    const page = await visit(url);
    await say(page, "Run it");
    await status(page, "Needs approval");

    child.kill("SIGKILL");
    await child;
    await status(page, "Reconnecting");
    await chatServer(codex, cwd, { port: new URL(url).port });
    await status(page, "Needs approval");
    expect(await page.locator(".approval").innerText()).toContain("echo ran >> runs");
    expect(runs()).toBe("");

    await press(page, "Approve");
    await page.getByText("It ran.").waitFor();
    await status(page, "Ready");
    expect(runs()).toBe("ran\n");
    expect(await said(page)).toEqual(["Run it", "It ran."]);
    expect(await page.locator(".output").allTextContents()).toEqual(["ran\n"]);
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
    await status(page, "Ready");
    expect(await said(page)).toEqual(["Go", "The answer"]);
    await say(page, "Again");
    await page.getByText("The server's log says why").waitFor();
  });

  test("on a phone it declines, stops and moves between conversations, and nothing is too wide", async () => {
    const codex = await startCodex(({ lastUserText, lastToolOutput }) => {
      if (lastUserText === "Stall") return [{ text: "w".repeat(300) }, { stall: true }];
      return lastToolOutput ? "Not saved" : { toolCall: "save_note", arguments: { note: "milk" } };
    });
    const cwd = scratch();
    const page = await visit((await chatServer(codex, cwd)).url, { viewport: { width: 360, height: 700 } });
    await say(page, "Note");
    await press(page, "Decline");
    await page.getByText("Not saved").waitFor();
    expect(existsSync(join(cwd, "notes.ndjson"))).toBe(false);

    await press(page, "Conversations");
    await press(page, "New conversation");
    await page.getByText("What shall we work on?").waitFor();
    await say(page, "Stall");
    await page.getByText("www").waitFor();
    for (const box of ["html", "#scroller"]) {
      expect(await page.locator(box).evaluate((element) => element.scrollWidth)).toBeLessThanOrEqual(360);
    }
    await press(page, "Stop");
    await page.getByText("Stopped").waitFor();

    await press(page, "Conversations");
    await page.getByRole("link", { name: "Note" }).click();
    await page.getByText("Not saved").waitFor();
    expect(await said(page)).toEqual(["Note", "Not saved"]);
  });

  test("with --scripted it writes a script, changes it and runs it", async () => {
    const { url } = await chatServer(await startCodex([]), scratch(), { args: ["--scripted"] });
    const page = await visit(url, { viewport: { width: 1280, height: 990 } });
    const approve = (text) => page.locator(".approval", { hasText: text }).getByText("Approve").click();
    await press(page, "Save a note: buy milk");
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
    await page.getByText("Total: 60, with 10 tax").waitFor();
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

async function say(page, text) {
  await page.getByLabel("Message").fill(text);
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
