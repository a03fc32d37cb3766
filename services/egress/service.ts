import { NAMES } from '../../crds/names.ts';
import type { Sandbox } from '../../crds/sandbox.ts';
import type { EgressSettings } from '../../crds/settings.ts';
import type { Keyring } from '../platform/crypto/keyring.ts';
import type { Kube } from '../platform/kube/client.ts';
import { CONFIG_MAPS, SECRETS } from '../platform/kube/resources.ts';
import { Store } from '../platform/kube/store.ts';
import { tlsIdentity } from '../protocol/agent/identity.ts';
import { watchEgressCaches } from './caches.ts';
import type { EgressDeps } from './deps.ts';
import { Dialer } from './dialer.ts';
import type { DnsResolver } from './dns.ts';
import { Auditor } from './security-profiles/auditor.ts';
import { CredentialProvider } from './security-profiles/provider.ts';
import { ReferenceReader } from './security-profiles/references.ts';
import { reportSecurityProfileStatus } from './security-profiles/status.ts';
import { SourcePods } from './source-pods.ts';
import { LeafCertificates, UpstreamTls } from './tls.ts';
import { AgentAuthenticator, TunnelListener } from './tunnel/listener.ts';
import { serveTunnel } from './tunnel/serve.ts';

interface EgressOptions extends Pick<EgressDeps, 'workloadTokenOf'> {
  readonly kube: Kube;
  readonly keyring: Keyring;
  readonly settings: EgressSettings;
  readonly dns: DnsResolver;
  /** Issues the token that a credential provider is shown for a sandbox. */
  readonly identityTokenOf: (sandbox: Sandbox) => Promise<string>;
}

/**
 * Builds the egress service. Resolves once its caches are full, and keeps them current until
 * `signal` fires.
 */
export async function startEgress(
  { kube, keyring, settings, dns, identityTokenOf, workloadTokenOf }: EgressOptions,
  signal: AbortSignal,
): Promise<{ listener: TunnelListener; auditor: Auditor }> {
  const { SYSTEM_NAMESPACE: namespace, PROVIDER_URL: url, PROVIDER_TLS_SECRET } = settings;
  const watchSecret = (name: string) => new Store(kube, SECRETS, { namespace, name }).sync(signal);
  const [caches, ca, trusted, providerTls, identity] = await Promise.all([
    watchEgressCaches(kube, { keyring, namespace }, signal),
    watchSecret(settings.CA_SECRET),
    new Store(kube, CONFIG_MAPS, { namespace, name: NAMES.egressTrust }).sync(signal),
    PROVIDER_TLS_SECRET ? watchSecret(PROVIDER_TLS_SECRET) : undefined,
    tlsIdentity(keyring.current.controlKey),
  ]);

  const timeoutMs = settings.CONNECT_TIMEOUT_SECONDS * 1000;
  const upstreamTls = new UpstreamTls(trusted, timeoutMs);
  const dialer = new Dialer(caches, dns, upstreamTls, timeoutMs);
  const references = new ReferenceReader(kube, namespace);
  const auditor = new Auditor({ caches, dialer, upstreamTls, dns }, settings.AUDIT_HOSTS);
  const secureContext = () => upstreamTls.contextFor([...(providerTls?.all() ?? [])][0]);
  const provider = new CredentialProvider({ url, identityTokenOf, secureContext });
  const deps = {
    caches,
    dialer,
    upstreamTls,
    references,
    auditor,
    provider,
    workloadTokenOf,
    certificates: new LeafCertificates(ca),
  };

  for (const store of caches.profiles)
    reportSecurityProfileStatus(
      store,
      { references, hasProvider: url !== undefined, pods: caches.pods },
      signal,
    );
  const listener = new TunnelListener({
    identity,
    agents: new AgentAuthenticator(kube, settings),
    sourcePods: new SourcePods(caches, settings),
    maxTunnels: settings.MAX_CONNECTIONS,
    serve: (tunnel) => serveTunnel(deps, tunnel),
  });
  return { listener, auditor };
}
