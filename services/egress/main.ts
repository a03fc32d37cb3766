import { setTimeout as sleep } from 'node:timers/promises';
import { PORTS } from '../../crds/ports.ts';
import type { Sandbox } from '../../crds/sandbox.ts';
import { EgressSettings, kubeLimitsOf, masterKeySecretOf } from '../../crds/settings.ts';
import { Issuer, signIdentityToken } from '../domain/tokens/issuer.ts';
import { signWorkloadToken } from '../domain/tokens/workload.ts';
import { connectKube, loadKeyring } from '../platform/cluster.ts';
import { serveProbes } from '../platform/http/listeners.ts';
import { aborted, runService } from '../platform/run.ts';
import { log } from '../platform/telemetry/log.ts';
import { serveMetrics } from '../platform/telemetry/metrics.ts';
import { DnsResolver, readClusterDomain } from './dns.ts';
import { startEgress } from './service.ts';

await runService(EgressSettings, async (settings, stopping) => {
  let serving = false;
  await serveProbes(PORTS.egress.probes, () => serving && !stopping.aborted);
  await serveMetrics(PORTS.egress.metrics);

  const kube = await connectKube(kubeLimitsOf(settings));
  const keyring = await loadKeyring(kube, masterKeySecretOf(settings), stopping);
  const dns = new DnsResolver(await readClusterDomain());
  // The watches outlive `stopping`: connections that are draining still have to meet new rules.
  const never = new AbortController().signal;
  const starting = Issuer.watch(kube, settings, never).then((issuer) => {
    const identityTokenOf = (sandbox: Sandbox) => signIdentityToken(issuer, sandbox);
    const workloadTokenOf = (sandbox: Sandbox, name: string) =>
      signWorkloadToken(issuer, sandbox, name);
    return startEgress({ kube, keyring, settings, dns, identityTokenOf, workloadTokenOf }, never);
  });
  await Promise.race([starting, aborted(stopping)]);
  stopping.throwIfAborted();

  const { listener, auditor } = await starting;
  await listener.listen(PORTS.egress.tunnel);
  serving = true;
  log.info('Serving');

  await aborted(stopping);
  log.info('Draining');
  // Nodes send new connections here until their kube-proxy learns that the pod is going.
  await sleep(settings.LINGER_SECONDS * 1000);
  const cut = await listener.drain(settings.DRAIN_SECONDS * 1000);
  await auditor.settled();
  log.info({ cut }, 'Drained');
});
