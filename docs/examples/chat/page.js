// The page's state and its talk with the server. view.js draws it.
import { drawConversations, drawLog } from "./view.js";

const $ = (id) => document.getElementById(id);
localStorage.user ??= crypto.randomUUID();
// biome-ignore lint/suspicious/noDocumentCookie: it stands in for the cookie that your login would set
document.cookie = `user=${localStorage.user}; SameSite=Strict`;

/** The conversation on show. Its name is the address's fragment. */
let chat;
let conversations = [];

const addressOf = (path, { name }, query) => `${path}?${new URLSearchParams({ conversation: name, ...query })}`;

async function call(address, body) {
  const response = await fetch(address, body && { method: "POST", body: JSON.stringify(body) });
  const reply = await response.json();
  if (response.ok) return reply;
  throw Object.assign(new Error(reply.message), { status: response.status });
}

/** Does something that the user has asked for, and says why if it fails. */
async function attempt(work) {
  const own = chat;
  own.problem = undefined;
  await work(own).catch((error) => {
    own.problem = error.status ? error.message : "The server is away. Try again when it is back";
  });
  draw();
}

/** Shows the conversation that the address names. */
function show() {
  chat?.socket.close();
  chat = { name: location.hash.slice(1) || "main", turns: [], approvals: [] };
  $("input").value = draftOf(chat).text;
  follow(chat);
  draw();
}

/** Listens to a conversation for as long as it is on show. */
function follow(own) {
  if (own !== chat) return;
  own.socket = new WebSocket(`${location.origin.replace("http", "ws")}${addressOf("/events", own)}`);
  own.socket.onmessage = ({ data }) => {
    const event = JSON.parse(data);
    apply(own, event);
    if (event.type === "state") listConversations();
    draw();
  };
  own.socket.onclose = () => {
    own.online = false;
    draw();
    setTimeout(follow, 1000, own);
  };
}

function apply(chat, event) {
  if (event.type === "error") {
    chat.problem = event.message;
  } else if (event.type === "state") {
    const { turns, earlier, approvals, folder } = event;
    // A state has the latest turns. Earlier ones that the page has already stay before them.
    const start = chat.turns.findIndex(({ id }) => id === turns[0]?.id);
    if (start > 0) turns.unshift(...chat.turns.slice(0, start));
    else chat.earlier = earlier;
    if (!chat.online) chat.problem = undefined;
    Object.assign(chat, { turns, approvals, folder, online: true });
  } else {
    applyToTurn(chat, turnOf(chat, event.turnId), event);
  }
}

/** The turn with this id. One that the page has not heard of yet is added, with these items. */
function turnOf({ turns }, id, items = []) {
  if (!turns.some((turn) => turn.id === id)) turns.push({ id, status: "running", items });
  return turns.find((turn) => turn.id === id);
}

/** A running turn is told from its start, so an event may be about something that the history has given whole. */
function applyToTurn(chat, turn, event) {
  const id = event.messageId ?? event.itemId ?? event.item?.id;
  const known = turn.items.findLast((item) => item.id === id && (id || item.live));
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
  }
}

async function listConversations() {
  try {
    const listed = await call("/conversations");
    conversations = listed.conversations;
    $("scripted").hidden = !listed.scripted;
    draw();
  } catch {
    // The header says that the server is away, and the list is read again when it is back.
  }
}

// A draft stays until the server has taken it. It has an id, so one that is sent twice runs once.
const draftOf = ({ name }) => JSON.parse(localStorage[`draft:${name}`] ?? '{ "text": "" }');

function saveDraft(own, text) {
  if (own.name === chat.name && $("input").value !== text) $("input").value = text;
  if (text) localStorage[`draft:${own.name}`] = JSON.stringify({ id: crypto.randomUUID(), text });
  else delete localStorage[`draft:${own.name}`];
}

