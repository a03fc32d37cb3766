import { DEFAULT_LISTENER_LIMITS, type ListenerLimits } from '../platform/http/listeners.ts';

const SECOND = 1000;
const MINUTE = 60_000;
const KiB = 1024;

/** The gateway ends stalled and idle connections. Closing them here too would race its next request. */
const IN_SANDBOX = {
  ...DEFAULT_LISTENER_LIMITS,
  connections: 8192,
  headMs: MINUTE,
  stallMs: 0,
  idleMs: 0,
};

/**
 * The limits of each of Sandbar's HTTP listeners, as docs/limits.md states them. Where a listener's
 * callers keep their connections, `idleMs` is longer than they do, so that it is never we who close
 * one in use.
 */
export const LISTENERS = {
  manager: {
    ...DEFAULT_LISTENER_LIMITS,
    connections: 20_000,
    headMs: MINUTE,
    requestMs: 60 * MINUTE,
    stallMs: 5 * MINUTE,
    idleMs: 620 * SECOND,
  },
  console: {
    ...DEFAULT_LISTENER_LIMITS,
    connections: 4096,
    headMs: MINUTE,
    // A browser sends the cookies of the whole domain too, which any sandbox's page can add to.
    headBytes: 64 * KiB,
    requestMs: 60 * MINUTE,
    stallMs: 5 * MINUTE,
    idleMs: 620 * SECOND,
  },
  webhook: { ...DEFAULT_LISTENER_LIMITS, connections: 4096, idleMs: 2 * MINUTE },
  probes: DEFAULT_LISTENER_LIMITS,
  metrics: DEFAULT_LISTENER_LIMITS,
  control: { ...DEFAULT_LISTENER_LIMITS, connections: 4096, idleMs: 10 * MINUTE },
  /** For the `CONNECT` that starts a tunnel. The connections are besides the tunnels. */
  egress: { ...DEFAULT_LISTENER_LIMITS, connections: 10_000 },
  /** The manager ends a stalled call sooner. This is for when the manager's node is lost. */
  volumeServer: {
    ...DEFAULT_LISTENER_LIMITS,
    connections: 4096,
    requestMs: 0,
    stallMs: 10 * MINUTE,
  },
  runtime: { ...IN_SANDBOX, headBytes: 64 * KiB, requestMs: 0 },
  interpreter: { ...IN_SANDBOX, requestMs: 5 * MINUTE },
} satisfies Record<string, ListenerLimits>;
