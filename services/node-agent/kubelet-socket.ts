import { once } from 'node:events';
import { rm } from 'node:fs/promises';
import { createServer, type Http2Server } from 'node:http2';
import type { ConnectRouter } from '@connectrpc/connect';
import { connectNodeAdapter } from '@connectrpc/connect-node';

const MAX_CONNECTIONS = 1024;
const MAX_MESSAGE_BYTES = 4 * 2 ** 20;
const SETTINGS = { maxConcurrentStreams: 100, maxHeaderListSize: 16_384 };
/** The kubelet gives up on a call after two minutes. */
const SILENCE_MS = 600_000;

/** Serves gRPC on a socket that only root on the node can reach. */
export async function serveKubelet(
  path: string,
  routes: (router: ConnectRouter) => void,
): Promise<Http2Server> {
  const handle = connectNodeAdapter({ routes, readMaxBytes: MAX_MESSAGE_BYTES });
  const server = createServer({ settings: SETTINGS }, (request, response) => {
    // The kubelet sends the socket's path as the authority, and Connect cannot make a URL of that.
    request.headers[':authority'] = 'localhost';
    handle(request, response);
  }).setTimeout(SILENCE_MS);
  server.maxConnections = MAX_CONNECTIONS;
  await rm(path, { force: true });
  await once(server.listen(path), 'listening');
  return server;
}
