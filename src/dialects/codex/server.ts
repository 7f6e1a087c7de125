import type { Connection } from "../../rpc/connection.js";
import type { ClientRequest } from "./generated/protocol.js";

/** A member that may be null can be left out, and so can two that have a default which the types do not show. */
type Sendable<Value> = Value extends readonly (infer Item)[]
  ? readonly Sendable<Item>[]
  : Value extends object
    ? string extends keyof Value
      ? Record<string, unknown>
      : { [Name in keyof Value as IsSpare<Value, Name> extends true ? never : Name]: Sendable<Value[Name]> } & {
          [Name in keyof Value as IsSpare<Value, Name> extends true ? Name : never]?: Sendable<Value[Name]>;
        }
    : Value;
type IsSpare<Value, Name extends keyof Value> = Name extends "text_elements" | "requestAttestation"
  ? true
  : null extends Value[Name]
    ? true
    : false;

/** What a request takes, by the protocol that the pinned binary generates. */
export type Params<Method extends ClientRequest["method"]> = Sendable<
  Extract<ClientRequest, { method: Method }>["params"]
>;

/** A connection whose requests are typed by that protocol. A result is read by the fields that we use. */
export interface Server extends Pick<Connection, "notify"> {
  request<Method extends ClientRequest["method"], Result = unknown>(
    method: Method,
    params: Params<NoInfer<Method>>,
    read?: (result: unknown) => Result,
    timeout?: Parameters<Connection["request"]>[3],
  ): Promise<Result>;
}
