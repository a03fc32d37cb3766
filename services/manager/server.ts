import { once } from 'node:events';
import { createServer } from 'node:http';
import type { AddressInfo, ListenOptions } from 'node:net';
import {
  masterKeySecretOf,
  requireStoreSettings,
  type ManagerSettings,
} from '../../crds/settings.ts';
import { CallerSecrets } from '../domain/caller-secrets.ts';
import { EventHistory } from '../domain/events/history.ts';
import { webhookAddressFilter } from '../domain/events/webhook.ts';
import { watchRuleSources } from '../domain/network/io/sources.ts';
import type { WarmUp } from '../domain/network/io/warm-up.ts';
import { NodeAgents } from '../domain/node-agents.ts';
import { Quotas } from '../domain/quota/quotas.ts';
import { Claims } from '../domain/sandbox/claim/claims.ts';
import { watchSandboxDeps } from '../domain/sandbox/deps.ts';
import { StateStore } from '../domain/saved-state/store.ts';
import { Issuer } from '../domain/tokens/issuer.ts';
import { LedgerStore } from '../domain/usage/store.ts';
import { loadKeyring } from '../platform/cluster.ts';
import { certificateIn } from '../platform/crypto/tls-files.ts';
import { createLimitedServer } from '../platform/http/listeners.ts';
import { acceptTlsToo } from '../platform/http/optional-tls.ts';
import type { Kube } from '../platform/kube/client.ts';
import { sharedStore } from '../platform/kube/registry.ts';
import { NODES, SERVICES } from '../platform/kube/resources.ts';
import { log } from '../platform/telemetry/log.ts';
import { LISTENERS } from '../protocol/listeners.ts';
import { openBackends } from './backends.ts';
import { buildRequestDeps } from './builds/builds.ts';
import { PrivateImages } from './builds/images.ts';
import { renewEcrLogins } from './builds/logins.ts';
import { CreateSheets } from './create-stats.ts';
import { drainerOf } from './drain.ts';
import { createE2bApp, type ApiDeps } from './e2b/app.ts';
import { every } from './every.ts';
import { Idempotency } from './idempotency.ts';
import { reconcileKeyPools } from './key-pools.ts';
import { forgetEmptyKeys, reconcileDeletedKeys } from './keys/inheritance.ts';
import { RequestLimiter } from './request-limiter.ts';
import { watchRingPosition } from './ring-position.ts';
import { SharedFiles } from './shared-templates/files.ts';
import { reconcileWarmPools } from './shared-templates/warm-pools.ts';
import { TrafficTokens } from './traffic-tokens.ts';
import { witnessEnds } from './usage/seen-ends.ts';
import type { CreateDeps } from './use-cases/create.ts';
import { AuditLog } from './views/audit-log.ts';
import { Audit } from './views/audit.ts';
import { inUseByNode } from './views/in-use.ts';
import { prepareEntries } from './views/sandbox-entry.ts';
import { SandboxList } from './views/sandbox-list.ts';
import { Watches } from './views/watches.ts';
import { EventOwners } from './views/event-owners.ts';
import { Volumes } from './volumes/volumes.ts';
import { Webhooks } from './webhooks.ts';

const SWEEP_MS = 600_000;
const CONNECT_AHEAD_MS = 500;
const PREPARE_LIST_MS = 2000;
const RECONCILE_KEYS_MS = 30_000;

/** A running replica of the manager. */
export interface ManagerServer {
  /** What its routes work with. */
  readonly api: ApiDeps;
  readonly port: number;
  /** Keeps answering for `lingerMs`, while Services stop sending, then finishes what it has begun. */
  drain(lingerMs: number): Promise<void>;
}

