// How the CLI reaches an install as a client would: finding it, forwarding a port to it, and trying
// a sandbox.
import { spawn } from 'node:child_process';
import { once } from 'node:events';
import { createInterface } from 'node:readline';
import { text } from 'node:stream/consumers';
import type { V1Deployment, V1Secret, V1Service } from '@kubernetes/client-node';
import type { ConnectionOpts } from 'e2b';
import { NAMES } from '../../crds/names.ts';
import type { SandboxSet } from '../../crds/sandbox-set.ts';
import { APP_LABEL, COMPONENTS, workloadName, type Component } from '../constructs/components.ts';
import { lastLines } from '../local/host/command.ts';
import type { Kubectl } from './kubectl.ts';
import { KUBECTL_SANDBOX_SETS } from './pools.ts';

/** kubectl's flag that selects one service's objects. */
export const componentSelectorFlag = (component: Component) =>
  `--selector=${APP_LABEL}=${COMPONENTS[component].app}`;

/** What a client needs to know of an install. */
export interface InstallInfo {
  readonly namespace: string;
  readonly domain: string;
  readonly tls: boolean;
  readonly apiKey: string;
  /** The port of the gateway's Service. */
  readonly gatewayPort: number;
}

/** Finds the install in the live objects, so it works whichever tool applied them. */
export async function findInstall(kubectl: Kubectl): Promise<InstallInfo> {
  const [manager] = await kubectl.list<V1Deployment>(
    'deployments',
    '-A',
    componentSelectorFlag('manager'),
  );
  const container = manager?.spec?.template.spec?.containers.find(({ name }) => name === 'manager');
  const env = Object.fromEntries(container?.env?.map(({ name, value }) => [name, value]) ?? []);
  const namespace = manager?.metadata?.namespace;
  const { DOMAINS, TLS, ADMIN_KEY_SECRET, ADMIN_KEY_ENTRY } = env;
  if (!namespace || !DOMAINS || !ADMIN_KEY_SECRET || !ADMIN_KEY_ENTRY) {
    throw new Error(
      `Sandbar is not installed there: no namespace has its ${workloadName('manager')}.`,
    );
  }

  const [[secret], [gateway]] = await Promise.all([
    kubectl.list<V1Secret>('secret', ADMIN_KEY_SECRET, `--namespace=${namespace}`),
    kubectl.list<V1Service>('service', workloadName('gateway'), `--namespace=${namespace}`),
  ]);
  const key = secret?.data?.[ADMIN_KEY_ENTRY];
  const gatewayPort = gateway?.spec?.ports?.[0]?.port;
  if (!key)
    throw new Error(
      `There is no API key: Secret ${namespace}/${ADMIN_KEY_SECRET} lacks "${ADMIN_KEY_ENTRY}".`,
    );
  if (!gatewayPort) throw new Error(`Service ${namespace}/${workloadName('gateway')} is missing.`);
  const apiKey = Buffer.from(key, 'base64').toString().trim();
  return {
    namespace,
    domain: DOMAINS.replace(/,.*/, ''),
    tls: TLS === 'true',
    apiKey,
    gatewayPort,
  };
}

/** The templates that can run commands, with `base`, the SDKs' default, first. */
export async function usableTemplates(kubectl: Kubectl): Promise<string[]> {
  const pools = await kubectl.list<SandboxSet>(KUBECTL_SANDBOX_SETS, '--all-namespaces');
  const names = pools
    .filter(({ spec }) => spec.runtimes?.some(({ name }) => name === NAMES.agentRuntime))
    .map(({ metadata }) => metadata.name);
  return [...new Set([...names.filter((name) => name === 'base'), ...names])];
}

/**
 * The SDKs' variables for a gateway on a loopback port. One port serves all, since the gateway
 * passes `/kruise/api` on to the manager.
 */
export function loopbackEnv({ apiKey, domain }: InstallInfo, port: number) {
  const gateway = `http://127.0.0.1:${port}`;
  return {
    E2B_API_KEY: apiKey,
    E2B_API_URL: `${gateway}/kruise/api`,
    E2B_SANDBOX_URL: gateway,
    E2B_VOLUME_API_URL: `${gateway}/kruise/api`,
    E2B_DOMAIN: domain,
  };
}

