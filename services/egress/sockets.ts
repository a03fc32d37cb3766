// Opening sockets to servers, within a time limit.
import { connect, type Socket } from 'node:net';
import { awaitSocketEvent, TCP_KEEP_ALIVE, type DialLimits } from '../platform/sockets.ts';
import { EgressRefusal } from './refusal.ts';

const MAX_ATTEMPTS = 3;

/**
 * An error's code or name. Unlike its message, that quotes nothing, so a sandbox may be shown it.
 */
export const errorCodeOf = (error: unknown): string =>
  (error as NodeJS.ErrnoException).code ?? (error as Error).name;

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
