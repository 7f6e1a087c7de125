// The page's state and its talk with the server. view.js draws it.
import { drawConversations, drawLog } from "./view.js";

const $ = (id) => document.getElementById(id);
const pause = (ms) => new Promise((resolve) => setTimeout(resolve, ms));
localStorage.user ??= crypto.randomUUID();

/** The conversation on show. Its name is the address's fragment. */
let chat;
let conversations = [];

async function call(path, { name }, body, signal) {
  const response = await fetch(`${path}?conversation=${encodeURIComponent(name)}`, {
    method: body ? "POST" : "GET",
    headers: { "x-user": localStorage.user },
    body: JSON.stringify(body),
    signal,
  });
  if (response.ok) return response;
  throw Object.assign(new Error((await response.json()).message), { status: response.status });
}

/** Shows the conversation that the address names, and follows it until another is shown. */
async function follow() {
  chat?.left.abort();
  const own = { name: location.hash.slice(1) || "main", turns: [], approvals: [], left: new AbortController() };
  const { signal } = own.left;
  chat = own;
  $("sidebar").hidePopover();
  draw();
  while (!signal.aborted) {
    try {
      for await (const event of eventsOf(await call("/events", own, undefined, signal))) {
        apply(own, event);
        if (!["text", "output", "item"].includes(event.type)) listConversations();
        draw();
      }
    } catch (error) {
      if (error.status) own.problem = error.message;
    }
    own.online = false;
    draw();
    await pause(1000);
  }
}

/** Reads server-sent events. An EventSource could not send the X-User header. */
async function* eventsOf(response) {
  const reader = response.body.pipeThrough(new TextDecoderStream()).getReader();
  let rest = "";
  for (let chunk = await reader.read(); !chunk.done; chunk = await reader.read()) {
    const frames = (rest + chunk.value).split("\n\n");
    rest = frames.pop();
    for (const frame of frames) yield JSON.parse(frame.slice("data: ".length));
  }
}

function apply(chat, event) {
  if (event.type === "error") {
    chat.problem = event.message;
  } else if (event.type === "state") {
    const { turns, approvals, folder } = event;
    if (!chat.online) chat.problem = undefined;
    if (turns.at(-1)?.id !== chat.sending?.after) chat.sending = undefined;
    Object.assign(chat, { turns, approvals, folder, online: true });
  } else {
    if (!chat.turns.some(({ id }) => id === event.turnId)) {
      chat.turns.push({ id: event.turnId, status: "running", items: [] });
    }
    const turn = chat.turns.find(({ id }) => id === event.turnId);
    applyToTurn(chat, turn, event);
  }
}

/** A running turn is told from its start, so an event may be about something that the history has given whole. */
function applyToTurn(chat, turn, event) {
  const id = event.messageId ?? event.itemId ?? event.item?.id;
  const known = turn.items.find((item) => item.id === id);
  const without = (requestId) => chat.approvals.filter((request) => request.id !== requestId);
  switch (event.type) {
    case "text":
      if (!known)
        turn.items.push({ type: "message", role: "assistant", id, phase: event.phase, text: event.delta, live: true });
      else if (known.live) known.text += event.delta;
      break;
    case "withdrawn":
      turn.items = turn.items.filter((item) => item !== known);
      break;
    case "item":
      if (!known) turn.items.push(event.item);
      else if (event.item.status !== "running") Object.assign(known, event.item);
      break;
    case "output":
      if (known?.status === "running") known.output = (known.output ?? "") + event.delta;
      break;
    case "approval":
      chat.approvals = [...without(event.request.id), event.request];
      break;
    case "decision":
      chat.approvals = without(event.requestId);
      break;
    case "end":
      Object.assign(turn, { status: event.status, message: event.message });
      Object.assign(chat, { approvals: event.approvals, sending: undefined });
  }
}

async function listConversations() {
  try {
    const listed = await (await call("/conversations", chat)).json();
    conversations = listed.conversations;
    $("scripted").hidden = !listed.scripted;
    draw();
  } catch {
    // The header says that the server is away, and the list is read again when it is back.
  }
}

async function send(text) {
  const own = chat;
  const message = { id: crypto.randomUUID(), text };
  Object.assign(own, { sending: { text, after: own.turns.at(-1)?.id }, problem: undefined });
  $("scroller").scrollTop = 0;
  draw();
  for (;;) {
    try {
      // The answer comes through /events, as it does for every other tab.
      return void (await call("/messages", own, message)).body.cancel();
    } catch (error) {
      if (error.status) {
        Object.assign(own, { sending: undefined, problem: error.message });
        $("input").value ||= text;
        return draw();
      }
      // The server may have it already. With the same id it does not run twice.
      await pause(1000);
    }
  }
}

/** Posts a decision or a stop. The approvals that `settles` picks are then over. */
async function act(path, body, settles) {
  const own = chat;
  const over = own.approvals.filter(settles).map(({ id }) => id);
  const error = await call(path, own, body).then(
    () => undefined,
    (error) => error,
  );
  // A 404 means that another tab was first.
  if (!error || error.status === 404) own.approvals = own.approvals.filter(({ id }) => !over.includes(id));
  own.problem = error && (error.status ? error.message : "The server is away. Try again when it is back");
  draw();
  listConversations();
}

const decide = (id, decision) => act("/approvals", { id, decision }, (request) => request.id === id);
const isBusy = () => !!chat.sending || chat.turns.at(-1)?.status === "running" || chat.approvals.length > 0;

function statusOf({ online, approvals }) {
  if (!online) return ["offline", online === false ? "Reconnecting" : "Connecting"];
  if (approvals.length > 0) return ["waiting", "Needs approval"];
  return isBusy() ? ["busy", "Working"] : ["ready", "Ready"];
}

function draw() {
  const title = conversations.find(({ name }) => name === chat.name)?.title ?? "New conversation";
  const [status, label] = statusOf(chat);
  document.title = title;
  $("title").textContent = title;
  $("status").className = status;
  if ($("status").textContent !== label) $("status").textContent = label;
  $("problem").textContent = chat.problem ?? "";
  $("welcome").hidden = !chat.online || chat.turns.length > 0 || isBusy();
  $("send").hidden = isBusy();
  $("stop").hidden = !isBusy();
  drawConversations($("conversations"), conversations, chat.name, status);
  drawLog($("log"), chat, status === "busy", decide);
}

$("composer").onsubmit = (event) => {
  event.preventDefault();
  const text = $("input").value.trim();
  if (!text || isBusy()) return;
  $("input").value = "";
  send(text);
};
$("input").onkeydown = (event) => {
  if (event.key !== "Enter" || event.shiftKey || event.isComposing) return;
  event.preventDefault();
  $("composer").requestSubmit();
};
$("stop").onclick = () => act("/stop", {}, () => true);
$("new").onclick = () => {
  location.hash = crypto.randomUUID();
  $("input").focus();
};
for (const button of $("welcome").querySelectorAll("button")) button.onclick = () => send(button.textContent);
addEventListener("hashchange", follow);
// Only the conversation on show is watched. This keeps the marks on the others fresh.
setInterval(() => document.hidden || listConversations(), 5000);
follow();
