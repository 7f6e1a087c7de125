/** The names of members and variables whose values are secret. */
export const SECRET_NAME =
  /(token|secret|passw(or)?d|(api|access|private)[-_]?key|authorization|credentials?|cookie)$/i;

/** Tables in the server's configuration whose values may be secret whatever their names. */
export const SECRET_TABLE = /(^|\.)(http_headers|query_params|env|set)(\.|$)/;
