// A server's login, for the dialects that have one.

/** Who is logged in, and how much of their allowance is used. */
export interface Account {
  /** Absent when nobody is. */
  login?: { type: string; email?: string; plan?: string };
  /** Whether the server's provider needs a login. */
  requiresLogin: boolean;
  /** Empty unless the login has a plan with limits. */
  rateLimits: { usedPercent: number; windowMinutes?: number; resetsAt?: Date }[];
}

/** A ChatGPT login that the host itself has obtained, and refreshes. */
export interface Tokens {
  accessToken: string;
  accountId: string;
  plan?: string;
}

/** A way to log in. `onDeviceCode` shows the user where to go and what to type there. */
export type Login =
  { apiKey: string } | { onDeviceCode(prompt: { url: string; code: string }): unknown; signal?: AbortSignal } | Tokens;

/** A server's login. */
export interface Accounts {
  account(): Promise<Account>;
  /** Resolves once it is done, with whether the server has stored the login for its successors. */
  login(login: Login): Promise<boolean>;
  logout(): Promise<void>;
  /** Whether the stored login is another than the one that the child read. Undefined where that cannot be seen. */
  loginChanged(): boolean | undefined;
}
