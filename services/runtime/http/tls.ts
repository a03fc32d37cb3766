import type { Server as HttpServer } from 'node:http';
import { connect, createServer, type Server, type Socket } from 'node:net';
import { createServer as createTlsServer, type TLSSocket } from 'node:tls';
import { TLS_NAMES } from '../../../crds/names.ts';
import { hasPeerName } from '../../platform/crypto/mutual-tls.ts';
import type { OwnCertificate } from '../../platform/crypto/tls-files.ts';
import { detectTls } from '../../platform/http/optional-tls.ts';
import { LISTENERS } from '../../protocol/listeners.ts';
import { LOOPBACK_HOSTS, TUNNEL_ANSWER, tunnelPortOf } from '../../protocol/runtime/tunnel.ts';
import type { PodCredentials } from '../pod-credentials.ts';

const CALLERS = [TLS_NAMES.controller, TLS_NAMES.manager, TLS_NAMES.gateway];
const LOOPBACK = ['127.0.0.1', '::1', '::ffff:127.0.0.1'];
const SOCKET_OPTIONS = {
  allowHalfOpen: true,
  noDelay: true,
  keepAlive: true,
  keepAliveInitialDelay: 60_000,
};

const peerOf = (socket: Socket): string => `${socket.remoteAddress} ${socket.remotePort}`;

/**
 * Joins a caller to a port at the first of `hosts` that takes the connection. `reset` ends the
 * caller's connection as a failure.
 */
function serveTunnel(
  caller: TLSSocket,
  port: number,
  hosts: readonly string[],
  reset: () => void,
): void {
  let server: Socket;
  function dial([host, ...others]: readonly string[]): void {
    if (caller.destroyed) return;
    if (!host) return void caller.end(Buffer.of(TUNNEL_ANSWER.refused)).resume();
    const tryNext = () => dial(others);
    server = connect({ host, port, allowHalfOpen: true, noDelay: true });
    server.on('error', tryNext).once('connect', () => {
      // An orderly end would pass off a reply that was cut short as a whole one.
      server.off('error', tryNext).on('error', () => caller.write('', reset));
      caller.write(Buffer.of(TUNNEL_ANSWER.open));
      caller.pipe(server).pipe(caller);
    });
  }
  caller.on('error', () => server?.destroy());
  caller.on('close', () => (caller.readableEnded ? server?.destroySoon() : server?.destroy()));
  dial(hosts);
}

interface MutualTlsOptions {
  /** With it, only the sandbox's own programs get plain HTTP. */
  readonly required: boolean;
  /** Whether tunnels may reach servers that listen only on loopback. */
  readonly exposesLoopback: () => boolean;
}

/** Makes the function that takes a connection in mutual TLS, to `http` or as a tunnel to another port. */
function tlsAcceptor(
  http: HttpServer,
  { key, cert, ca }: OwnCertificate,
  exposesLoopback: MutualTlsOptions['exposesLoopback'],
): (socket: Socket) => void {
  /** The TCP connections under the TLS ones, since only they can be reset. */
  const plainByPeer = new Map<string, Socket>();
  const secure = createTlsServer({
    key,
    cert,
    ca,
    requestCert: true,
    minVersion: 'TLSv1.3',
    handshakeTimeout: LISTENERS.runtime.headMs,
    ALPNCallback: ({ protocols }) =>
      protocols.find((each) => each === 'http/1.1' || tunnelPortOf(each)),
  });
  // The pod's own address comes first, so that a server there does not take the caller for a local
  // program. Nothing of ours listens on a program's port, so it is always free for the next.
  const hostsFor = ({ localAddress = '' }: TLSSocket) => [
    localAddress.replace(/^::ffff:/, ''),
    ...(exposesLoopback() ? LOOPBACK_HOSTS : []),
  ];
  secure.on('tlsClientError', (_, socket) => socket.destroy());
  secure.on('secureConnection', (socket) => {
    const plain = plainByPeer.get(peerOf(socket));
    const port = tunnelPortOf(socket.alpnProtocol);
    if (!plain || !hasPeerName(socket, CALLERS)) socket.destroy();
    else if (!port) http.emit('connection', socket);
    // Node leaks a socket that is reset while it shuts down.
    else
      serveTunnel(socket, port, hostsFor(socket), () =>
        socket.writable ? plain.resetAndDestroy() : socket.destroy(),
      );
  });

  return (socket) => {
    const peer = peerOf(socket);
    plainByPeer.set(peer, socket);
    socket.on('close', () => plainByPeer.delete(peer));
    secure.emit('connection', socket);
  };
}

/**
 * Serves `http` by mutual TLS, once the pod has a certificate. Plain HTTP is served too, as for the
 * kubelet's probes.
 */
export function behindMutualTls(
  http: HttpServer,
  credentials: PodCredentials,
  { required, exposesLoopback }: MutualTlsOptions,
): Server {
  let acceptTls: ((socket: Socket) => void) | undefined;
  function accept(socket: Socket, isTls: boolean): void {
    if (isTls && credentials.current) {
      (acceptTls ??= tlsAcceptor(http, credentials.current, exposesLoopback))(socket);
    } else if (!isTls && (!required || LOOPBACK.includes(socket.remoteAddress ?? ''))) {
      http.emit('connection', socket);
      socket.resume();
    } else {
      socket.destroy();
    }
  }
  const server = createServer(SOCKET_OPTIONS, (socket) =>
    detectTls(socket, (isTls) => accept(socket, isTls)),
  );
  server.maxConnections = http.maxConnections;
  // Node times requests out only once it believes that it listens.
  return server.on('listening', () => http.emit('listening'));
}
