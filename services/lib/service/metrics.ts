import { once } from 'node:events';
import { createServer, type ServerResponse } from 'node:http';
import { collectDefaultMetrics, register } from 'prom-client';
import { limited, LISTENERS } from './listeners.ts';

collectDefaultMetrics({ eventLoopMonitoringPrecision: 100 });

async function writeMetrics(response: ServerResponse): Promise<void> {
  const text = await register.metrics();
  response.writeHead(200, { 'content-type': register.contentType }).end(text);
}

/** Serves `/metrics` on a port of its own. */
export async function serveMetrics(port: number): Promise<void> {
  const server = limited(LISTENERS.metrics, createServer).on('request', ({ url }, response) => {
    if (url === '/metrics') writeMetrics(response).catch(() => response.destroy());
    else response.writeHead(404).end();
  });
  await once(server.listen(port), 'listening');
}
