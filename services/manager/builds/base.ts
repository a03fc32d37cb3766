import { LABEL } from '../../../crds/labels.ts';
import { NAMES } from '../../../crds/names.ts';
import type { BuildSettings } from '../../../crds/settings.ts';
import type { AwsKeys, BuildBase, Recipe, RegistryLogin } from '../../domain/builds/build.ts';
import {
  cachedTags,
  DEFAULT_TAG,
  findTag,
  isSelectedByName,
  readTags,
  templateIdOf,
  withoutPoolTag,
} from '../../domain/builds/templates.ts';
import { blueprintOf, resolveBlueprint, type Blueprint } from '../../domain/sandbox/blueprint.ts';
import { demand } from '../../domain/sandbox/capabilities.ts';
import { mayStartEmpty } from '../../domain/sandbox/checkpoint.ts';
import type { SandboxDeps } from '../../domain/sandbox/deps.ts';
import {
  allowsContainers,
  hasOurRuntime,
  listed,
  templatePodSpecOf,
} from '../../domain/sandbox/pod.ts';
import { findPools, isTemplate, type Pool } from '../../domain/sandbox/pool.ts';
import { DomainError } from '../../platform/errors.ts';
import type { Kube } from '../../platform/kube/client.ts';
import { keyOf } from '../../platform/kube/resources.ts';
import { IDLE_COMMAND } from '../../protocol/runtime/build.ts';
import { namespaceOf, type ApiKey } from '../keys/api-key.ts';
import { findShared, sharedImagesOf, useShared } from '../shared-templates/lookup.ts';
import type { SharingDeps } from '../shared-templates/warm-pools.ts';
import { findSnapshots, parseReference, refuseAmbiguous } from '../snapshot-catalog.ts';
import { templateOfSnapshot, type Snapshot } from '../snapshots.ts';
import { imageFor, refuseUnlisted, type PrivateImages } from './images.ts';
import { storeLogin } from './logins.ts';
import { inheritedRuntimeClass } from './runtime-class.ts';

/** What finding a build's base takes. */
export interface BaseDeps extends SharingDeps {
  readonly kube: Kube;
  readonly settings: BuildSettings;
  readonly privateImages: PrivateImages;
}

/** The size of a build from an image, which is E2B's default. */
const RESOURCES = { limits: { cpu: '2', memory: '1Gi' } };

const imageOf = ({ template }: Partial<Blueprint>) => listed(template?.spec?.containers)[0]?.image;

/**
 * The runtime class that a build runs under: its base's, or else its pools'. Throws if its sandbox would
 * then run without the node agent, which saves its files.
 */
function runtimeClassOfBuild(deps: SandboxDeps, namespace: string, ofBase?: string) {
  const runtimeClassName = ofBase || inheritedRuntimeClass(deps, namespace);
  const blueprint = { template: { spec: { containers: [], runtimeClassName } } };
  const under = runtimeClassName ? ` under the pools' runtime class ${runtimeClassName}` : '';
  const pod = { isolation: deps.policies.isolation, namespace, blueprint };
  demand(pod, 'saveFiles', `save the files of a template's build${under}`);
  return runtimeClassName;
}

/** The base for an image. A login is stored as a pull Secret on the way. */
async function fromImage(
  deps: BaseDeps,
  key: ApiKey,
  templateId: string,
  name: string,
  login?: RegistryLogin | AwsKeys,
) {
  const { settings, privateImages } = deps;
  const team = key.team.name;
  const [earlier] = await readTags(deps, team, templateId);
  const namespace = namespaceOf(key) ?? earlier?.pool.metadata.namespace ?? settings.namespace;
  const runtimeClassName = runtimeClassOfBuild(deps, namespace);
  const source = imageFor(settings, name);
  const { image, pullPolicy: imagePullPolicy } = source;
  const secrets = [...source.pullSecrets];
  if (login && source !== settings.base && imagePullPolicy === 'Always') {
    await privateImages.add(image);
    secrets.push(await storeLogin(deps, { team, namespace }, image, login));
  }
  // As on E2B, the image's own command and user count for nothing.
  const main = { name: 'sandbox', image, imagePullPolicy, command: [...IDLE_COMMAND] };
  const spec = {
    containers: [
      { ...main, resources: RESOURCES, securityContext: { runAsUser: 0, runAsGroup: 0 } },
    ],
    runtimeClassName,
    terminationGracePeriodSeconds: 1,
    imagePullSecrets: secrets.length > 0 ? secrets.map((each) => ({ name: each })) : undefined,
    nodeSelector: settings.nodeSelector,
    tolerations: settings.tolerations,
    hostUsers: settings.hostUsers,
  };
  const blueprint = { template: { spec }, runtimes: [{ name: NAMES.agentRuntime }] };
  return { title: `FROM ${name}`, namespace, blueprint, identity: [image, login] };
}

