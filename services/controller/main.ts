import { hostname } from 'node:os';
import { DEFAULT_ISOLATION, IsolationSettings } from '../../crds/isolation.ts';
import { APPS, NAMES } from '../../crds/names.ts';
import { PORTS } from '../../crds/ports.ts';
import {
  ControllerSettings,
  kubeLimitsOf,
  masterKeySecretOf,
  requireStoreSettings,
  tracingOptionsOf,
} from '../../crds/settings.ts';
import { SANDBOX_CLAIMS } from '../domain/kinds.ts';
import { readJsonEntry, watchRuleSources } from '../domain/network/io/sources.ts';
import { NodeAgents } from '../domain/node-agents.ts';
import { watchSandboxDeps } from '../domain/sandbox/deps.ts';
import { resumeThrough } from '../domain/sandbox/metered-resume.ts';
import { StateStore } from '../domain/saved-state/store.ts';
import { Issuer } from '../domain/tokens/issuer.ts';
import { connectKube, loadKeyring } from '../platform/cluster.ts';
import { controllerHost } from '../platform/controller/builder.ts';
import { EventRecorder } from '../platform/controller/events.ts';
import { connectForLease, LeaderElector } from '../platform/controller/leader.ts';
import { useMutualTls } from '../platform/crypto/mutual-tls.ts';
import { serveProbes } from '../platform/http/listeners.ts';
import type { Kube } from '../platform/kube/client.ts';
import {
  CONFIG_MAPS,
  createdAtMs,
  LEASES,
  NODES,
  PODS,
  SECRETS,
} from '../platform/kube/resources.ts';
import { Store } from '../platform/kube/store.ts';
import { runService } from '../platform/run.ts';
import { startTracing } from '../platform/telemetry/tracing.ts';
import { StoreBinding } from './collect/binding.ts';
import { StateCollector, type CollectorDeps } from './collect/collector.ts';
import { startControllers, startReservations } from './controllers.ts';
import { ensureKeys, refuseLostMasterKey } from './keys/bootstrap.ts';
import {
  keepRenewing,
  refuseLostCa,
  renewMutualTls,
  renewServerCertificates,
} from './keys/certificates.ts';
import type { ObjectMetricSources } from './metrics/objects.ts';
import { serveGuardedMetrics } from './metrics/server.ts';
import { StateQuota } from './saved-state/quota.ts';
import { watchServiceCertificates } from './sandbox/pod/mutual-tls.ts';
import { admissionRoutes, serveWebhook } from './webhook/server.ts';

/** The controller's name in traces and Kubernetes Events, which is OpenKruise's. */
const SERVICE = 'sandbox-controller';