/** Fills the caches, and opens the backends. All of it lasts until `signal` fires. */
async function assemble(kube: Kube, env: ManagerSettings, signal: AbortSignal): Promise<ApiDeps> {
  const namespace = env.SYSTEM_NAMESPACE;
  const keyring = await loadKeyring(kube, masterKeySecretOf(env), signal);
  const [issuer, agents, policies, ringPosition, history, { keys, oidcClient }] = await Promise.all(
    [
      Issuer.watch(kube, env, signal),
      NodeAgents.watch(kube, { namespace, keyring }, signal),
      watchRuleSources(kube, { namespace }, signal),
      watchRingPosition(kube, namespace, signal),
      EventHistory.watch(kube, keyring, env, signal),
      openBackends(kube, env, signal),
    ],
  );
  const idPrefix = env.SANDBOX_ID_PREFIX;
  const deps = await watchSandboxDeps(
    kube,
    { keyring, issuer, agents, policies, idPrefix, ringPosition },
    signal,
  );
  const volumes = env.VOLUMES && (await Volumes.watch(kube, deps, namespace, env.VOLUMES, signal));
  const privateImages = new PrivateImages(kube, namespace);
  const claimLimits = { workers: env.MAX_CLAIM_WORKERS, createsPerSecond: env.MAX_CREATE_QPS };
  const createDeps: CreateDeps = {
    ...deps,
    claims: new Claims(deps, claimLimits),
    quotas: await Quotas.watch(kube, deps, namespace, signal),
    trafficTokens: new TrafficTokens(issuer, oidcClient, signal),
    privateImages,
    sharedPools: env.SHARED_POOLS ?? [],
    sharedFiles: new SharedFiles(
      deps,
      env.STATE_LIMITS,
      () => new StateStore(kube, requireStoreSettings(env)),
    ),
    buildSettings: env.BUILDS,
    volumes,
    services: await sharedStore(kube, SERVICES, {}, signal),
    teamLabels: env.TEAM_LABELS ?? [],
    stateLimits: env.STATE_LIMITS,
  };
  const inUse = inUseByNode(agents);
  const sandboxList = new SandboxList({ ...deps, keys, inUse });
  return {
    ...createDeps,
    inUse,
    sandboxList,
    watches: new Watches(sandboxList),
    audit: new Audit(await AuditLog.watch(kube, { namespace, keyring }, signal)),
    keys,
    builds: buildRequestDeps({ ...createDeps, kube }, env),
    domains: env.DOMAINS,
    tls: env.TLS,
    sdkUrls: {
      api: env.SDK_API_URL?.href.replace(/\/$/, ''),
      sandbox: env.SDK_SANDBOX_URL?.href.replace(/\/$/, ''),
    },
    maxTimeoutSeconds: env.MAX_TIMEOUT_SECONDS,
    maxPoolMembersPerKey: env.MAX_POOL_MEMBERS_PER_KEY,
    idempotency: new Idempotency(kube, namespace, keyring),
    secrets: new CallerSecrets(kube, keyring, namespace),
    history,
    ledger: await LedgerStore.watch(kube, namespace, signal),
    prices: env.USAGE_PRICES,
    eventOwners: new EventOwners({ ...deps, history, keys }),
    creates: new CreateSheets(history.archive, signal),
    nodes: () => sharedStore(kube, NODES, {}, signal),
    eventsKeepDays: env.EVENTS_KEEP_DAYS,
    webhooks: new Webhooks(
      kube,
      namespace,
      keyring,
      history.journal,
      webhookAddressFilter(env.WEBHOOK_RANGES, policies),
    ),
    limiter: new RequestLimiter({ perKey: env.MAX_REQUESTS_PER_KEY, inAll: env.MAX_REQUESTS }),
  };
}

/**
 * Keeps the records of deleted keys up to date. It resolves after the first round, so that what an
 * earlier delete left behind has passed to its team before any request comes.
 */
async function followDeletedKeys(api: ApiDeps, signal: AbortSignal): Promise<void> {
  const { keys } = api;
  if (!keys) return;
  const reconcile = () => reconcileDeletedKeys(keys, api, Date.now());
  await reconcile().catch((err: unknown) => log.warn({ err }, 'Cannot look for deleted keys'));
  every(RECONCILE_KEYS_MS, 'look for deleted keys', reconcile, signal);
  every(SWEEP_MS, 'forget deleted keys', () => forgetEmptyKeys(keys, api, Date.now()), signal);
}

/**
 * Starts the E2B API, and resolves once it listens. `after` runs once the caches are full, before
 * the port opens. The caches stay current until `signal` fires.
 */
export async function startManager(
  kube: Kube,
  env: ManagerSettings,
  { after, ...listen }: ListenOptions & { readonly after?: WarmUp },
  signal: AbortSignal,
): Promise<ManagerServer> {
  const api = await assemble(kube, env, signal);
  await after?.(api.sandboxes);
  witnessEnds(api.sandboxes, api.ledger, signal);
  every(SWEEP_MS, 'sweep Leases', () => api.idempotency.sweep(Date.now()), signal);
  every(SWEEP_MS, 'sweep the audit log', () => api.audit.log.deleteExpired(Date.now()), signal);
  every(PREPARE_LIST_MS, 'prepare the list', () => prepareEntries(api.sandboxes.all()), signal);
  every(CONNECT_AHEAD_MS, 'connect to members', async () => api.claims.connectAhead(), signal);
  every(RECONCILE_KEYS_MS, "look at keys' pools", () => reconcileKeyPools(api), signal);
  every(RECONCILE_KEYS_MS, 'follow shared templates', () => reconcileWarmPools(api), signal);
  const { builds } = api;
  if (builds) every(SWEEP_MS, 'renew logins', () => renewEcrLogins(builds, Date.now()), signal);
  await followDeletedKeys(api, signal);

  const server = createLimitedServer(LISTENERS.manager, (options) =>
    createServer(options, createE2bApp(api).callback()),
  );
  if (env.SERVER_TLS_DIR) acceptTlsToo(server, certificateIn(env.SERVER_TLS_DIR));
  const drainServer = drainerOf(server);
  const drain = async (lingerMs: number) => {
    api.watches.close();
    await drainServer(lingerMs);
    await api.creates.finish();
  };
  await once(server.listen(listen), 'listening');
  return { api, port: (server.address() as AddressInfo).port, drain };
}
