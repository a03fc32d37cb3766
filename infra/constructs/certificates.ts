import { ApiObject } from 'cdk8s';
import { Construct } from 'constructs';
import {
  MUTUAL_TLS_CERTIFICATES,
  NAMES,
  SERVER_CERTIFICATES,
  TLS_NAMES,
} from '../../crds/names.ts';
import type { EnvFor, ProcessSettings, ServerTlsSettings } from '../../crds/settings.ts';
import { resolveProps, type ConfigPart, type ConfigProp } from '../config/index.ts';
import type { ReadOnlyVolume } from './access.ts';
import type { Component } from './components.ts';
import { certifiedHosts, ingressSecret } from './ingress.ts';

const apiVersion = 'cert-manager.io/v1';
const CA = 'sandbar-ca';

export interface CertificatesProps {
  /** The API is at `api.<domain>`, and sandboxes at `<port>-<id>.<domain>`. */
  readonly domain: string;
  /** Domains that are served too. @default none */
  readonly extraDomains?: string[];
  /** Whether it needs a certificate, and from which issuer. */
  readonly ingress: ConfigProp<'ingress'>;
  /** The platform, which has an Ingress class of its own. @default none */
  readonly preset?: ConfigProp<'preset'>;
  /** Where the services run. @default 'sandbox-system' */
  readonly namespace?: string;
  /** The certificates' lifetimes, and their CA. @default 90 days, from a CA of 10 years */
  readonly certManager?: ConfigProp<'certManager'>;
}

/** For cert-manager: a CA with its issuers, and the webhook's and the Ingress's certificates. */
export class Certificates extends Construct {
  constructor(scope: Construct, id: string, props: CertificatesProps) {
    super(scope, id);
    const config = resolveProps(props);
    const { namespace, ingress, certManager } = config;
    const { bundle, duration, renewBefore } = certManager;
    // trust-manager reads Secrets only in its own namespace. An Issuer there could not sign for ours,
    // but a ClusterIssuer reads from that same namespace.
    const caNamespace = bundle.enabled ? certManager.namespace : namespace;
    const signer = {
      name: 'sandbar-signing',
      kind: caNamespace === namespace ? 'Issuer' : 'ClusterIssuer',
    };
    const selfSigned = { name: 'sandbar-self-signed', kind: 'Issuer' };

    const issuer = ({ name, kind }: typeof signer, spec: object) => {
      const metadata = { name, namespace: kind === 'Issuer' ? caNamespace : undefined };
      new ApiObject(this, name, { apiVersion, kind, metadata, spec });
    };
    const certificate = (name: string, namespace: string, spec: object) =>
      new ApiObject(this, name, {
        apiVersion,
        kind: 'Certificate',
        metadata: { name, namespace },
        spec: { secretName: name, ...spec },
      });

    issuer(selfSigned, { selfSigned: {} });
    certificate(CA, caNamespace, {
      isCA: true,
      commonName: certManager.caCommonName,
      subject: { organizations: [certManager.organization] },
      duration: certManager.caDuration,
      // With the same key, what it has signed stays valid when it is renewed.
      privateKey: { algorithm: 'ECDSA', size: 256, rotationPolicy: 'Never' },
      issuerRef: selfSigned,
    });
    issuer(signer, { ca: { secretName: CA } });

    const leaf = {
      duration,
      renewBefore,
      privateKey: { rotationPolicy: 'Always' },
      issuerRef: signer,
    };
    certificate(NAMES.webhookSecret, namespace, {
      ...leaf,
      dnsNames: [`${NAMES.webhookService}.${namespace}.svc`],
    });
    if (ingress.enabled && ingress.tls && !ingress.secretName) {
      certificate(ingressSecret(config), namespace, {
        ...leaf,
        dnsNames: certifiedHosts(config),
        issuerRef: ingress.issuer ?? signer,
      });
    }

    if (!bundle.enabled) return;
    new ApiObject(this, 'bundle', {
      apiVersion: 'trust.cert-manager.io/v1alpha1',
      kind: 'Bundle',
      metadata: { name: bundle.name },
      spec: {
        sources: [{ secret: { name: CA, key: 'tls.crt' } }],
        target: { configMap: { key: bundle.key }, namespaceSelector: bundle.namespaceSelector },
      },
    });
  }
}

