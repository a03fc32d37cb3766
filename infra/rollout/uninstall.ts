import { CHECKPOINT } from '../../crds/checkpoint.ts';
import { API_VERSION, GROUP, type Kind } from '../../crds/kind.ts';
import { LABEL, RECORD_LABEL, SANDBOX_PODS, SEALED_LABEL } from '../../crds/labels.ts';
import { APPS, NAMES } from '../../crds/names.ts';
import { SANDBOX_UPDATE_OPS } from '../../crds/sandbox-update-ops.ts';
import { APP_LABEL } from '../constructs/components.ts';
import { step } from '../local/host/progress.ts';
import { eventually } from '../local/host/wait.ts';
import { stillServed } from './install.ts';
import type { Kubectl } from './kubectl.ts';
import { isCrd, isWorkload, ofKind, outlivesInstall, without, type ObjectRef } from './objects.ts';
import { KUBECTL_SANDBOXES } from './pools.ts';
import {
  installRecordRef,
  othersNamespaces,
  writeInstallRecord,
  type InstallRecord,
} from './record.ts';

/** A manager's grace period in an uninstall: long enough for the calls that are under way. */
const MANAGER_STOP_SECONDS = 70;

/** A gateway's, which would otherwise wait for every running command. */
const GATEWAY_STOP_SECONDS = 10;

type Labelled = ObjectRef & {
  metadata: { labels?: Record<string, string>; ownerReferences?: object[] };
};

const sandboxPods = (kubectl: Kubectl) =>
  kubectl.list<Labelled>('pods', '--all-namespaces', `--selector=${SANDBOX_PODS}`);

/** Deletes pools and waits for their unclaimed members' pods. */
async function removePools(kubectl: Kubectl, pools: readonly ObjectRef[]): Promise<void> {
  if (pools.length === 0) return;
  await kubectl.delete(pools);
  const key = ({ metadata }: ObjectRef, name = metadata.name) => `${metadata.namespace}/${name}`;
  const removed = new Set(pools.map((pool) => key(pool)));
  await eventually(300_000, async () => {
    const sandboxes = await kubectl.list<Labelled>(KUBECTL_SANDBOXES, '--all-namespaces');
    // Clones have their source's pool in their labels, also while they wait in a snapshot's pool.
    const staying = new Set(
      sandboxes
        .filter(
          ({ metadata }) => !metadata.ownerReferences || metadata.labels?.[LABEL.checkpointId],
        )
        .map((each) => key(each)),
    );
    const left = (await sandboxPods(kubectl)).filter(
      (pod) =>
        removed.has(key(pod, pod.metadata.labels?.[LABEL.pool] ?? '')) && !staying.has(key(pod)),
    );
    if (left[0]) throw new Error(`pod ${key(left[0])} is still there.`);
  });
}

/** Takes our finalizers off all objects of a kind. After an earlier uninstall, no controller is left to. */
async function dropFinalizers(kubectl: Kubectl, { plural }: Kind): Promise<void> {
  const kind = `${plural}.${GROUP}`;
  if ((await kubectl.list('customresourcedefinitions', kind)).length === 0) return;
  const all = await kubectl.list<ObjectRef>(kind, '--all-namespaces');
  await kubectl.on(all, 'patch', '--type=merge', '--patch={"metadata":{"finalizers":null}}');
}

/** Deletes every pool and sandbox, with the CRDs. */
async function removeSandboxes(kubectl: Kubectl, objects: readonly ObjectRef[]): Promise<void> {
  for (const kind of [SANDBOX_UPDATE_OPS, CHECKPOINT]) await dropFinalizers(kubectl, kind);
  await kubectl.delete(objects.filter(isCrd));
  // After an earlier uninstall, the kubelet would wait for ever for the node agent's word.
  const agents = await kubectl.read(objects.filter(ofKind('DaemonSet')));
  const force = agents.length > 0 ? [] : ['--force'];
  await kubectl.delete(await sandboxPods(kubectl), ...force);
  for (const [plural, label] of [
    ['pods', LABEL.mountHelper],
    ['persistentvolumeclaims', LABEL.mountTwin],
    ['persistentvolumes', LABEL.mountTwin],
  ] as const) {
    const left = await kubectl.list<ObjectRef>(plural, '--all-namespaces', `--selector=${label}`);
    await kubectl.delete(left);
  }
}

/** Removes what `up` recorded. It can be run again after it was cut short. */
export async function uninstall(kubectl: Kubectl, record: InstallRecord, purge: boolean) {
  const { namespace } = record;
  const others = await othersNamespaces(kubectl, record.objects, record.objects);
  const objects = await stillServed(kubectl, without(record.objects, others));
  const kept = purge ? [] : objects.filter(outlivesInstall);
  const webhooks = objects.filter(({ kind }) => kind.endsWith('WebhookConfiguration'));
  const custom = objects.filter(({ apiVersion }) => apiVersion === API_VERSION);
  const workloads = objects.filter(isWorkload);
  const namespaces = objects.filter(ofKind('Namespace'));
  const deleteAll = (kind: string, selector: string, ...flags: string[]) =>
    kubectl.run([
      'delete',
      kind,
      `--namespace=${namespace}`,
      `--selector=${selector}`,
      '--timeout=5m',
      ...flags,
    ]);

  await step('Removing the webhook', () => kubectl.delete(webhooks));
  // Pods go before the node agent, which has to release their volume.
  await (purge
    ? step('Removing every pool and sandbox', () => removeSandboxes(kubectl, objects))
    : step('Removing the pools', () => removePools(kubectl, custom)));
  await step('Removing the services', async () => {
    // While they stop, they still need their rights, and would make their Secrets again.
    await kubectl.delete(workloads, '--cascade=foreground', '--wait=false');
    // A manager of an older release would wait for its builds, which cannot finish without the controller.
    await deleteAll(
      'pods',
      `${APP_LABEL}=${APPS.manager}`,
      `--grace-period=${MANAGER_STOP_SECONDS}`,
    );
    await deleteAll(
      'pods',
      `${APP_LABEL}=${APPS.gateway}`,
      `--grace-period=${GATEWAY_STOP_SECONDS}`,
    );
    await kubectl.delete(workloads, '--cascade=foreground');
    await deleteAll('pods', `${APP_LABEL}=${NAMES.volumeServer}`);
    const rest = without(objects, [...kept, ...webhooks, ...custom, ...workloads, ...namespaces]);
    const secrets = rest.filter(ofKind('Secret'));
    await kubectl.delete([...without(rest, secrets), ...secrets]);
  });

  if (!purge) return writeInstallRecord(kubectl, { ...record, objects: kept });
  await step('Removing the volumes', () => deleteAll('persistentvolumeclaims', LABEL.volume));
  for (const label of Object.values({ ...SEALED_LABEL, ...RECORD_LABEL })) {
    await deleteAll('configmaps', label);
  }
  await deleteAll('secrets,configmaps', LABEL.generated);
  await step('Removing the namespaces', () =>
    kubectl.delete([...namespaces, installRecordRef(namespace)]),
  );
}
