// Waiting for sockets to open.
import { once } from 'node:events';
import type { Socket } from 'node:net';

/** Socket options with which a peer that has vanished does not hold its place for ever. */
export const TCP_KEEP_ALIVE = { noDelay: true, keepAlive: true, keepAliveInitialDelay: 60_000 };

/** How long one step of opening a connection may take, and what ends it sooner. */
export interface DialLimits {
  readonly timeoutMs: number;
  readonly signal: AbortSignal;
}

/** Waits for a socket's event, and destroys the socket if that does not come. */
export async function awaitSocketEvent<T extends Socket>(
  socket: T,
  event: string,
  { timeoutMs, signal }: Pick<DialLimits, 'signal'> & Partial<DialLimits>,
): Promise<T> {
  const timeout = () => Object.assign(new Error('It took too long'), { code: 'ETIMEDOUT' });
  const timer = timeoutMs && setTimeout(() => socket.destroy(timeout()), timeoutMs);
  // Errors also arrive while nobody is using the socket.
  socket.on('error', () => socket.destroy());
  try {
    await once(socket, event, { signal });
    return socket;
  } catch (error) {
    socket.destroy();
    throw error;
  } finally {
    clearTimeout(timer);
  }
}