/** A running `kubectl port-forward`. */
export interface Forward {
  readonly port: number;
  /** Resolves with kubectl's last words. It ends when its pod does, or a connection breaks. */
  readonly ended: Promise<string>;
  close(): Promise<unknown>;
}

/** One of our Services, by its port. */
interface ServicePort {
  readonly namespace: string;
  readonly component: Component;
  readonly port: number;
}

/** The console's Service, unless the install has no console. */
export async function findConsole(
  kubectl: Kubectl,
  { namespace }: InstallInfo,
): Promise<ServicePort | undefined> {
  const query = ['service', workloadName('console'), `--namespace=${namespace}`];
  const [service] = await kubectl.list<V1Service>(...query);
  const port = service?.spec?.ports?.[0]?.port;
  return port ? { namespace, component: 'console', port } : undefined;
}

/** Forwards a loopback port, any free one by default, to a gateway. */
export const forward = (kubectl: Kubectl, { namespace, gatewayPort }: InstallInfo, port = 0) =>
  forwardService(kubectl, { namespace, component: 'gateway', port: gatewayPort }, port);

/** Forwards a loopback port to one replica of a service. With 0, it takes any free one. */
export async function forwardService(
  kubectl: Kubectl,
  to: ServicePort,
  port: number,
): Promise<Forward> {
  const [program, ...args] = kubectl.command([
    'port-forward',
    `--namespace=${to.namespace}`,
    '--address=127.0.0.1',
    `service/${workloadName(to.component)}`,
    `${port || ''}:${to.port}`,
  ]);
  const child = spawn(program, args, { stdio: ['ignore', 'pipe', 'pipe'] });
  const stop = () => child.kill();
  process.once('exit', stop);
  const ended = Promise.all([text(child.stderr), once(child, 'close')])
    .then(([output]) => lastLines(output, 3))
    .finally(() => process.off('exit', stop));

  const listening = new Promise<number>((resolve) =>
    createInterface(child.stdout).on('line', (line) => {
      const bound = /^Forwarding from 127\.0\.0\.1:(\d+)/.exec(line)?.[1];
      if (bound) resolve(Number(bound));
    }),
  );
  const first = await Promise.race([listening, ended]);
  if (typeof first === 'string') throw new Error(`kubectl port-forward failed: ${first}`);
  return { port: first, ended, close: () => (stop(), ended) };
}

/** The variables that the E2B SDKs read. Without the URLs, they go by the domain. */
export interface SdkEnv {
  readonly E2B_API_KEY: string;
  readonly E2B_DOMAIN: string;
  readonly E2B_API_URL?: string;
  readonly E2B_SANDBOX_URL?: string;
}

/** Loads the SDK, with its options for `env`. */
export async function sdkFor(env: SdkEnv) {
  const { Sandbox } = await import('e2b');
  const options: ConnectionOpts = {
    apiKey: env.E2B_API_KEY,
    domain: env.E2B_DOMAIN,
    apiUrl: env.E2B_API_URL,
    sandboxUrl: env.E2B_SANDBOX_URL,
    debug: false,
  };
  return { Sandbox, options };
}

/** Uses one sandbox through the E2B SDK, as a user is about to. */
export async function trySandbox(env: Required<SdkEnv>, template: string): Promise<void> {
  const { Sandbox, options } = await sdkFor(env);
  const sandbox = await Sandbox.create(template, options);
  try {
    await sandbox.files.write('hello.txt', 'hello');
    // Only the shell's own commands, since a user's image may have no others.
    await sandbox.commands.run('read -r word <hello.txt; printf %s "$word again" >again.txt');
    const answer = await sandbox.files.read('again.txt');
    if (answer !== 'hello again')
      throw new Error(`Wrote "hello again", read ${JSON.stringify(answer)}.`);
  } finally {
    await sandbox.kill();
  }
}
