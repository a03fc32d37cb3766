import { ApiObject } from 'cdk8s';
import * as kplus from 'cdk8s-plus-29';
import { Construct } from 'constructs';
import { consoleHostOf } from '../../crds/console.ts';
import { PORTS } from '../../crds/ports.ts';
import type { ServiceConfig } from '../config/components.ts';
import {
  hostsOf,
  ingressControllerOf,
  resolveProps,
  type ConfigPart,
  type ConfigProp,
} from '../config/index.ts';
import { componentLabels, workloadName } from './components.ts';
import { addInboundPolicy, type Endpoint } from './objects.ts';

export interface IngressProps {
  /** The API is at `api.<domain>`, and sandboxes at `<port>-<id>.<domain>`. */
  readonly domain: string;
  /** Domains that are served too. @default none */
  readonly extraDomains?: string[];
  /** Its class, its annotations and its certificate. */
  readonly ingress: ConfigProp<'ingress'>;
  /** The platform, which has an Ingress class of its own. @default none */
  readonly preset?: ConfigProp<'preset'>;
  /** Where the services run. @default 'sandbox-system' */
  readonly namespace?: string;
  /** The gateway's section, for the timeouts that the Ingress must match. @default the gateway's own */
  readonly gateway?: ConfigProp<'gateway'>;
  /** Whether our pods have NetworkPolicies. @default true */
  readonly networkPolicies?: boolean;
}

type IngressConfig = ConfigPart<keyof IngressProps>;

/** The name of the Secret with the Ingress's certificate. */
export const ingressSecret = ({ ingress }: ConfigPart<'ingress'>): string =>
  ingress.secretName ?? 'sandbar-tls';

/** What a certificate for the Ingress must cover. */
export const certifiedHosts = (config: ConfigPart<'domain' | 'extraDomains'>): string[] =>
  hostsOf(config).flatMap((host) => [host, `*.${host}`]);

/** How long a gateway that stops may still have requests. */
export const longestDrainSeconds = ({ gateway }: ConfigPart<'gateway'>): number =>
  Math.max(gateway.drainSeconds, gateway.commandDrainSeconds);

/** How long a cloud's load balancer is to keep those. An hour is the most that AWS and Google allow. */
const balancerDrainSeconds = (config: ConfigPart<'gateway'>): number =>
  Math.min(longestDrainSeconds(config), 3600);

const prefixed = (prefix: string, values: Record<string, string>) =>
  Object.fromEntries(Object.entries(values).map(([key, value]) => [`${prefix}/${key}`, value]));

const listenPorts = ({ tls }: IngressConfig['ingress']): string =>
  tls ? '[{"HTTPS": 443}]' : '[{"HTTP": 80}]';

/** The annotations that ask each controller for no cap on bodies, no buffering, long timeouts, and TLS to our pods. */
const DEFAULT_ANNOTATIONS = {
  nginx: ({ gateway }: IngressConfig) => {
    const timeout = `${Math.max(gateway.idleTimeoutSeconds, 3600)}`;
    return prefixed('nginx.ingress.kubernetes.io', {
      'backend-protocol': 'HTTPS',
      'proxy-body-size': '0',
      'proxy-buffering': 'off',
      'proxy-request-buffering': 'off',
      'proxy-read-timeout': timeout,
      'proxy-send-timeout': timeout,
    });
  },
  // Traefik streams by default. Its timeouts belong to the entry point, and the CAs that it trusts
  // to a ServersTransport, both out of an Ingress's reach.
  traefik: ({ ingress }: IngressConfig) =>
    prefixed('traefik.ingress.kubernetes.io', ingress.tls ? { 'router.tls': 'true' } : {}),
  alb: ({ ingress, gateway }: IngressConfig) =>
    prefixed('alb.ingress.kubernetes.io', {
      'target-type': 'ip',
      'backend-protocol': 'HTTPS',
      'listen-ports': listenPorts(ingress),
      // Shorter than our own, or the ALB reuses a connection as we close it and answers 502.
      'load-balancer-attributes': `idle_timeout.timeout_seconds=${Math.max(Math.min(gateway.idleTimeoutSeconds - 20, 600), 1)}`,
      'target-group-attributes': `deregistration_delay.timeout_seconds=${balancerDrainSeconds({ gateway })}`,
      // The gateway answers a request that names no sandbox with 400.
      'healthcheck-path': '/health',
      'success-codes': '200-499',
    }),
  // Its timeouts belong to the AlbConfig's listener.
  'ack-alb': ({ ingress }: IngressConfig) =>
    prefixed('alb.ingress.kubernetes.io', {
      'listen-ports': listenPorts(ingress),
      'backend-protocol': 'https',
    }),
  // GKE reads the class only from here.
  gce: ({ ingress }: IngressConfig) =>
    prefixed('kubernetes.io', {
      'ingress.class': ingress.className,
      'ingress.allow-http': `${!ingress.tls}`,
    }),
  other: () => ({}),
};

/** cdk8s-plus cannot refer to a Service by name, but reads no more of one than this. */
const backendAt = ({ name, port }: Endpoint) =>
  kplus.IngressBackend.fromService({ name, ports: [{ port }] } as kplus.Service);

