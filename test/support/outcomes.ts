import { expect } from "vitest";

/** Every event of a turn. */
export async function eventsOf(turn) {
  const events = [];
  for await (const event of turn) events.push(event);
  return events;
}

/** The text deltas among `events`. */
export function deltasOf(events) {
  return events.filter((event) => event.type === "text").map((event) => event.delta);
}

/** Reads up to and including the next event of `type`, and leaves the turn running. */
export async function nextEvent(iterator, type) {
  for (let step = await iterator.next(); !step.done; step = await iterator.next()) {
    if (step.value.type === type) return step.value;
  }
  expect.unreachable(`the turn ended without a ${type} event`);
}

/** What a promise rejects with. */
export function failureOf(promise) {
  return promise.then(
    (value) => expect.unreachable(`expected a failure, got ${JSON.stringify(value)}`),
    (error) => error,
  );
}

/** The adapter's answers to the server's request `id`. */
export function answersTo(fake, id) {
  return fake.received.filter((message) => message.method === undefined && message.id === id);
}
