import { connect, type Socket } from 'node:net';
import { setTimeout as sleep } from 'node:timers/promises';
import { connect as connectTls, type ConnectionOptions, type TLSSocket } from 'node:tls';
import { isConnectionRefused } from '../../domain/sandbox/runtime-client.ts';
import { awaitSocketEvent, TCP_KEEP_ALIVE } from '../../platform/sockets.ts';
import { GatewayRefusal } from '../refusals.ts';

/** The waits after each refused connection. A server is often called just as it is started. */
const RETRY_DELAYS_MS = [5, 15, 30, 50, 100, 200, 300, 400];
/** How long a port may take to accept a connection, unless the config says otherwise. */
export const CONNECT_TIMEOUT_MS = 5000;

/** Opens a connection to a port of one destination. */
export type Dial = (port: number, signal: AbortSignal) => Promise<Socket>;

/** A connection could not be opened, so nothing was sent. */
export class DialError extends Error {}

/**
 * Puts TLS on an open connection. It has no deadline but `signal`: a sandbox that is held still for a
 * save takes connections, and answers them once it runs again.
 */
export const startTls = (
  plain: Socket,
  options: ConnectionOptions,
  signal: AbortSignal,
): Promise<TLSSocket> =>
  awaitSocketEvent(connectTls({ ...options, socket: plain }), 'secureConnect', { signal });

/** Opens a connection by `attempt`, and tries again for about a second while that fails in a way that may pass. */
export async function redial(
  attempt: () => Promise<Socket>,
  signal: AbortSignal,
  mayPass: (error: unknown) => boolean = isConnectionRefused,
): Promise<Socket> {
  for (let failures = 0; ; failures++) {
    try {
      return await attempt();
    } catch (cause) {
      if (cause instanceof DialError || cause instanceof GatewayRefusal) throw cause;
      const delayMs = RETRY_DELAYS_MS[failures];
      if (!delayMs || !mayPass(cause)) throw new DialError('Cannot connect', { cause });
      await sleep(delayMs, null, { signal });
    }
  }
}

/** Opens a TCP connection, and tries again for about a second while it is refused. */
export const dialWithRetries = (
  host: string,
  port: number,
  signal: AbortSignal,
  timeoutMs = CONNECT_TIMEOUT_MS,
): Promise<Socket> =>
  redial(
    () =>
      awaitSocketEvent(connect({ host, port, ...TCP_KEEP_ALIVE }), 'connect', {
        timeoutMs,
        signal,
      }),
    signal,
  );
