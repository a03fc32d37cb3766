import { PORTS } from '../../crds/ports.ts';
import { GatewaySettings, kubeLimitsOf, masterKeySecretOf } from '../../crds/settings.ts';
import { waitForFirewalls } from '../domain/network/io/warm-up.ts';
import { connectKube, loadKeyring } from '../platform/cluster.ts';
import { certificateIn } from '../platform/crypto/tls-files.ts';
import { serveProbes } from '../platform/http/listeners.ts';
import { aborted, runService } from '../platform/run.ts';
import { log } from '../platform/telemetry/log.ts';
import { serveMetrics } from '../platform/telemetry/metrics.ts';
import { startGateway } from './gateway.ts';
import { GatewayListener } from './http/listener.ts';
import { waitForManagersTls } from './upstream/manager.ts';

await runService(GatewaySettings, async (settings, stopping) => {
  let isReady = (): boolean => false;
  await serveProbes(PORTS.gateway.probes, () => isReady() && !stopping.aborted);

  await serveMetrics(PORTS.gateway.metrics);

  const kube = await connectKube(kubeLimitsOf(settings));
  const keyring = await loadKeyring(kube, masterKeySecretOf(settings), stopping);
  // The watch outlives `stopping`: a draining gateway still has to learn of claims and kills.
  const never = new AbortController().signal;
  const starting = startGateway(kube, keyring, settings, never, (sandboxes) =>
    waitForFirewalls(sandboxes, settings.START_DELAY_SECONDS * 1000),
  );
  await Promise.race([starting, aborted(stopping)]);
  stopping.throwIfAborted();

  const gateway = await starting;
  const certificate = settings.SERVER_TLS_DIR ? certificateIn(settings.SERVER_TLS_DIR) : undefined;
  if (certificate) await waitForManagersTls(settings.MANAGER_URL, certificate, stopping);
  const listener = new GatewayListener((exchange) => gateway.serve(exchange), {
    idleMs: settings.IDLE_TIMEOUT_SECONDS * 1000,
    maxConnections: settings.MAX_CONNECTIONS,
    certificate,
  });
  await listener.listen(PORTS.gateway.traffic);
  isReady = () => gateway.isReady;
  log.info('Serving');

  await aborted(stopping);
  log.info('Draining');
  const cut = await listener.drain({
    requestsMs: settings.DRAIN_SECONDS * 1000,
    commandsMs: settings.COMMAND_DRAIN_SECONDS * 1000,
    lingerMs: settings.LINGER_SECONDS * 1000,
  });
  log.info({ cut }, 'Drained');
});
