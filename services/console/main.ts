import { readFile } from 'node:fs/promises';
import { setTimeout as sleep } from 'node:timers/promises';
import { PORTS } from '../../crds/ports.ts';
import { ConsoleSettings } from '../../crds/settings.ts';
import { serveProbes } from '../platform/http/listeners.ts';
import { aborted, runService } from '../platform/run.ts';
import { log } from '../platform/telemetry/log.ts';
import { serveMetrics } from '../platform/telemetry/metrics.ts';
import { startConsole } from './server.ts';

/** How long a stopping replica lets its requests finish. Pages open their streams again elsewhere. */
const DRAIN_MS = 10_000;
const MIN_SECRET_BYTES = 32;

await runService(ConsoleSettings, async (settings, stopping) => {
  const sessionSecret = await readFile(settings.SESSION_SECRET_FILE);
  if (sessionSecret.length < MIN_SECRET_BYTES)
    throw new Error(`The sessions' secret must have ${MIN_SECRET_BYTES} bytes or more`);
  const server = await startConsole(settings, sessionSecret, { port: PORTS.console.web });
  await serveProbes(PORTS.console.probes, () => !stopping.aborted);
  await serveMetrics(PORTS.console.metrics);
  log.info({ url: settings.CONSOLE_URL }, 'Serving the console');

  await aborted(stopping);
  await sleep(settings.LINGER_SECONDS * 1000);
  await server.close(DRAIN_MS);
});