const SERVER_TLS_DIR = '/etc/sandbar/server-tls';

/** What a server needs for TLS: the certificate that the controller makes for it. Its pod waits for that. */
export function serverTlsAccess(server: keyof typeof SERVER_CERTIFICATES): {
  env: EnvFor<typeof ServerTlsSettings>;
  mounts: ReadOnlyVolume[];
} {
  const secret = { secretName: SERVER_CERTIFICATES[server].secret };
  return {
    env: { SERVER_TLS_DIR },
    mounts: [{ path: SERVER_TLS_DIR, volume: { name: 'server-tls', secret } }],
  };
}

const TLS_DIR = '/etc/sandbar/tls';

/** Whether cert-manager makes the Secrets for mutual TLS. Otherwise the controller does. */
export const usesCertManagerForMutualTls = (config: ConfigPart<'certManager' | 'mutualTls'>) =>
  config.certManager.enabled && config.mutualTls;

/** What a service needs for mutual TLS: its own certificate, and the runtimes' CA. Only node agents get that CA's key. */
export function mutualTlsAccess({
  component,
  mutualTls,
}: {
  component: Component;
  mutualTls: boolean;
}): { env: EnvFor<typeof ProcessSettings>; mounts: ReadOnlyVolume[] } {
  // It calls only the manager and the gateway, as any client does.
  if (component === 'console') return { env: {}, mounts: [] };
  // Unless certificates are required, node agents know the egress service by its key.
  if (component === 'egress' && !mutualTls) return { env: {}, mounts: [] };
  const parts = component === 'nodeAgent' ? ['crt', 'key'] : ['crt'];
  const items = parts.map((part) => ({ key: `tls.${part}`, path: `runtime-ca.${part}` }));
  const sources = [
    { secret: { name: MUTUAL_TLS_CERTIFICATES[component].secret } },
    { secret: { name: NAMES.runtimeCa, items } },
  ];
  return {
    env: { MUTUAL_TLS_DIR: TLS_DIR, REQUIRE_MUTUAL_TLS: mutualTls },
    mounts: [{ path: TLS_DIR, volume: { name: 'mutual-tls', projected: { sources } } }],
  };
}

interface MutualTlsCertificatesProps {
  /** Where the services run. @default 'sandbox-system' */
  readonly namespace?: string;
  /** The certificates' lifetimes, and their CA. @default 90 days, from a CA of 10 years */
  readonly certManager?: ConfigProp<'certManager'>;
}

/**
 * For cert-manager: two CAs, and a certificate for each service. The Ingress's CA will not do, since
 * its ClusterIssuer signs for any namespace.
 */
export class MutualTlsCertificates extends Construct {
  constructor(scope: Construct, id: string, props: MutualTlsCertificatesProps) {
    super(scope, id);
    const { namespace, certManager } = resolveProps(props);
    const { duration, renewBefore, caDuration } = certManager;
    const add = (kind: string, name: string, spec: object) =>
      new ApiObject(this, `${kind}-${name}`, {
        apiVersion,
        kind,
        metadata: { name, namespace },
        spec,
      });
    const certificate = (name: string, issuer: string, rotationPolicy: string, spec: object) =>
      add('Certificate', name, {
        secretName: name,
        privateKey: { algorithm: 'ECDSA', size: 256, rotationPolicy },
        issuerRef: { name: issuer, kind: 'Issuer' },
        ...spec,
      });

    const root = add('Issuer', 'sandbar-mtls-root', { selfSigned: {} }).name;
    for (const name of [NAMES.servicesCa, NAMES.runtimeCa]) {
      // With the same key, what it has signed stays valid when it is renewed.
      certificate(name, root, 'Never', { isCA: true, commonName: name, duration: caDuration });
    }
    add('Issuer', NAMES.servicesCa, { ca: { secretName: NAMES.servicesCa } });
    for (const component of Object.keys(TLS_NAMES) as (keyof typeof TLS_NAMES)[]) {
      const { secret, usages } = MUTUAL_TLS_CERTIFICATES[component];
      certificate(secret, NAMES.servicesCa, 'Always', {
        duration,
        renewBefore,
        usages: ['digital signature', ...usages],
        commonName: TLS_NAMES[component],
        dnsNames: [TLS_NAMES[component]],
      });
    }
  }
}
