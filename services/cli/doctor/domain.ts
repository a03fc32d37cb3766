// The doctor's checks of the install's domain, and the routes by which it reaches sandboxes.
import { randomBytes } from 'node:crypto';
import { lookup } from 'node:dns/promises';
import type { V1Deployment, V1Ingress } from '@kubernetes/client-node';
import { workloadName } from '../../../infra/constructs/components.ts';
import {
  componentSelectorFlag,
  forward,
  loopbackEnv,
  type InstallInfo,
  type SdkEnv,
} from '../../../infra/rollout/client.ts';
import type { Kubectl } from '../../../infra/rollout/kubectl.ts';
import {
  checkFailed,
  checkOk,
  checkSkipped,
  checkUnavailable,
  describeFailure,
  runNamedCheck,
  type CheckResult,
  type NamedCheck,
} from './report.ts';

const resolveAll = (host: string) =>
  lookup(host, { all: true }).then(
    (found) => found.map(({ address }) => address),
    () => [],
  );

const isLoopback = (address: string) => address.startsWith('127.') || address === '::1';

/**
 * Whether the addresses `found` for a host are the Ingress's, or this machine's. A domain in a config
 * may be anyone's, and is contacted only then.
 */
export const leadsTo = (ingress: readonly string[], found: readonly string[]) =>
  found.every(isLoopback) || found.some((address) => ingress.includes(address));

async function checkIngressClass(kubectl: Kubectl, ingress?: V1Ingress): Promise<CheckResult> {
  if (!ingress) return checkUnavailable('The install has no Ingress');
  const wanted = ingress.spec?.ingressClassName;
  const classes = await kubectl.list<V1Ingress>('ingressclasses');
  const names = classes.map(({ metadata }) => metadata?.name);
  if (wanted && names.includes(wanted)) return checkOk(wanted);
  return checkFailed(
    `The cluster has no IngressClass ${wanted}. It has: ${names.join(', ') || 'none'}`,
  );
}

async function checkWildcardDns(
  hosts: readonly string[],
  ingress: V1Ingress | undefined,
  isUsersOwn: boolean,
) {
  const balancers = ingress?.status?.loadBalancer?.ingress ?? [];
  const own = (
    await Promise.all(balancers.map(({ ip, hostname }) => resolveAll(ip ?? hostname!)))
  ).flat();
  const seen = new Set<string>();
  for (const host of hosts.map((each) => each.replace(/:\d+$/, ''))) {
    const found = await resolveAll(host);
    if (found.length === 0) return checkUnavailable(`${host} does not resolve on this machine`);
    if (!isUsersOwn && !leadsTo(own, found)) {
      return checkUnavailable(
        `${host} is at ${found.join(', ')}, but the Ingress reports ${own.join(', ') || 'no address'}, so it was not contacted. If it is yours, pass --via ingress`,
      );
    }
    for (const address of found) seen.add(address);
  }
  return checkOk(`The API's host and a sandbox's are at ${[...seen].join(', ')}`);
}

/** What the code of a failed connection says of the server's certificate. OpenSSL has dozens. */
function certificateFaultOf(code: string): 'untrusted' | 'invalid' | undefined {
  if (/SELF_SIGNED|UNABLE_TO_(VERIFY|GET_ISSUER)/.test(code)) return 'untrusted';
  return code.includes('CERT') ? 'invalid' : undefined;
}

/**
 * Fetches `/health` from the API's host and from a sandbox's. It sends no key, and follows no
 * redirect.
 */
async function checkHostsAnswer(
  [api, sandbox]: readonly string[],
  tls: boolean,
): Promise<CheckResult> {
  const get = (host?: string) =>
    fetch(`${tls ? 'https' : 'http'}://${host}/health`, {
      redirect: 'manual',
      signal: AbortSignal.timeout(10_000),
    });
  try {
    const health = await get(api);
    const body = await health.text();
    if (body !== '{"status":"ok"}')
      return checkFailed(`${api} answered ${health.status}, and not as the manager does`);
    await (await get(sandbox)).arrayBuffer();
    return checkOk(
      tls ? 'Both hosts have a certificate that this machine trusts' : 'Both hosts answer',
    );
  } catch (error) {
    const code = ((error as Error).cause as NodeJS.ErrnoException | undefined)?.code ?? '';
    const fault = certificateFaultOf(code);
    if (fault === 'untrusted') {
      return checkUnavailable(
        `This machine does not trust the certificate (${code}). Check that the Ingress has its Secret, or name your CA in NODE_EXTRA_CA_CERTS`,
      );
    }
    // A certificate that has expired, or is for other hosts, is wrong for every client.
    return (fault === 'invalid' ? checkFailed : checkUnavailable)(describeFailure(error));
  }
}

