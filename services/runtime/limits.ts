const KiB = 1024;
const MiB = 1024 * KiB;

/** Every size and count that the runtime bounds, besides its listener's. docs/runtime.md lists them. */
export const RUNTIME_LIMITS = {
  jsonBodyBytes: 4 * MiB,
  rpcMessageBytes: 32 * MiB,
  /** The longest that a Node timer can wait. */
  timeoutMs: 2 ** 31 - 1,
  commands: 1024,
  readersPerCommand: 32,
  readerBacklogBytes: 4 * MiB,
  unreadOutputBytes: 8 * MiB,
  /** Ended commands whose end no client has had. They keep their unread output. */
  unreadEndings: 1024,
  /** Other ended commands. They keep only their exit. */
  endings: 256,
  /** Of each command's unread output, where the supervisor has no spools. */
  savedOutputBytes: 64 * KiB,
  /** Of each polled watch's unread names. */
  savedWatchBytes: 256 * KiB,
  /** As in launcher/frames.c. */
  supervisorRequestBytes: 16 * MiB,
  filesPerUpload: 10_000,
  formFieldBytes: 1 * MiB,
  metadataKeyBytes: 246,
  metadataBytes: 4 * KiB,
  listedEntries: 50_000,
  watches: 128,
  watchBacklogEvents: 16_384,
  unusedPasses: 1024,
  logEntries: 1000,
  metricSamples: 720,
} as const;
