// Draws the page. Words from a user or the model become text nodes, and are never parsed as HTML.

function el(tag, className, ...children) {
  const element = Object.assign(document.createElement(tag), { className });
  element.append(...children.filter(Boolean));
  return element;
}

const drawnFrom = new WeakMap();

/** Gives `parent` a child for each `[build, ...data]`. One whose data is unchanged stays, and so do focus and selection. */
function sync(parent, rows) {
  const old = new Map([...parent.children].map((child) => [drawnFrom.get(child), child]));
  const children = rows.map(([build, ...data]) => {
    const source = JSON.stringify([build.name, data]);
    const child = old.get(source) ?? build(...data);
    old.delete(source);
    drawnFrom.set(child, source);
    return child;
  });
  for (const child of [...parent.children]) if (!children.includes(child)) child.remove();
  children.forEach((child, index) => {
    if (parent.children[index] !== child) parent.insertBefore(child, parent.children[index] ?? null);
  });
}

export function drawConversations(nav, conversations, current, status) {
  const markOf = ({ name, waiting, busy }) => (name === current ? status : waiting ? "waiting" : busy && "busy");
  sync(
    nav,
    conversations.map((each) => [link, each.name, each.title, markOf(each), each.name === current]),
  );
}

function link(name, title, mark, isCurrent) {
  const anchor = el("a", mark || "", el("span", "", title ?? "New conversation"));
  return Object.assign(anchor, { href: `#${name}`, ariaCurrent: isCurrent ? "page" : null });
}

export function drawLog(log, { turns, approvals, folder }, isWorking, decide) {
  const rows = [];
  for (const turn of turns) {
    const waiting = approvals.filter(({ turnId }) => turnId === turn.id);
    for (const item of turn.items) {
      // Work that was cut off with its turn has neither an end nor an output.
      const isOpen = item.status === "running" || (item.status === "failed" && !item.output && !item.exitCode);
      if (item.type === "message") rows.push([message, item.role, item.text, item.phase]);
      else if (item.type === "note") rows.push(...decisionIn(item.text));
      else if (!isOpen || !waiting.some((request) => isAbout(request, item))) {
        rows.push([work, isOpen && turn.status === "interrupted" ? { ...item, status: "stopped" } : item, folder]);
      }
    }
    if (turn.status === "failed") rows.push([notice, turn.message ?? "That failed", "failed"]);
    if (turn.status === "interrupted" && waiting.length === 0) rows.push([notice, "Stopped"]);
  }
  for (const request of approvals) rows.push([approval, request, folder, decide]);
  if (isWorking) rows.push([dots]);
  sync(log, rows);
}

/** Whether a request shows this very work, which then needs no card of its own. */
function isAbout(request, item) {
  const gist = ({ type, command, changes, name }) => JSON.stringify([type, command, changes?.map((c) => c.path), name]);
  return gist(request) === gist(item);
}

/** A note is how the model is told of a decision on a request from before a restart. */
function decisionIn(note) {
  const [, decision] = /^It is (?:now )?(accepted|declined)/m.exec(note) ?? [];
  return decision ? [[notice, `You ${decision} the request`]] : [];
}

const notice = (text, kind = "") => el("p", `notice ${kind}`, text);
const dots = () => el("p", "dots", el("i", ""), el("i", ""), el("i", ""));

function message(role, text, phase) {
  return el("div", `message ${role} ${phase ?? ""}`, ...(role === "user" ? [text] : prose(text)));
}

/** The marks that a model uses most: fenced code, `code` and **bold**. */
function prose(text) {
  const marked = (part, index) => {
    if (index % 2 === 0) return part;
    return part.startsWith("`") ? el("code", "", part.slice(1, -1)) : el("strong", "", part.slice(2, -2));
  };
  return text.split(/^```.*$/m).flatMap((block, index) => {
    if (index % 2) return el("pre", "", block.replace(/^\n|\n$/g, ""));
    const paragraphs = block.trim().split(/\n{2,}/);
    return paragraphs.filter(Boolean).map((each) => el("p", "", ...each.split(/(`[^`\n]+`|\*\*.+?\*\*)/).map(marked)));
  });
}

const STATUS = { running: "Running", completed: "Done", failed: "Failed", declined: "Declined", stopped: "Stopped" };

function work(item, folder) {
  const { kind, subject, body } = describe(item, folder);
  const status = el("span", `badge ${item.status}`, item.exitCode ? `Exit ${item.exitCode}` : STATUS[item.status]);
  const summary = el("summary", "", el("b", "", kind), el("code", "", subject), status);
  const card = el("details", `card ${item.type}`, summary, ...body, item.output && el("pre", "output", item.output));
  return Object.assign(card, { open: item.status !== "declined" });
}

function approval(request, folder, decide) {
  const { question, subject, body } = describe(request, folder);
  // The second click of a double click must not answer the next request, which may be in the same place by then.
  const button = (label, decision) =>
    Object.assign(el("button", decision, label), {
      onclick: ({ detail }) => detail > 1 || decide(request.id, decision),
    });
  const card = el(
    "section",
    "card approval",
    el("h3", "", question),
    request.reason && el("p", "reason", request.reason),
    el("pre", "subject", subject),
    ...body,
    el("div", "choices", button("Decline", "decline"), button("Approve", "accept")),
  );
  return Object.assign(card, { tabIndex: -1, ariaLabel: question });
}

/** How to show a piece of work, or a request to do it. */
function describe(action, folder) {
  const data = (value) => (value ? [el("pre", "", JSON.stringify(value, null, 2))] : []);
  const short = (path) => (path.startsWith(`${folder}/`) ? path.slice(folder.length + 1) : path);
  const nameOf = ({ path, movedTo }) => short(path) + (movedTo ? ` → ${short(movedTo)}` : "");
  switch (action.type) {
    case "command":
      return { kind: "Run", question: "Run this command?", subject: action.command, body: data(action.permissions) };
    case "fileChange": {
      const { changes } = action;
      const body = changes.flatMap((each) => [changes.length > 1 && el("pre", "subject", nameOf(each)), diff(each)]);
      return { kind: "Edit", question: "Make this change?", subject: changes.map(nameOf).join(", "), body };
    }
    case "tool":
      return { kind: "Tool", question: "Use this tool?", subject: action.name, body: data(action.arguments) };
    case "permissions":
      return { question: "Allow this?", subject: "More permissions", body: data(action.permissions) };
    default:
      return { kind: "Step", subject: action.query ?? action.action ?? action.raw?.type, body: [] };
  }
}

/** An added or deleted file comes as its content, and an update as a unified diff. */
function diff({ kind, diff }) {
  const sign = { add: "+", delete: "-" }[kind] ?? "";
  const line = (text) => el("span", { "+": "added", "-": "removed", "@": "hunk" }[text[0]] ?? "", text);
  const lines = diff.replace(/\n$/, "").split("\n");
  return el("pre", "diff", ...lines.map((text) => line(sign + text)));
}
