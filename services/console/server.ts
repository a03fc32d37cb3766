import { once } from 'node:events';
import { createServer, ServerResponse, type RequestListener, type Server } from 'node:http';
import type { AddressInfo, ListenOptions, Socket } from 'node:net';
import { setTimeout as sleep } from 'node:timers/promises';
import { SERVER_CERTIFICATES } from '../../crds/names.ts';
import type { ConsoleSettings } from '../../crds/settings.ts';
import { certificateIn } from '../platform/crypto/tls-files.ts';
import { createLimitedServer } from '../platform/http/listeners.ts';
import { acceptTlsToo } from '../platform/http/optional-tls.ts';
import { LISTENERS } from '../protocol/listeners.ts';
import { createConsoleApp } from './app.ts';
import { Upstream } from './upstream.ts';

/** A running replica of the console. */
export interface ConsoleServer {
  readonly port: number;
  /** Takes no more connections, and after `graceMs` cuts those that are left, such as live lists. */
  close(graceMs?: number): Promise<void>;
}

/**
 * Sends WebSocket handshakes through the same routes, and so the same checks, as other requests. A
 * route that accepts one takes `ctx.req.socket`. After any other answer, the connection is closed.
 */
function routeUpgrades(server: Server, listener: RequestListener): void {
  server.on('upgrade', (request, socket: Socket, head) => {
    socket.on('error', () => socket.destroy());
    if (head.length > 0) socket.unshift(head);
    const response = new ServerResponse(request);
    response.shouldKeepAlive = false;
    try {
      response.assignSocket(socket);
    } catch {
      // The caller has not waited for the answer to its last request, which still has the socket.
      return void socket.destroy();
    }
    response.once('finish', () => socket.destroySoon());
    listener(request, response);
  });
}

/** Starts the console, and resolves once it listens. */
export async function startConsole(
  settings: ConsoleSettings,
  sessionSecret: Buffer,
  listen: ListenOptions,
): Promise<ConsoleServer> {
  const certificate = settings.SERVER_TLS_DIR ? certificateIn(settings.SERVER_TLS_DIR) : undefined;
  const upstream = (name: 'manager' | 'gateway', url: URL) => {
    const servername = SERVER_CERTIFICATES[name].service;
    return new Upstream(name, url, certificate && { certificate, servername });
  };
  const manager = upstream('manager', settings.MANAGER_URL);
  const gateway = upstream('gateway', settings.GATEWAY_URL);
  const app = createConsoleApp({ settings, manager, gateway, sessionSecret });

  const listener: RequestListener = app.callback();
  const server = createLimitedServer(LISTENERS.console, (options) =>
    createServer(options, listener),
  );
  routeUpgrades(server, listener);
  if (certificate) acceptTlsToo(server, certificate);
  const sockets = new Set<Socket>();
  server.on('connection', (socket: Socket) => {
    sockets.add(socket.once('close', () => sockets.delete(socket)));
  });
  await once(server.listen(listen), 'listening');

  async function close(graceMs = 0): Promise<void> {
    await Promise.race([once(server.close(), 'close'), sleep(graceMs, null, { ref: false })]);
    for (const socket of sockets) socket.destroy();
  }
  return { port: (server.address() as AddressInfo).port, close };
}
