// How requests for approval are put to a person.

import type { ApprovalRequest } from "../index.js";
import { command, type Output } from "./output.js";

/** What the agent asks to do, to follow "wants to". */
export function describeRequest(request: ApprovalRequest): string {
  switch (request.type) {
    case "command":
      return `run ${request.command}`;
    case "fileChange":
      return `change ${request.changes.map(({ path }) => path).join(", ")}`;
    case "permissions":
      return `have the permissions ${JSON.stringify(request.permissions)}`;
    case "tool":
      return `call ${request.name} with ${JSON.stringify(request.arguments)}`;
  }
}

/** All that a person needs to judge a request. */
export function explainRequest(request: ApprovalRequest): string {
  const isCommand = request.type === "command";
  const isChange = request.type === "fileChange";
  const lines = [
    `The agent wants to ${describeRequest(request)}`,
    isCommand && request.cwd && `In: ${request.cwd}`,
    isCommand && request.permissions && `With the permissions: ${JSON.stringify(request.permissions)}`,
    isCommand && request.network && `To reach: ${request.network.host}`,
    isChange && request.grantRoot && `With lasting write access to: ${request.grantRoot}`,
    ...(isChange ? request.changes.flatMap(({ diff, movedTo }) => [movedTo && `Moved to: ${movedTo}`, diff]) : []),
    request.reason && `Reason: ${request.reason}`,
  ];
  return lines.filter(Boolean).join("\n");
}

/** The hint that decides one request. It names the request, so it cannot decide a later one that nobody has read. */
export function hintTo(verb: "approve" | "decline", handle: string, { id }: ApprovalRequest): string {
  return `${verb} ${handle} ${id.slice(0, 8)}`;
}

/** Says for people what a task waits for, and what to type. */
export function describeWait(handle: string, request: ApprovalRequest): string {
  return [
    `task ${handle}: waiting for approval`,
    explainRequest(request),
    `  to allow it:  ${command(hintTo("approve", handle, request))}`,
    `  to refuse it: ${command(hintTo("decline", handle, request))} --reason <TEXT>`,
  ].join("\n");
}

/** Gives a function to call again and again with what a task waits for. It tells of each request once. */
export function announcer(
  handle: string,
  output: Output,
  say = (text: string): void => output.note(text),
): (requests: ApprovalRequest[]) => void {
  const told = new Set<string>();
  return (requests) => {
    for (const request of requests.filter(({ id }) => !told.has(id))) {
      told.add(request.id);
      output.print({ task: handle, type: "waiting", request, next: command(hintTo("approve", handle, request)) });
      say(describeWait(handle, request));
    }
  };
}
