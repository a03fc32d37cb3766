// Run with `kubectl exec` in a service's container. Writes a profile of that service to stdout.
import { once } from 'node:events';
import { get, type IncomingMessage } from 'node:http';
import { text } from 'node:stream/consumers';
import { pipeline } from 'node:stream/promises';

try {
  const [kind = '', seconds] = process.argv.slice(2);
  const socketPath = process.env.PROFILE_SOCKET;
  if (!socketPath) throw new Error('Profiling is off. Set workloads.profiling in the config.');
  const path = `/${encodeURIComponent(kind)}?${new URLSearchParams(seconds && { seconds })}`;
  const [reply] = (await once(get({ socketPath, path }), 'response')) as [IncomingMessage];
  if (reply.statusCode !== 200) throw new Error(await text(reply));
  await pipeline(reply, process.stdout);
} catch (error) {
  console.error((error as Error).message.trim());
  process.exitCode = 1;
}
