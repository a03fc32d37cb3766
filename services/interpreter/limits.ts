/** The interpreter's limits. docs/code-interpreter.md states each. */
export const INTERPRETER_LIMITS = {
  /** Contexts that callers create. Default contexts do not count, so they cannot be crowded out. */
  contexts: 32,
  requestBytes: 16 * 2 ** 20,
  /** One result, or any other single message from a kernel. */
  messageBytes: 64 * 2 ** 20,
  /** Output that waits for a slow caller, from a kernel that cannot be made to wait itself. */
  unreadBytes: 32 * 2 ** 20,
  kernelStartMs: 50_000,
  /** How long the login may take that shows whether a warm kernel will do. After that it is replaced. */
  loginMs: 5000,
  /** How long interrupted code may go on before its kernel is killed. */
  interruptMs: 10_000,
} as const;
