// Opening sockets to servers, within a time limit.
import { once } from 'node:events';
import { connect, type Socket } from 'node:net';
import { EgressRefusal } from './refusal.ts';

const MAX_ATTEMPTS = 3;

/** Socket options with which a peer that has vanished does not hold its place for ever. */
export const TCP_KEEP_ALIVE = { noDelay: true, keepAlive: true, keepAliveInitialDelay: 60_000 };

/**
 * An error's code or name. Unlike its message, that quotes nothing, so a sandbox may be shown it.
 */
export const errorCodeOf = (error: unknown): string =>
  (error as NodeJS.ErrnoException).code ?? (error as Error).name;

/** How long one step of opening a connection may take, and what ends it sooner. */
export interface DialLimits {
  readonly timeoutMs: number;
  readonly signal: AbortSignal;
}

/** Waits for a socket's event, and destroys the socket if that does not come. */
export async function awaitSocketEvent<T extends Socket>(
  socket: T,
  event: string,
  { timeoutMs, signal }: DialLimits,
): Promise<T> {
  const timeout = () => Object.assign(new Error('It took too long'), { code: 'ETIMEDOUT' });
  const timer = setTimeout(() => socket.destroy(timeout()), timeoutMs);
  try {
    await once(
      socket.on('error', () => {}),
      event,
      { signal },
    );
    return socket;
  } catch (error) {
    socket.destroy();
    throw error;
  } finally {
    clearTimeout(timer);
  }
}

/** Connects to the first address that answers. It takes no names, so nothing is resolved twice. */
export async function dialAddresses(
  addresses: readonly string[],
  port: number,
  limits: DialLimits,
): Promise<{ socket: Socket; address: string }> {
  let failure;
  for (const address of addresses.slice(0, MAX_ATTEMPTS)) {
    limits.signal.throwIfAborted();
    try {
      const socket = connect({ host: address, port, allowHalfOpen: true, ...TCP_KEEP_ALIVE });
      return { socket: await awaitSocketEvent(socket, 'connect', limits), address };
    } catch (error) {
      failure = error;
    }
  }
  throw new EgressRefusal(502, `Cannot connect to port ${port}: ${errorCodeOf(failure)}`);
}