async function send(own) {
  const text = $("input").value;
  if (own.sending || !text) return;
  if (!text.trim()) throw Object.assign(new Error("Type a message first"), { status: 400 });
  // Another tab may have changed the stored draft.
  if (draftOf(own).text !== text) saveDraft(own, text);
  own.sending = true;
  $("scroller").scrollTop = 0;
  draw();
  try {
    const { turnId } = await call(addressOf("/messages", own), draftOf(own));
    turnOf(own, turnId, [{ type: "message", role: "user", text }]);
    // What the user has typed since then stays.
    const typed = draftOf(own).text;
    if (typed.startsWith(text)) saveDraft(own, typed.slice(text.length));
  } finally {
    own.sending = false;
  }
}

/** Posts a decision or a stop. The approvals that `settles` picks are then over. */
function settle(path, body, settles) {
  return attempt(async (own) => {
    const over = own.approvals.filter(settles).map(({ id }) => id);
    // A 404 means that another tab was first.
    await call(addressOf(path, own), body).catch((error) => error.status === 404 || Promise.reject(error));
    own.approvals = own.approvals.filter(({ id }) => !over.includes(id));
  });
}

async function loadEarlier(own) {
  const cursor = own.earlier;
  const { turns, earlier } = await call(addressOf("/history", own, { cursor }));
  if (own.earlier === cursor) Object.assign(own, { turns: [...turns, ...own.turns], earlier });
}

const decide = (id, decision) => settle("/approvals", { id, decision }, (request) => request.id === id);
const isRunning = () => chat.turns.at(-1)?.status === "running" || chat.approvals.length > 0;

function statusOf({ online, approvals, sending }) {
  if (!online) return ["offline", online === false ? "Reconnecting" : "Connecting"];
  if (approvals.length > 0) return ["waiting", "Needs approval"];
  return sending || isRunning() ? ["busy", "Working"] : ["ready", "Ready"];
}

function draw() {
  const title = conversations.find(({ name }) => name === chat.name)?.title ?? "New conversation";
  const [status, label] = statusOf(chat);
  const [focused, asked] = [document.querySelector(":focus-visible"), document.querySelector(".approval")];
  document.title = title;
  $("title").textContent = title;
  $("status").className = status;
  if ($("status").textContent !== label) $("status").textContent = label;
  if ($("problem").textContent !== (chat.problem ?? "")) $("problem").textContent = chat.problem ?? "";
  $("welcome").hidden = !chat.online || chat.turns.length > 0 || status !== "ready";
  $("earlier").hidden = !chat.earlier;
  $("stop").hidden = !isRunning();
  drawConversations($("conversations"), conversations, chat.name, status);
  drawLog($("log"), chat, status === "busy", decide);

  // The focus goes to a new request, unless the user is typing. It goes to no button, so a stray key approves nothing.
  const request = document.querySelector(".approval");
  if (request && request !== asked && !$("input").value) request.focus();
  else if (focused && !focused.checkVisibility()) $("input").focus();
}

$("composer").onsubmit = (event) => {
  event.preventDefault();
  attempt(send);
};
$("input").oninput = () => saveDraft(chat, $("input").value);
$("input").onkeydown = (event) => {
  if (event.key !== "Enter" || event.shiftKey || event.isComposing) return;
  event.preventDefault();
  attempt(send);
};
for (const button of $("welcome").querySelectorAll("button")) {
  button.onclick = () => {
    saveDraft(chat, button.textContent);
    attempt(send);
  };
}
$("stop").onclick = () => settle("/stop", {}, () => true);
$("earlier").onclick = () => attempt(loadEarlier);
$("new").onclick = () => {
  location.hash = crypto.randomUUID();
};
// On a phone the list is a modal dialog, so the page behind it takes no tap and no key.
$("menu").onclick = () => $("sidebar").showModal();
$("sidebar").onclick = ({ target, clientX }) => {
  const hasChosen = target.closest("a, button");
  if (hasChosen || clientX > $("sidebar").offsetWidth) $("sidebar").close();
  if (hasChosen) $("input").focus();
};
addEventListener("hashchange", show);
// Only the conversation on show is watched. This keeps the marks on the others fresh.
setInterval(() => document.hidden || listConversations(), 5000);
show();