/**
 * Sends `api.<domain>` to the manager, `console.<domain>` to the console if it is given one, and the
 * domain and its other hosts to the gateway.
 */
export class Ingress extends Construct {
  constructor(
    scope: Construct,
    id: string,
    props: IngressProps,
    to: { api: Endpoint; sandboxes: Endpoint; console?: Endpoint },
  ) {
    super(scope, id);
    const config = resolveProps(props);
    const {
      namespace,
      ingress: { className, tls },
    } = config;
    const controller = ingressControllerOf(config);
    const backends = BACKENDS.filter((each) => each !== 'console' || to.console);
    if (controller === 'gce') new GceBackends(this, 'gce', config, backends);

    const annotations = {
      ...DEFAULT_ANNOTATIONS[controller](config),
      ...config.ingress.annotations,
    };
    const ingress = new kplus.Ingress(this, 'ingress', {
      metadata: { name: 'sandbar', namespace, annotations },
      className,
    });
    // Before the wildcard, since an ALB takes the first rule that matches.
    if (to.console) ingress.addHostRule(consoleHostOf(config.domain), '/', backendAt(to.console));
    const apiHosts = hostsOf(config).map((host) => `api.${host}`);
    const hosts = certifiedHosts(config);
    for (const host of new Set([...apiHosts, ...hosts])) {
      ingress.addHostRule(host, '/', backendAt(apiHosts.includes(host) ? to.api : to.sandboxes));
    }
    if (!tls) return;
    const secret = kplus.Secret.fromSecretName(this, 'certificate', ingressSecret(config));
    ingress.addTls([{ hosts, secret }]);
  }
}

/** The services that the Ingress sends to. */
const BACKENDS = ['manager', 'gateway', 'console'] as const;
type Backend = (typeof BACKENDS)[number];

/** The name of each one's port in its Service. */
const PORT_NAMES = { manager: 'api', gateway: 'traffic', console: 'web' } as const;

/** What the Ingress's controller asks of a service behind it. */
export function behindIngress(
  config: ConfigPart<'ingress' | 'preset'>,
  component: Backend,
  service: ServiceConfig,
) {
  const controller = config.ingress.enabled ? ingressControllerOf(config) : 'other';
  // Straight to its pods, over TLS, with our BackendConfig.
  const forGce = {
    'cloud.google.com/app-protocols': JSON.stringify({ [PORT_NAMES[component]]: 'HTTPS' }),
    'cloud.google.com/neg': '{"ingress": true}',
    'cloud.google.com/backend-config': JSON.stringify({ default: workloadName(component) }),
  };
  return {
    service:
      controller === 'gce'
        ? { ...service, annotations: { ...forGce, ...service.annotations } }
        : service,
    // A cloud's load balancer sends straight to pods, and takes far longer than a Service to stop.
    deregistrationSeconds: ['alb', 'ack-alb', 'gce'].includes(controller) ? 30 : 0,
  };
}

const GCE_HEALTH_CHECKS = {
  manager: { port: PORTS.manager.api, requestPath: '/health' },
  gateway: { port: PORTS.gateway.probes, requestPath: '/readyz' },
  console: { port: PORTS.console.probes, requestPath: '/readyz' },
};

/** Where Google's health checks come from. */
const GCE_CHECKERS = ['35.191.0.0/16', '130.211.0.0/22'];

/** GKE's timeout limits a whole response, not a silence, and is 30 s unless it is set. A day is the most that holds. */
const GCE_TIMEOUT_SECONDS = 86_400;

/** The BackendConfigs from which GKE takes what other controllers read from an Ingress's annotations. */
class GceBackends extends Construct {
  constructor(
    scope: Construct,
    id: string,
    {
      namespace,
      gateway,
      networkPolicies,
    }: ConfigPart<'namespace' | 'gateway' | 'networkPolicies'>,
    backends: readonly Backend[],
  ) {
    super(scope, id);
    for (const component of backends) {
      new ApiObject(this, component, {
        apiVersion: 'cloud.google.com/v1',
        kind: 'BackendConfig',
        metadata: { name: workloadName(component), namespace },
        spec: {
          timeoutSec: GCE_TIMEOUT_SECONDS,
          connectionDraining: {
            drainingTimeoutSec:
              component === 'gateway'
                ? balancerDrainSeconds({ gateway })
                : Math.min(gateway.drainSeconds, 3600),
          },
          healthCheck: { type: 'HTTP', ...GCE_HEALTH_CHECKS[component] },
        },
      });
    }
    if (!networkPolicies) return;
    const from = GCE_CHECKERS.map((cidr) => ({ ipBlock: { cidr } }));
    // The manager is checked on its API's port, which is open to all.
    for (const component of backends.filter((each) => each !== 'manager')) {
      addInboundPolicy(this, `${component}-health-checks`, {
        metadata: { name: `${workloadName(component)}-health-checks`, namespace },
        selector: componentLabels(component),
        open: [{ port: GCE_HEALTH_CHECKS[component].port, from }],
      });
    }
  }
}
