import type { k8s } from 'cdk8s-plus-29';
import type { Construct } from 'constructs';
import { consoleHostOf } from '../../crds/console.ts';
import { PORTS } from '../../crds/ports.ts';
import type { GatewaySettings } from '../../crds/settings.ts';
import { imageReference, pullPolicyOf } from '../config/image.ts';
import {
  masterKeySecret,
  resolveProps,
  type ConfigPart,
  type ConfigProp,
} from '../config/index.ts';
import { may, oidcAccess, tokenAccess, WATCH } from './access.ts';
import { serverTlsAccess } from './certificates.ts';
import { workloadConfigOf } from './components.ts';
import { behindIngress, longestDrainSeconds } from './ingress.ts';
import type { Endpoint } from './objects.ts';
import { resolveComponent, type ComponentProps } from './pod.ts';
import { Workload } from './workload.ts';

export interface GatewayProps extends ComponentProps {
  /** The API is at `api.<domain>`, and sandboxes at `<port>-<id>.<domain>`. */
  readonly domain: string;
  /** How the install is reached from outside. */
  readonly ingress: ConfigProp<'ingress'>;
  /** The platform, which has an Ingress class of its own. @default none */
  readonly preset?: ConfigProp<'preset'>;
  /** Its replicas, its Service and its limits. @default 2 replicas, behind a ClusterIP */
  readonly gateway?: ConfigProp<'gateway'>;
  /** Where the master key and the API keys are. @default Secrets that the controller makes */
  readonly keys?: ConfigProp<'keys'>;
  /** How tokens are signed and checked. @default by our own issuer */
  readonly tokens?: ConfigProp<'tokens'>;
  /** The console's section, for whether it is `enabled`. @default it is */
  readonly console?: ConfigProp<'console'>;
}

/** The container that tunes the pod's network, if the config asks for it. */
function initContainers(
  config: ConfigPart<'image' | 'workloads' | 'gateway'>,
): k8s.Container[] | undefined {
  const { initContainer, image: gatewayImage } = workloadConfigOf(config, 'gateway');
  const { enabled, image = gatewayImage, command, securityContext } = initContainer;
  if (!enabled) return undefined;
  return [
    {
      name: 'init',
      image: imageReference(config.image, image),
      imagePullPolicy: pullPolicyOf(config.image, image),
      command,
      securityContext: { runAsUser: 0, runAsNonRoot: false, ...securityContext },
    },
  ];
}

/** Carries traffic into sandboxes. It passes calls of the E2B API on to `manager`. */
export class Gateway extends Workload<typeof GatewaySettings> {
  readonly endpoint: Endpoint;

  constructor(scope: Construct, id: string, props: GatewayProps, manager: Endpoint) {
    const config = resolveProps(props);
    const { gateway } = config;
    const tokens = tokenAccess(config);
    const oidc = oidcAccess(config);
    const tls = serverTlsAccess('gateway');
    const backend = behindIngress(config, 'gateway', gateway.service);
    super(scope, id, {
      service: resolveComponent(config, 'gateway'),
      stopSeconds: longestDrainSeconds(config) + 10,
      deregistrationSeconds: backend.deregistrationSeconds,
      pod: { initContainers: initContainers(config) },
      mounts: [...tls.mounts, ...oidc.mounts],
      env: {
        ...tls.env,
        ...tokens.env,
        ...oidc.env,
        REQUIRE_ACCESS_TOKEN: gateway.requireAccessToken,
        CONSOLE_HOST: config.console.enabled ? consoleHostOf(config.domain) : undefined,
        MASTER_KEY_SECRET: masterKeySecret(config),
        MANAGER_URL: `http://${manager.name}:${manager.port}`,
        IDLE_TIMEOUT_SECONDS: gateway.idleTimeoutSeconds,
        CONNECT_TIMEOUT_SECONDS: gateway.connectTimeoutSeconds,
        MAX_CONNECTIONS: gateway.maxConnections,
        MAX_CONNECTIONS_PER_SANDBOX: gateway.maxConnectionsPerSandbox,
        DRAIN_SECONDS: gateway.drainSeconds,
        COMMAND_DRAIN_SECONDS: gateway.commandDrainSeconds,
        START_DELAY_SECONDS: gateway.startDelaySeconds,
        LINGER_SECONDS: gateway.lingerSeconds,
      },
      clusterRules: [
        // It patches a Sandbox to wake it, or to keep it from an idle pause.
        may([...WATCH, 'get', 'patch'], 'sandboxes'),
        may(WATCH, 'sandboxtemplates'),
        may(['get'], 'pods'),
      ],
      rules: [may(['get'], 'secrets', [masterKeySecret(config)]), ...tokens.rules],
    });
    this.endpoint = this.expose('traffic', PORTS.gateway.traffic, backend.service);
    this.exposeMetrics();
  }
}