await runService(ControllerSettings, async (env, stopping) => {
  const tracing = await startTracing(SERVICE, tracingOptionsOf(env));
  const connect = (signal?: AbortSignal) => connectKube(kubeLimitsOf(env), signal);
  const kube = await connect();
  const namespace = env.SYSTEM_NAMESPACE;
  await keepRenewing(async () => {
    await renewServerCertificates(kube, namespace, Date.now());
    if (!env.MAKE_MUTUAL_TLS) return;
    const required = env.REQUIRE_MUTUAL_TLS;
    await refuseLostCa(kube, namespace, { keepOthers: required });
    const own = await renewMutualTls(kube, namespace, Date.now(), { keepOthers: required });
    useMutualTls(() => own, { required });
  }, stopping);
  await ensureKeys(
    kube,
    namespace,
    {
      masterKey: env.MAKE_MASTER_KEY,
      storeKeys: env.MAKE_STORE_KEYS,
      sessionSecret: env.MAKE_SESSION_SECRET,
      empty: env.MAKE_EMPTY_SECRETS,
      adminKeyEntry: env.MAKE_ADMIN_KEY_ENTRY,
    },
    stopping,
  );
  const storeBindingFor = (kube: Kube) =>
    new StoreBinding(kube, namespace, new StateStore(kube, requireStoreSettings(env)));
  // The store is checked before this replica is ready, so that a rollout to the wrong store stops here
  // and the old replicas go on.
  if (env.NODE_AGENT) await storeBindingFor(kube).refuseChange(stopping);
  const [keyring, certificates, injections, isolation] = await Promise.all([
    loadKeyring(kube, masterKeySecretOf(env), stopping),
    new Store(kube, SECRETS, { namespace, name: NAMES.webhookSecret }).sync(stopping),
    new Store(kube, CONFIG_MAPS, { namespace, name: NAMES.injectionConfig }).sync(stopping),
    new Store(kube, CONFIG_MAPS, { namespace, name: NAMES.isolationConfig }).sync(stopping),
  ]);
  await refuseLostMasterKey(kube, namespace, keyring, stopping);
  const runtimes = () => injections.get(`${namespace}/${NAMES.injectionConfig}`)?.data ?? {};

  // What every replica serves, leader or not.
  const routes = admissionRoutes({
    // Its own client, so that no answer waits behind the reconcilers' writes.
    kube: await connect(),
    runtimes,
    policy: () => ({
      isolation: readJsonEntry(isolation.all(), IsolationSettings) ?? DEFAULT_ISOLATION,
      systemNamespace: namespace,
    }),
    username: env.USERNAME,
    persistentContents: env.DEFAULT_PERSISTENT_CONTENTS,
  });
  await serveWebhook({ port: PORTS.controller.webhook }, certificates, routes);
  let objectSources: ObjectMetricSources | undefined;
  await serveGuardedMetrics(
    { port: PORTS.controller.metrics },
    {
      kube: await connect(),
      certificates,
      objectSources: () => objectSources,
    },
  );
  // Reservations have their own client too: there is about a second to make one in.
  await startReservations(controllerHost<'everyReplica'>(await connect(), stopping), namespace);
  await serveProbes(PORTS.controller.probes, () => true);

  async function lead(term: AbortSignal): Promise<void> {
    // This client closes with the term, so nothing that is still under way can write under the next leader.
    const kube = await connect(term);
    // Caches are filled after the election, so they hold all that the last leader wrote.
    const issuer = await Issuer.watch(kube, env, term);
    const agents = await NodeAgents.watch(kube, { namespace, keyring }, term);
    const policies = await watchRuleSources(kube, { namespace }, term);
    const deps = await watchSandboxDeps(
      kube,
      { keyring, issuer, agents, policies, idPrefix: env.SANDBOX_ID_PREFIX },
      term,
    );
    const collector = env.NODE_AGENT ? await newCollector({ ...deps, kube }, term) : undefined;
    const host = controllerHost(kube, term);
    await startControllers(host, {
      ...deps,
      kube,
      settings: env,
      certificates,
      collector,
      stateStore: collector?.binding.store,
      stateDonors: collector?.donors,
      stateQuota: new StateQuota({ ...deps, nodes: await host.watch(NODES) }, env.STATE_LIMITS),
      events: new EventRecorder(kube, SERVICE),
      runtimes,
      resumeMetered: resumeThrough(env.MANAGER_URL, keyring),
      reclaimState: collector?.reclaim.bind(collector),
      systemNamespace: namespace,
      servicesHaveCertificates: await watchServiceCertificates(kube, namespace, term),
      image: { name: env.OWN_IMAGE, pullSecrets: env.PULL_SECRETS },
    });
    if (env.PER_OBJECT_METRICS) {
      const claims = await host.watch(SANDBOX_CLAIMS);
      objectSources = { sandboxes: deps.sandboxes, claims, labelKeys: env.METRIC_LABELS };
      term.addEventListener('abort', () => (objectSources = undefined));
    }
  }

  async function newCollector(deps: CollectorDeps, term: AbortSignal): Promise<StateCollector> {
    const lease = await deps.kube.get(LEASES, `${namespace}/${NAMES.leaderLease}`);
    const installedAtMs = lease ? createdAtMs(lease) : Infinity;
    const labelSelector = `app.kubernetes.io/name=${APPS.controller}`;
    const controllers = await new Store(deps.kube, PODS, { namespace, labelSelector }).sync(term);
    const binding = storeBindingFor(deps.kube);
    return new StateCollector({ ...deps, controllers }, binding, { installedAtMs }, term);
  }

  const elector = new LeaderElector(await connectForLease(env.LEASE_SECONDS), {
    namespace,
    name: NAMES.leaderLease,
    identity: hostname(),
    leaseSeconds: env.LEASE_SECONDS,
    renewMs: env.LEASE_RENEW_SECONDS * 1000,
    retryMs: env.LEASE_RETRY_SECONDS * 1000,
  });
  await elector.run(lead, stopping);
  await tracing.stop();
});
