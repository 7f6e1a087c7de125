/** A one-pixel PNG, in base64. */
export const PIXEL = "iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAYAAAAfFcSJAAAADUlEQVR42mP8z8BQDwAEhQGAhKmMIQAAAABJRU5ErkJggg==";

/** A tool that takes any object. */
export function tool(name, execute, more = {}) {
  return { name, description: `The ${name} tool`, inputSchema: { type: "object" }, execute, ...more };
}

/** The model calls a tool. */
export function call(name, input = {}, callId = "c1") {
  return { toolCall: name, arguments: input, callId };
}

/** A model that makes these calls, and then says the last output. */
export function calling(...calls) {
  return ({ lastToolOutput }) => lastToolOutput ?? calls;
}

/** Rejects when the signal aborts, as a well-behaved tool does. */
export function untilAborted(signal) {
  return new Promise((_, reject) => signal.addEventListener("abort", () => reject(signal.reason)));
}

/** The items among `events`. */
export function itemsOf(events) {
  return events.filter(({ type }) => type === "item").map(({ item }) => item);
}
