import { once } from 'node:events';
import http, { type RequestListener } from 'node:http';
import http2 from 'node:http2';
import net, { type AddressInfo, type Socket } from 'node:net';
import { setTimeout as sleep } from 'node:timers/promises';
import type { PodInfo } from '../../../services/domain/sandbox/pod.ts';
import type { Exchange } from '../../../services/gateway/http/exchange.ts';
import {
  GatewayListener,
  type GatewayListenerOptions,
} from '../../../services/gateway/http/listener.ts';
import { AddressCheck } from '../../../services/gateway/upstream/address-check.ts';
import { SandboxClient } from '../../../services/gateway/upstream/sandbox-client.ts';

export const HOST = '127.0.0.1';

const cleanups: (() => unknown)[] = [];

export async function cleanUp(): Promise<void> {
  for (const cleanup of cleanups.splice(0)) await cleanup();
}

export async function until(condition: () => boolean): Promise<void> {
  const deadline = Date.now() + 1900;
  while (!condition()) {
    if (Date.now() > deadline) throw new Error(`Never came true: ${condition}`);
    await sleep(2);
  }
}

/** Starts a server that stands where a sandbox's would. */
export async function serve(server: net.Server, port = 0): Promise<number> {
  server.on('connection', (socket: Socket) => {
    socket.on('error', () => {});
    cleanups.push(() => socket.destroy());
  });
  cleanups.push(() => server.close());
  await once(server.listen(port, HOST), 'listening');
  return (server.address() as AddressInfo).port;
}

export const serveHttp = (handler: RequestListener) => serve(http.createServer(handler));

/** Calls `answer` for each request head. */
export const serveRaw = (answer: (socket: Socket, received: string) => void) =>
  serve(
    net.createServer((socket) =>
      socket.on('data', (chunk) => {
        if (chunk.includes('\r\n\r\n')) answer(socket, chunk.toString('latin1'));
      }),
    ),
  );

export async function listen(
  handle: (exchange: Exchange) => Promise<void>,
  options: Partial<GatewayListenerOptions> = {},
) {
  const listener = new GatewayListener(handle, { idleMs: 10_000, maxConnections: 100, ...options });
  cleanups.push(() => listener.drain({ requestsMs: 0 }));
  const port = await listener.listen(0, HOST);
  return { listener, port, url: `http://${HOST}:${port}` };
}

interface Options extends Partial<GatewayListenerOptions> {
  readonly holds?: () => Promise<boolean>;
  readonly pod?: PodInfo;
  readonly httpsPorts?: number[];
}

/** A listener that forwards everything to one port, as the gateway does once it has a route. */
export async function gatewayTo(
  target: number,
  { holds, pod = { podIP: HOST }, httpsPorts, ...options }: Options = {},
) {
  const addressCheck = new AddressCheck(holds ?? (async () => true));
  const client = new SandboxClient({
    id: 'box',
    pod,
    addressCheck,
    http1Ports: [],
    httpsPorts,
  });
  cleanups.push(() => client.close());
  const forward = (exchange: Exchange) => client.forward(exchange, exchange.request, target);
  const { listener, port, url } = await listen(forward, options);
  return {
    client,
    listener,
    url,

    /** A caller that writes bytes itself. */
    raw(request: string) {
      const socket = net.connect({ port, host: HOST }).on('error', () => {});
      const caller = { socket, received: '', closed: new Promise((r) => socket.on('close', r)) };
      socket.on('data', (chunk) => (caller.received += chunk.toString('latin1')));
      socket.write(request, 'latin1');
      return caller;
    },

    http2() {
      const session = http2.connect(url).on('error', () => {});
      cleanups.push(() => session.destroy());
      return session;
    },
  };
}

export const GET = 'GET / HTTP/1.1\r\nHost: box\r\n\r\n';
