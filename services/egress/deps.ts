import type { Sandbox } from '../../crds/sandbox.ts';
import type { EgressCaches } from './caches.ts';
import type { Dialer } from './dialer.ts';
import type { Auditor } from './security-profiles/auditor.ts';
import type { CredentialProvider } from './security-profiles/provider.ts';
import type { ReferenceReader } from './security-profiles/references.ts';
import type { LeafCertificates, UpstreamTls } from './tls.ts';

/** What every connection is served with. */
export interface EgressDeps {
  readonly caches: EgressCaches;
  readonly certificates: LeafCertificates;
  readonly dialer: Dialer;
  readonly upstreamTls: UpstreamTls;
  readonly references: ReferenceReader;
  readonly provider: CredentialProvider;
  readonly auditor: Auditor;
  /** Signs the workload token that a sandbox has under a name, if it has one. */
  readonly workloadTokenOf: (sandbox: Sandbox, name: string) => Promise<string | undefined>;
}
