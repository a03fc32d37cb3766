import { SESSION_SECRET } from '../../crds/console.ts';
import { NAMES } from '../../crds/names.ts';
import { imageReference } from '../config/image.ts';
import { hasBundledStore, makesSessionSecret, type Config } from '../config/index.ts';
import { workloadConfigOf } from '../constructs/components.ts';
import { say, step } from '../local/host/progress.ts';
import type { Kubectl } from './kubectl.ts';
import {
  describeObject,
  holdsData,
  isCrd,
  isWorkload,
  ofKind,
  outlivesInstall,
  refOf,
  without,
  type ObjectRef,
} from './objects.ts';
import { waitForPools } from './pools.ts';
import { waitForRollouts } from './readiness.ts';
import {
  othersNamespaces,
  readInstallRecord,
  refuseLoss,
  refuseRelabelling,
  writeInstallRecord,
} from './record.ts';

/** An install's objects: a list for each chart, in the order in which they apply. */
export type Charts = readonly (readonly ObjectRef[])[];

/** The objects that `cdk8s synth` writes. cdk8s takes seconds to load, so only `up` does. */
export async function synthesize(config: Config): Promise<Charts> {
  const { manifestsOf } = await import('../sandbar.ts');
  return manifestsOf(config) as ObjectRef[][];
}

/** The Secrets that no manifest holds, because the controller or cert-manager makes them. */
function madeSecrets(config: Config): ObjectRef[] {
  const { namespace, keys } = config;
  const names = [
    NAMES.webhookSecret,
    ...(keys.masterKeySecret ? [] : [NAMES.keysSecret]),
    ...(keys.adminKeySecret ? [] : [NAMES.adminKeySecret]),
    ...(config.tokens.keysSecret ? [] : [NAMES.tokenKeysSecret]),
    ...(config.egress.caSecret ? [] : [NAMES.egressCa]),
    ...(hasBundledStore(config) ? [NAMES.storeSecret] : []),
    ...(makesSessionSecret(config) ? [SESSION_SECRET.name] : []),
  ];
  return names.map((name) => ({ apiVersion: 'v1', kind: 'Secret', metadata: { name, namespace } }));
}

/** What an earlier run applied and this one is to delete. */
export function staleObjects(
  before: readonly ObjectRef[],
  now: readonly ObjectRef[],
  isolation: Config['isolation']['kind'],
) {
  // A namespace that lost its last pool may still have sandboxes, which must stay confined.
  const stillConfines = (object: ObjectRef) => outlivesInstall(object) && object.kind === isolation;
  return without(before, now).filter((object) => !holdsData(object) && !stillConfines(object));
}

/** Leaves out objects whose CRD has gone: they went with it, and kubectl would fail on them. */
export async function stillServed(kubectl: Kubectl, objects: readonly ObjectRef[]) {
  const served = objects.length > 0 ? await kubectl.apiVersions() : [];
  return objects.filter(({ apiVersion }) => served.includes(apiVersion));
}

/** Whether an Ingress or a Service tells the Ingress's controller to speak TLS to our pods. */
const asksForTls = ({ metadata }: ObjectRef): boolean =>
  Object.entries(metadata.annotations ?? {}).some(
    ([key, value]) => /\/(backend-protocol|app-protocols)$/.test(key) && /https/i.test(value),
  );

/** The objects that would switch live traffic to TLS. They apply after the rollout, since old pods may not speak it. */
export async function switchingToTls(kubectl: Kubectl, chart: readonly ObjectRef[]) {
  const asking = chart.filter(asksForTls);
  const plain = (await kubectl.read<ObjectRef>(asking.map(refOf))).filter(
    (live) => !asksForTls(live),
  );
  return without(asking, without(asking, plain));
}

interface InstallOptions {
  readonly timeoutMs: number;
  /** Whether the config is more than the defaults. */
  readonly fromFile: boolean;
}

/** Applies the charts in order, prunes, and waits until the services run and the pools are full. */
export async function install(
  kubectl: Kubectl,
  config: Config,
  charts: Charts,
  options: InstallOptions,
) {
  const { namespace } = config;
  const { timeoutMs, fromFile } = options;
  const objects = charts.flat();

  await step('Rolling out Sandbar', async () => {
    const record = await readInstallRecord(kubectl);
    refuseLoss(record, { namespace, fromFile });
    const recorded = record?.objects ?? [];
    const foreign = await othersNamespaces(
      kubectl,
      [...objects, ...without(recorded, objects)],
      recorded,
    );
    const before = without(recorded, foreign);
    refuseRelabelling(foreign, objects);
    const ours = without([...objects, ...madeSecrets(config)], foreign);
    const known = [...ours, ...without(before, ours)];

    // The record is written as soon as its namespace is there, so a run that is cut short loses track of nothing.
    const firstInside = charts.find((chart) => chart.some(({ metadata }) => metadata.namespace));
    // A namespace that somebody made again leaves the record first: once applied, it would pass for ours.
    if (record && before.length < recorded.length)
      await writeInstallRecord(kubectl, { ...record, objects: before });
    for (const chart of charts) {
      if (chart === firstInside)
        await writeInstallRecord(kubectl, { namespace, fromFile, objects: known });
      const last = await switchingToTls(kubectl, chart);
      await kubectl.apply(without(chart, last));
      await kubectl.on(chart.filter(isCrd), 'wait', '--for=condition=Established', '--timeout=2m');
      await waitForRollouts(kubectl, chart.filter(isWorkload), timeoutMs);
      await kubectl.apply(last);
    }

    const stale = staleObjects(before, ours, config.isolation.kind);
    if (stale.length === 0) return;
    for (const object of stale)
      say(`    Deleting ${describeObject(object)}, which the config no longer has`);
    await kubectl.delete(await stillServed(kubectl, stale), '--wait=false');
    await writeInstallRecord(kubectl, { namespace, fromFile, objects: without(known, stale) });
  });

  const pools = objects.filter(ofKind('SandboxSet'));
  const image = imageReference(config.image, workloadConfigOf(config, 'nodeAgent').image);
  if (pools.length > 0)
    await step('Filling the pools', () => waitForPools(kubectl, pools, image, timeoutMs));
}