/**
 * Whether the console runs and, if the domain can be used from here, whether its host leads to it.
 * `checkDns` says if a host may be contacted.
 */
async function checkConsole(
  kubectl: Kubectl,
  { namespace, domain, tls }: InstallInfo,
  checkDns?: (host: string) => Promise<CheckResult>,
): Promise<CheckResult> {
  const query = ['deployments', `--namespace=${namespace}`, componentSelectorFlag('console')];
  const [deployment] = await kubectl.list<V1Deployment>(...query);
  if (!deployment) return checkUnavailable('Switched off: see console.enabled');
  if (!deployment.status?.readyReplicas) return checkFailed('None of its replicas is ready');
  if (!checkDns || !tls) return checkOk('It runs, and `sandbar forward` reaches it');

  const dns = await checkDns(`console.${domain}`);
  if (dns.status !== 'ok') return dns;
  const url = `https://console.${domain}`;
  const reply = await fetch(`${url}/session`, {
    redirect: 'manual',
    signal: AbortSignal.timeout(10_000),
  });
  await reply.arrayBuffer();
  return reply.ok
    ? checkOk(`At ${url}`)
    : checkUnavailable(
        `${url} answered ${reply.status}. That host must lead to the Service ${workloadName('console')}`,
      );
}

/** Whether clients on this machine can use the domain. `via` is the route that the user insists on. */
export async function domainChecks(kubectl: Kubectl, install: InstallInfo, via?: string) {
  const { namespace, domain, tls } = install;
  const [ingress] = await kubectl.list<V1Ingress>('ingress', 'sandbar', `--namespace=${namespace}`);
  const hosts = [`api.${domain}`, `80-${randomBytes(8).toString('hex')}.${domain}`];
  const isUsersOwn = via === 'ingress';

  const dns = await runNamedCheck('wildcard DNS', () => {
    if (via === 'port-forward') return checkSkipped('--via port-forward leaves the domain alone');
    if (!ingress && !isUsersOwn)
      return checkSkipped(`If you serve ${domain} by other means, pass --via ingress`);
    return checkWildcardDns(hosts, ingress, isUsersOwn);
  });
  const reply = await runNamedCheck(tls ? 'TLS' : 'plain HTTP', () =>
    dns.status === 'ok' ? checkHostsAnswer(hosts, tls) : checkSkipped('It needs the domain'),
  );
  const reachable = reply.status === 'ok';
  const checkDns = (host: string) => checkWildcardDns([host], ingress, isUsersOwn);
  const findings: NamedCheck[] = [
    await runNamedCheck('Ingress class', () => checkIngressClass(kubectl, ingress)),
    dns,
    reply,
    await runNamedCheck('console', () =>
      checkConsole(kubectl, install, reachable ? checkDns : undefined),
    ),
  ];
  return { findings, reachable };
}

/** The values of `--via`. */
export const ROUTES = ['ingress', 'port-forward'] as const;

/** A way to the API and the sandboxes. */
export interface DoctorRoute {
  readonly env: SdkEnv;
  /** Where a sandbox's port is served. */
  portUrl(sandboxId: string, port: number): string;
  close(): Promise<unknown>;
}

/** The route through the install's domain. */
export function ingressRoute({ apiKey, domain, tls }: InstallInfo): DoctorRoute {
  // The SDKs assume TLS unless they are given URLs.
  const urls = !tls && { E2B_API_URL: `http://api.${domain}`, E2B_SANDBOX_URL: `http://${domain}` };
  return {
    env: { E2B_API_KEY: apiKey, E2B_DOMAIN: domain, ...urls },
    portUrl: (id, port) => `${tls ? 'https' : 'http'}://${port}-${id}.${domain}/`,
    close: async () => {},
  };
}

/** Opens a route through a port-forward. */
export async function forwardedRoute(kubectl: Kubectl, install: InstallInfo): Promise<DoctorRoute> {
  const { port: local, close } = await forward(kubectl, install);
  const env = loopbackEnv(install, local);
  return { env, close, portUrl: (id, port) => `${env.E2B_SANDBOX_URL}/kruise/${id}/${port}/` };
}
