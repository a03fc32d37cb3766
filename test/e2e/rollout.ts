import { readFileSync } from 'node:fs';
import { dirname, join } from 'node:path';
import { expect } from 'chai';
import { parse } from 'yaml';
import { APPS, NAMES } from '../../crds/names.ts';
import { kubectl } from '../../infra/local/index.ts';
import { manifestsOf } from '../../infra/sandbar.ts';
import { RESERVATION } from '../../services/controller/reservations.ts';
import { PODS } from '../../services/platform/kube/resources.ts';
import { kube } from '../support/cluster.ts';
import { until } from '../support/until.ts';

export const SYSTEM = 'sandbox-system';

/** Not the reservations, the helpers of mounts and the volumes' servers, which come and go beside them. */
const labelSelector = `app.kubernetes.io/name in (${Object.values(APPS)}),!${RESERVATION}`;

export const servicePods = async () =>
  (await kube.list(PODS, { namespace: SYSTEM, labelSelector })).items;

/** The config that the cluster under test was started with. */
export const startingConfig = () =>
  parse(readFileSync(join(dirname(process.env.KUBECONFIG), 'sandbar.yaml'), 'utf8'));

/** Applies as GitOps does: server-side, and never forcing a conflict. */
export async function apply(config) {
  const input = JSON.stringify({
    apiVersion: 'v1',
    kind: 'List',
    items: manifestsOf(config).flat(),
  });
  await kubectl(['apply', '--server-side', '--field-manager=sandbar', '-f', '-'], { input });
  await kubectl(['rollout', 'status', 'deployments,daemonsets', `--namespace=${SYSTEM}`]);
  // An old gateway would wait for the commands that tests have left running.
  const oldGateways = (await servicePods())
    .filter(({ metadata }) => metadata.deletionTimestamp && metadata.name.includes(APPS.gateway))
    .map(({ metadata }) => `pod/${metadata.name}`);
  if (oldGateways.length > 0) {
    const flags = [`--namespace=${SYSTEM}`, '--grace-period=20', '--ignore-not-found'];
    await kubectl(['delete', ...oldGateways, ...flags]);
  }
  await until(async () => {
    const stopping = (await servicePods()).filter(({ metadata }) => metadata.deletionTimestamp);
    return expect(stopping.map(({ metadata }) => metadata.name).join()).to.equal('');
  });
}

/** The services follow this one object of the install, so none has to restart. */
export function applySettings(more) {
  const settings = manifestsOf({ ...startingConfig(), ...more })
    .flat()
    .find(({ metadata }) => metadata.name === NAMES.isolationConfig);
  const input = JSON.stringify(settings);
  return kubectl(
    ['apply', '--server-side', '--force-conflicts', '--field-manager=sandbar', '-f', '-'],
    { input },
  );
}