function fromPool(pool: Pool) {
  const { namespace, name } = pool.metadata;
  const poolNames = [name, pool.spec.templateRef?.name ?? name];
  return { namespace, poolNames, blueprint: blueprintOf(pool), restoreFrom: pool.spec.restoreFrom };
}

/** The base for a snapshot, which the caller has named as `text`. */
async function fromSnapshot(deps: BaseDeps, snapshot: Snapshot, text: string) {
  const { settings } = deps;
  const template = await templateOfSnapshot(deps, snapshot);
  const lost = template.spec.volumeClaimTemplates?.find((claim) => !mayStartEmpty(claim));
  if (lost) {
    const message = `The snapshot '${text}' does not hold the data of the volume claim "${lost.metadata?.name}", so a template built from it would lack that`;
    throw new DomainError('invalid', message);
  }
  const { namespace, labels = {} } = template.metadata;
  // A create can name any image, and a snapshot of that sandbox must be no way round `builds.images`.
  const pool = deps.pools.get(keyOf({ metadata: { namespace, name: labels[LABEL.pool] } }));
  const known = [
    settings.base.image,
    ...sharedImagesOf(deps),
    pool && imageOf(resolveBlueprint(pool, deps.templates).spec),
  ];
  const image = imageOf(template.spec);
  if (!known.includes(image)) refuseUnlisted(settings, image!);
  const poolNames = [labels[LABEL.pool] ?? [], labels[LABEL.template] ?? []].flat();
  return { namespace, poolNames, blueprint: template.spec, restoreFrom: snapshot.id };
}

/** The base for a shared template, in the key's own namespace. */
async function fromShared(deps: BaseDeps, { team }: ApiKey, text: string) {
  const shared = await findShared(deps, team.name, text);
  if (!shared) throw new DomainError('notFound', `The base template '${text}' was not found`);
  const use = useShared(deps, team.name, shared);
  await deps.sharedFiles.import(use);
  return fromPool(use.pool);
}

/**
 * The base for a snapshot, a built template, a pool or a shared template, tried in that order, with the pool's names
 * that its pods have.
 */
async function fromTemplate(deps: BaseDeps, key: ApiKey, text: string) {
  const { settings } = deps;
  const { name, tag = DEFAULT_TAG } = parseReference(text);
  const [snapshot] = await findSnapshots(deps, key, { name, tag });
  if (snapshot) {
    const isBuilt = cachedTags(deps, key.team.name, templateIdOf(name)).some(
      (each) => each.tag === tag,
    );
    if (isBuilt || isTemplate(deps, text, namespaceOf(key)))
      refuseAmbiguous(deps, key.id, { name, tag });
    return fromSnapshot(deps, snapshot, text);
  }
  const built = await findTag(deps, key.team.name, text);
  if (built) {
    const base = fromPool(resolveBlueprint(built.pool, deps.templates));
    return { ...base, restoreFrom: built.filesBeforeStart ?? base.restoreFrom };
  }
  const poolName = withoutPoolTag(deps, text, namespaceOf(key));
  if (!isTemplate(deps, poolName, namespaceOf(key))) {
    return fromShared(deps, key, text);
  }
  const pools = findPools(deps, poolName, namespaceOf(key));
  return fromPool(
    pools.find(({ metadata }) => metadata.namespace === settings.namespace) ?? pools[0]!,
  );
}

/**
 * Finds what a recipe starts from, and refuses a base that the key may not use or that no build can
 * run on.
 */
export async function resolveBase(
  deps: BaseDeps,
  key: ApiKey,
  templateId: string,
  from: Recipe['from'],
): Promise<BuildBase> {
  if ('image' in from) return fromImage(deps, key, templateId, from.image, from.login);
  const { poolNames, ...found } = await fromTemplate(deps, key, from.template);
  const spec = templatePodSpecOf({ spec: found.blueprint });
  const runtimeClassName = runtimeClassOfBuild(deps, found.namespace, spec.runtimeClassName);
  if (poolNames.some((name) => isSelectedByName(deps, found.namespace, name))) {
    const message = `Network rules select '${from.template}' by its pool's name, so they would not hold for a template built from it. Have them select on a label of its pods`;
    throw new DomainError('forbidden', message);
  }
  if (!hasOurRuntime({ spec: found.blueprint })) {
    const message = `A build needs the runtime. Add \`runtimes: [{name: agent-runtime}]\` to '${from.template}'`;
    throw new DomainError('invalid', message);
  }
  const identity: unknown[] = [found.restoreFrom, found.blueprint.template.spec];
  // Its saved steps then have one more emptyDir.
  if (allowsContainers(found.blueprint.template)) identity.push('containers');
  const template = { ...found.blueprint.template, spec: { ...spec, runtimeClassName } };
  return {
    ...found,
    blueprint: { ...found.blueprint, template },
    identity,
    title: `FROM TEMPLATE ${from.template}`,
  };
}
