// A turn on a key that another process owns. It gets the key, or else runs there and is followed from here.

import { defined, isJson } from "../../defined.js";
import { AdapterError, asAdapterError, unretryable } from "../../errors.js";
import { toJsonSchema, validatorOf } from "../../tools/schema.js";
import { ignore, within } from "../../waiting.js";
import type { Conclusion } from "../feed/event-log.js";
import type { Key } from "../key.js";
import { EventStream } from "../turn/event-stream.js";
import { NO_CALLS, replay, toHandle, turnEnded } from "../turn/handle.js";
import { invalidOutput } from "../turn/outcome.js";
import type { TurnRequest } from "../turn/request.js";
import type { Replies, TurnLetter } from "./requests.js";

/** Asks the key's owner for a turn. It gives nothing if the key has come here, and otherwise the turn's outcome. */
export async function runElsewhere(key: Key, request: TurnRequest): Promise<Conclusion | undefined> {
  const { name, ownership, runner, shared } = key;
  const letter = await toLetter(key, request);
  const stop = (): Promise<unknown> => runner.hold(() => ownership.ask({ type: "stop", id: letter.id })).catch(ignore);
  // The owner may have started the turn just as it was given up.
  const reply = await ownership.ask(letter, request.signal).catch((error) => {
    if (request.signal.aborted && shared.state === "open") void stop();
    throw error;
  });
  if (!reply) return undefined;
  if ("result" in reply.value) {
    const conclusion = await withOwnSchema(request, reply.value);
    request.hand(replay(name, conclusion, shared));
    return conclusion;
  }
  return follow(key, request, reply.value, stop);
}

async function toLetter(
  { name, shared }: Key,
  { input, review, options, record, caller }: TurnRequest,
): Promise<TurnLetter> {
  const { signal, context, outputSchema, ...rest } = options;
  const { toolbox } = await shared.settings(name);
  const answeredHere = [...toolbox.values()].find(({ definition, nested }) => !definition.execute && !nested);
  const isCarried = context === undefined || isJson(context);
  const uncarried = [
    !isCarried && "a `context` that is not JSON",
    answeredHere && `the tool "${answeredHere.declared.name}", which has no \`execute\``,
    caller && "a caller here that pays for it",
  ].find((reason) => typeof reason === "string");
  return defined({
    type: "turn",
    id: record.id,
    input,
    review,
    options: {
      ...rest,
      context: isCarried ? context : undefined,
      outputSchema: outputSchema && toJsonSchema(outputSchema, "outputSchema"),
    },
    uncarried,
  });
}

/** Gives the caller a turn whose events come from the key's feed. */
async function follow(
  { name, ownership, runner, shared }: Key,
  request: TurnRequest,
  { turnId, log }: Extract<Replies["turn"], { log: string }>,
  stopThere: () => Promise<unknown>,
): Promise<Conclusion> {
  let failure: AdapterError | undefined;
  const givenUp = new AbortController();
  const stop = (error?: AdapterError): void => {
    failure ??= error;
    const stopping = stopThere();
    // A turn that has failed here does not wait for an owner that no longer answers.
    if (error) void within(stopping, shared.timeouts.interruptMs).then(() => givenUp.abort());
  };
  const steer = async (given: Parameters<typeof shared.checkInput>[0]): Promise<void> => {
    const letter = { type: "steer", id: request.record.id, input: shared.checkInput(given) } as const;
    if (!(await runner.hold(() => ownership.ask(letter)))) throw turnEnded();
  };
  const stream = new EventStream(shared.limits, stop);
  const controls = { result: request.result, steer, addDiagnostics: shared.addDiagnostics };
  request.runsElsewhere(toHandle({ key: name, id: turnId, stream, stop, calls: NO_CALLS }, controls), stop);

  let conclusion: Conclusion = {
    error: new AdapterError("Interrupted", "the adapter was closed. The turn goes on in the key's owner"),
  };
  try {
    for await (const { event } of shared.feeds.watchLog(name, log, AbortSignal.any([shared.closed, givenUp.signal]))) {
      if (event.type === "done" || event.type === "failed") {
        conclusion = event.type === "failed" ? { error: event.error } : await withOwnSchema(request, event);
        break;
      }
      if (event.type !== "gap") stream.push(event);
      else if (stream.consumer !== "discarding" || !shared.feeds.logOf(name, turnId)) {
        const message =
          "the turn's events came from the key's owner faster than the store took them (limits.maxWatchBytes)";
        conclusion = { error: new AdapterError("LimitExceeded", message) };
        stop();
        break;
      }
    }
  } catch (error) {
    // The turn may have run tools already, so it is not safe to repeat.
    conclusion = { error: unretryable(asAdapterError(error, "Store", "the turn's events could not be read")) };
    stop();
  }
  const outcome = failure ? { error: failure } : conclusion;
  // The key is free before `done` is delivered.
  request.result.catch(ignore).then(() => stream.conclude(outcome));
  return outcome;
}

/** The owner had the schema as JSON. A schema library may check more, and change the value. */
async function withOwnSchema(
  { options, review }: TurnRequest,
  { result }: Extract<Conclusion, { result: unknown }>,
): Promise<Conclusion> {
  if (result.status !== "completed" || review) return { result };
  if (!options.outputSchema) return { result: { ...result, output: undefined } };
  const checked = await (await validatorOf(options.outputSchema, "outputSchema"))(result.output);
  if (checked.fault !== undefined) return { error: invalidOutput(checked.fault, result.text) };
  return { result: { ...result, output: checked.value } };
}
