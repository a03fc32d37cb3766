import { once } from 'node:events';
import type { Socket } from 'node:net';
import { Duplex } from 'node:stream';
import { setImmediate } from 'node:timers/promises';
import { SocksClient } from 'socks';
import type { EgressProxy } from '../domain/network/egress-proxy.ts';
import { messageOf } from '../platform/errors.ts';
import { EgressRefusal } from './refusal.ts';
import type { DialLimits } from '../platform/sockets.ts';

/**
 * Logs in on a connection to a SOCKS5 proxy, and has it joined to a destination. From then on the
 * socket's bytes are the destination's. On a failure it is destroyed.
 */
export async function askProxyToConnect(
  socket: Socket,
  { host, port, username, password }: EgressProxy,
  destination: { host: string; port: number },
  { timeoutMs, signal }: DialLimits,
): Promise<void> {
  const proxy = { type: 5, host, port, userId: username, password } as const;
  const client = new SocksClient({ command: 'connect', proxy, destination, timeout: timeoutMs });
  // Given the socket itself, the library sets it flowing before anyone reads, and so loses the greeting
  // of a server that speaks first. It gets the proxy's reply byte by byte instead, and no more.
  const carrier = new Duplex({ read() {}, write: (chunk, _, done) => socket.write(chunk, done) });
  let isSettled = false;
  const settle = () => (isSettled = true);
  const feed = (): void => {
    for (let byte; !isSettled && (byte = socket.read(1));) carrier.emit('data', byte);
  };
  const hangUp = () => carrier.destroy();
  carrier.on('error', () => {});
  client.on('established', settle).on('error', settle);
  socket.on('readable', feed).on('end', hangUp).on('close', hangUp);
  try {
    const established = once(client, 'established', { signal });
    client.connect(carrier);
    await established;
  } catch (error) {
    socket.destroy();
    // The error itself has the password. Its message is one of the library's own.
    throw new EgressRefusal(502, `The egress proxy failed: ${messageOf(error)}`);
  } finally {
    socket.off('readable', feed).off('end', hangUp).off('close', hangUp);
  }
  // Until a tick has passed, the socket would not tell a new listener of the bytes that it holds.
  await setImmediate();
}
