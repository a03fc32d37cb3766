// What the runtime offers to someone who looks into a sandbox, beyond E2B's protocol.

/**
 * Marks a request to the runtime as an onlooker's: the gateway wakes no sandbox for it, and it does
 * not count as use.
 */
export const ONLOOKER_HEADER = 'sandbar-onlooker';

/**
 * Begins the tag of a command that lives only as long as the call that started it. It is killed
 * when that caller hangs up, and in a fork or a restore, where it has no caller.
 */
export const ATTACHED_TAG_PREFIX = 'sandbar-attached-';

export const PROCESSES_PATH = '/processes';
export const SIGNAL_PATH = '/processes/signal';
export const PORTS_PATH = '/ports';

/** The most that the runtime lists. */
export const INSPECTION_LIMITS = {
  processes: 500,
  commandBytes: 512,
  ports: 1000,
  addressesPerPort: 8,
} as const;

/** One process of a sandbox, whoever started it. */
export interface SandboxProcessInfo {
  readonly pid: number;
  /** When it started, in clock ticks since boot. It tells the process from a later one with its PID. */
  readonly startTicks: number;
  readonly user: string;
  /** The start of its command line, or its name if it has none. */
  readonly command: string;
  /** The mean over the last few seconds at most. */
  readonly cpuMillicores: number;
  /** What is resident, including pages that it shares. */
  readonly memoryBytes: number;
  /** Whether it is the launcher, the runtime or the supervisor, which take no signal. */
  readonly isSystem: boolean;
  /** Whether it is the container's own command, with whose end the container ends. */
  readonly isMain: boolean;
}

/** The reply to `GET /processes`: those that use most CPU and then most memory, and how many there are. */
export interface ProcessListing {
  readonly items: readonly SandboxProcessInfo[];
  readonly total: number;
}

/** The body of `POST /processes/signal`. */
export interface ProcessSignal extends Pick<SandboxProcessInfo, 'pid' | 'startTicks'> {
  readonly signal: 'SIGTERM' | 'SIGKILL';
}

/** A TCP port on which a program of the sandbox listens. */
export interface ListeningPort {
  readonly port: number;
  readonly addresses: readonly string[];
  /** Whether all of `addresses` are loopback's. */
  readonly isLoopbackOnly: boolean;
  readonly user: string;
}

/** The reply to `GET /ports`: the lowest ports, and how many there are. */
export interface PortListing {
  readonly items: readonly ListeningPort[];
  readonly total: number;
}
