// SeaweedFS opens a gRPC port that asks for no key, and can add users, wherever it serves S3. So all
// of it listens on loopback, and this passes on the S3 port alone.
import { once } from 'node:events';
import { connect, createServer } from 'node:net';
import { pipeline } from 'node:stream';
import { z } from 'zod';
import { PORTS, STORE_LOOPBACK_PORT } from '../../crds/ports.ts';
import { aborted, runService } from '../lib/service/run.ts';
import { Wedge } from './wedge.ts';

const SOCKET = { allowHalfOpen: true, noDelay: true, keepAlive: true };
const MAX_CONNECTIONS = 4096;
const SILENCE_MS = 600_000;
const FAILURE = Buffer.from('HTTP/1.1 500');

await runService(z.object({ VOLUME: z.string() }), async ({ VOLUME }, stopping) => {
  const wedge = new Wedge(VOLUME);
  const server = createServer(SOCKET, (caller) => {
    // That fails its liveness probe.
    if (wedge.needsRestart) return void caller.destroy();
    const store = connect({ ...SOCKET, host: '127.0.0.1', port: STORE_LOOPBACK_PORT });
    caller.setTimeout(SILENCE_MS, () => caller.destroy());
    pipeline(caller, store, caller, () => undefined);
    store.on('data', (bytes: Buffer) => {
      if (FAILURE.equals(bytes.subarray(0, FAILURE.length))) void wedge.suspect();
    });
  });
  server.maxConnections = MAX_CONNECTIONS;
  await once(server.listen(PORTS.store.s3), 'listening');
  await aborted(stopping);
});
