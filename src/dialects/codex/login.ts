import * as z from "zod";
import { AdapterError } from "../../errors.js";
import { type Deferred, deferred, ignore, unlessAborted } from "../../waiting.js";
import type { Account, Accounts, Login, Tokens } from "../contract/accounts.js";
import type { Config } from "../contract/settings.js";
import { reading, text } from "../wire.js";
import { loginStamp } from "./api-key.js";
import { account } from "./queries.js";
import type { Server } from "./server.js";
import type { ServerFacts } from "./server-facts.js";

const readPrompt = reading(z.object({ loginId: z.string(), verificationUrl: z.string(), userCode: z.string() }));
const completed = z.object({ loginId: z.string(), success: z.boolean(), error: text });

/** One server's login, and the ways to change it. */
export class CodexAccounts implements Accounts {
  readonly #server: Server;
  readonly #facts: ServerFacts;
  readonly #config: Config | undefined;
  /** The device logins that wait for their user. */
  readonly #waiting = new Map<string, Deferred<void>>();
  /** Identifies the stored login that the server has read. */
  #stamp: string | undefined;

  constructor(server: Server, facts: ServerFacts, config: Config | undefined) {
    this.#server = server;
    this.#facts = facts;
    this.#config = config;
  }

  account(): Promise<Account> {
    return account(this.#server);
  }

  async login(login: Login): Promise<boolean> {
    await this.#logIn(login);
    this.noteLogin();
    return !("accessToken" in login) && this.#config?.cli_auth_credentials_store !== "ephemeral";
  }

  async logout(): Promise<void> {
    await this.#server.request("account/logout", undefined);
    this.noteLogin();
  }

  /** Notes that the server has read the login that is stored now. */
  noteLogin(): void {
    this.#stamp = loginStamp(this.#facts.home);
  }

  loginChanged(): boolean | undefined {
    const now = loginStamp(this.#facts.home);
    return (now ?? this.#stamp) === undefined ? undefined : now !== this.#stamp;
  }

  async #logIn(login: Login): Promise<void> {
    const server = this.#server;
    if (!("onDeviceCode" in login)) {
      const params =
        "apiKey" in login
          ? ({ type: "apiKey", apiKey: login.apiKey } as const)
          : ({ type: "chatgptAuthTokens", ...toWire(login) } as const);
      return void (await server.request("account/login/start", params));
    }
    const { signal = new AbortController().signal } = login;
    const done = deferred();
    const { loginId, verificationUrl, userCode } = await server.request(
      "account/login/start",
      { type: "chatgptDeviceCode" },
      (result) => {
        const prompt = readPrompt(result);
        this.#waiting.set(prompt.loginId, done);
        return prompt;
      },
    );
    try {
      (async () => login.onDeviceCode({ url: verificationUrl, code: userCode }))().catch(done.reject);
      await unlessAborted(done.promise, signal);
    } catch (error) {
      await server.request("account/login/cancel", { loginId }).catch(ignore);
      throw signal.aborted
        ? new AdapterError("Interrupted", "the login was aborted by its signal", { cause: error })
        : error;
    } finally {
      this.#waiting.delete(loginId);
    }
  }

  /** Takes the server's word that a login is over. */
  complete(params: unknown): void {
    const { loginId = "", success, error } = completed.safeParse(params).data ?? {};
    const done = this.#waiting.get(loginId);
    if (success) done?.resolve();
    else
      done?.reject(
        new AdapterError("Server", `the login failed: ${error ?? "no reason given"}. Start it again`, {
          code: "loginFailed",
        }),
      );
  }

  /** The server is gone. */
  close(): void {
    for (const done of this.#waiting.values())
      done.reject(new AdapterError("Unavailable", "the app-server stopped before the login was done. Start it again"));
  }
}

/** Tokens, as the wire has them. */
export function toWire({ accessToken, accountId, plan }: Tokens): {
  accessToken: string;
  chatgptAccountId: string;
  chatgptPlanType: string | null;
} {
  return { accessToken, chatgptAccountId: accountId, chatgptPlanType: plan ?? null };
}
