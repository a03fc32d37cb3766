import { randomBytes, randomUUID } from 'node:crypto';
import { fileURLToPath } from 'node:url';
import pLimit from 'p-limit';
import { KINDS } from '../../crds/index.ts';
import { customResourceDefinition } from '../../crds/kind.ts';
import { ANNOTATION, LABEL } from '../../crds/labels.ts';
import { PORTS } from '../../crds/ports.ts';
import type { Sandbox } from '../../crds/sandbox.ts';
import { run } from '../../infra/local/host/command.ts';
import { freePorts } from '../../infra/local/host/ports.ts';
import { eventually } from '../../infra/local/host/wait.ts';
import { startApiServer } from '../../infra/local/index.ts';
import { installConda } from '../../infra/local/parts/conda.ts';
import { TRAFFIC_TOKEN_HEADER } from '../../services/gateway/route/route.ts';
import { Kube } from '../../services/lib/kube/client.ts';
import { PODS, SANDBOXES, SECRETS } from '../../services/lib/kube/resources.ts';
import { idOf, randomName, shortIdFor } from '../../services/lib/sandbox/id.ts';
import type { ClaimRecord } from '../../services/lib/sandbox/record.ts';
import { Issuer } from '../../services/lib/tokens/issuer.ts';
import { newSigningKey } from '../../services/lib/tokens/signing-keys.ts';
import { TRAFFIC_AUDIENCE } from '../../services/lib/tokens/traffic.ts';
import { bindingOf } from '../../services/lib/tokens/verifier.ts';
import { NAMESPACE } from '../rig.ts';
import { HOST, NODE, startChild } from './child.ts';

export const pathOf = (file: string): string => fileURLToPath(new URL(file, import.meta.url));

const CRDS = {
  apiVersion: 'apiextensions.k8s.io/v1',
  kind: 'CustomResourceDefinition',
  plural: 'customresourcedefinitions',
};

const SETTINGS = {
  SYSTEM_NAMESPACE: NAMESPACE,
  MASTER_KEY_SECRET: 'master',
  MANAGER_URL: 'http://manager.invalid',
  TOKEN_KEYS_SECRET: 'token-keys',
  TOKEN_ISSUER: 'https://api.bench.test',
  TRAFFIC_TOKEN_SECONDS: 3600,
  IDENTITY_TOKEN_SECONDS: 3600,
  IDENTITY_AUDIENCE: 'sandbar',
  CLOCK_SKEW_SECONDS: 60,
};

/** A claimed sandbox whose ports demand a traffic token. Its pod has loopback for an address. */
async function privateSandbox(kube: Kube): Promise<Sandbox> {
  const named = { metadata: { namespace: NAMESPACE, name: `bench-${randomName(8)}` } };
  const spec = { containers: [{ name: 'main', image: 'none' }] };
  const pod = await kube.create(PODS, { ...named, spec });
  const containerID = `simulated://${randomUUID()}`;
  const container = { ...spec.containers[0], imageID: '', ready: true, restartCount: 0 };
  const containerStatuses = [{ ...container, containerID, state: { running: {} } }];
  await kube.setStatus(PODS, pod, { phase: 'Running', podIP: HOST, containerStatuses });

  const claim: ClaimRecord = {
    ...{ version: 1, id: randomUUID(), via: 'e2b', keyVersion: 1, metadata: {} },
    ...{ init: true, secure: true, public: false },
  };
  const sandbox = await kube.create(SANDBOXES, {
    metadata: {
      ...named.metadata,
      labels: { [LABEL.claimed]: 'true', [LABEL.sandboxId]: shortIdFor(named, '') },
      annotations: { [ANNOTATION.claim]: JSON.stringify(claim) },
    },
    spec: { template: { spec }, shutdownTime: new Date(Date.now() + 3_600_000).toISOString() },
  });
  const podInfo = { podUID: pod.metadata.uid, podIP: HOST, containerID };
  return kube.setStatus(SANDBOXES, sandbox, { phase: 'Running', podInfo });
}

/**
 * The gateway's bundle as a process, on a real API server that holds `count` sandboxes. It gives
 * the headers that take a request to `port` of each.
 */
export async function openGateway(count: number, port: number, signal: AbortSignal) {
  await installConda('node');
  await run([process.execPath, 'scripts/bundle.mjs', 'gateway'], { cwd: pathOf('../..') });
  const { kubeconfig, stop } = await startApiServer();
  signal.addEventListener('abort', () => void stop());
  const kube = await Kube.connect({ kubeconfig });
  for (const kind of KINDS) await kube.create(CRDS, customResourceDefinition(kind));
  await eventually(30_000, () => kube.list(SANDBOXES));

  const keys = newSigningKey(0);
  const secret = (name: string, data: Record<string, string>) =>
    kube.create(SECRETS, { metadata: { namespace: NAMESPACE, name }, data });
  await secret(SETTINGS.MASTER_KEY_SECRET, { v1: randomBytes(32).toString('base64') });
  await secret(SETTINGS.TOKEN_KEYS_SECRET, keys);
  const issuer = new Issuer(SETTINGS, async () => {});
  issuer.use({ data: keys });

  const headers = await pLimit(8).map(Array.from({ length: count }), async () => {
    const sandbox = await privateSandbox(kube);
    const claims = { sub: idOf(sandbox), aud: TRAFFIC_AUDIENCE, sandbox: bindingOf(sandbox) };
    return {
      Host: `${port}-${idOf(sandbox)}.bench.test`,
      [TRAFFIC_TOKEN_HEADER]: await issuer.sign(claims, SETTINGS.TRAFFIC_TOKEN_SECONDS),
    };
  });

  const { traffic, probes } = await freePorts('traffic', 'probes');
  const moved = { [PORTS.gateway.traffic]: traffic, [PORTS.gateway.probes]: probes };
  const gateway = await startChild(
    {
      argv: [NODE, '--import', pathOf('on-loopback.ts'), pathOf('../../build/gateway.mjs')],
      env: {
        ...Object.fromEntries(Object.entries(SETTINGS).map(([key, value]) => [key, `${value}`])),
        KUBECONFIG: kubeconfig,
        LOG_LEVEL: 'warn',
        MOVED_PORTS: JSON.stringify(moved),
      },
      readyUrl: `http://${HOST}:${probes}/readyz`,
    },
    signal,
  );
  const url = `http://${HOST}:${traffic}/`;
  const { status } = await fetch(`${url}kruise/${headers[0]!.Host.split(/[-.]/)[1]}/${port}`);
  if (status !== 403) throw new Error(`A request without a token got ${status}, and not 403`);
  return { ...gateway, url, headers };
}
