import type { Construct } from 'constructs';
import { SESSION_SECRET } from '../../crds/console.ts';
import { PORTS } from '../../crds/ports.ts';
import { DEFAULT_LINGER_SECONDS, type ConsoleSettings } from '../../crds/settings.ts';
import { consoleUrl, resolveProps, type ConfigProp } from '../config/index.ts';
import { signInAccess } from './access.ts';
import { serverTlsAccess } from './certificates.ts';
import { behindIngress } from './ingress.ts';
import type { Endpoint } from './objects.ts';
import { resolveComponent, type ComponentProps } from './pod.ts';
import { Workload } from './workload.ts';

export interface ConsoleProps extends ComponentProps {
  /** The console is at `console.<domain>`. */
  readonly domain: string;
  /** How the install is reached from outside. */
  readonly ingress: ConfigProp<'ingress'>;
  /** The platform, which has an Ingress class of its own. @default none */
  readonly preset?: ConfigProp<'preset'>;
  /** Its replicas, its Service and its sessions' Secret. @default 2 replicas, behind a ClusterIP */
  readonly console?: ConfigProp<'console'>;
  /** The provider that people sign in with. @default none, so only API keys sign in */
  readonly oidc?: ConfigProp<'oidc'>;
}

const CLIENT_SECRET_DIR = '/etc/sandbar/sign-in';

/** The console's secret at the OIDC provider, which no other service gets. */
function clientSecretAccess(secretName?: string) {
  if (!secretName) return { env: {}, mounts: [] };
  const items = [{ key: 'clientSecret', path: 'clientSecret' }];
  return {
    env: { SIGN_IN_SECRET_FILE: `${CLIENT_SECRET_DIR}/clientSecret` },
    mounts: [
      { path: CLIENT_SECRET_DIR, volume: { name: 'sign-in', secret: { secretName, items } } },
    ],
  };
}

/** The web console. It is a client of `to`, with no right in the Kubernetes API and no key to ours. */
export class Console extends Workload<typeof ConsoleSettings> {
  readonly endpoint: Endpoint;

  constructor(
    scope: Construct,
    id: string,
    props: ConsoleProps,
    to: { api: Endpoint; sandboxes: Endpoint },
  ) {
    const config = resolveProps(props);
    const {
      service,
      sessionSecret = SESSION_SECRET.name,
      lingerSeconds = DEFAULT_LINGER_SECONDS.console,
    } = config.console;
    const tls = serverTlsAccess('console');
    const signIn = signInAccess(config);
    const client = clientSecretAccess(config.oidc?.clientSecret);
    const backend = behindIngress(config, 'console', service);
    const session = { name: 'session', secret: { secretName: sessionSecret } };
    super(scope, id, {
      service: resolveComponent(config, 'console'),
      stopSeconds: lingerSeconds + 20,
      deregistrationSeconds: backend.deregistrationSeconds,
      mayBeDown: true,
      mounts: [
        ...tls.mounts,
        ...signIn.mounts,
        ...client.mounts,
        { path: SESSION_SECRET.dir, volume: session },
      ],
      env: {
        ...tls.env,
        ...signIn.env,
        ...client.env,
        CONSOLE_URL: consoleUrl(config),
        MANAGER_URL: `http://${to.api.name}:${to.api.port}`,
        GATEWAY_URL: `http://${to.sandboxes.name}:${to.sandboxes.port}`,
        LINGER_SECONDS: config.console.lingerSeconds,
      },
      clusterRules: [],
      rules: [],
    });
    this.endpoint = this.expose('web', PORTS.console.web, backend.service);
    this.exposeMetrics();
  }
}
