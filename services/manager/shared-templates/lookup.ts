// Which templates a team may use beside its own, and the pool that each is in that team's namespace.
import type { Checkpoint } from '../../../crds/checkpoint.ts';
import { ADMIN_TEAM_NAME } from '../../../crds/names.ts';
import type { SandboxSet } from '../../../crds/sandbox-set.ts';
import type { BuildSettings } from '../../../crds/settings.ts';
import {
  cachedTags,
  checkpointById,
  DEFAULT_TAG,
  isPublic,
  parseTemplateName,
  readTags,
  requireTag,
  templateIdOf,
  type TemplateName,
  type TemplateTag,
} from '../../domain/builds/templates.ts';
import { blueprintOf, resolveBlueprint } from '../../domain/sandbox/blueprint.ts';
import type { SandboxDeps } from '../../domain/sandbox/deps.ts';
import { listed } from '../../domain/sandbox/pod.ts';
import { builderOf, revisionHash, truncateName, type Pool } from '../../domain/sandbox/pool.ts';
import { DomainError, listSome } from '../../platform/errors.ts';
import { digestOf, hexOf } from '../../protocol/saved-state.ts';
import { inheritedRuntimeClass } from '../builds/runtime-class.ts';
import {
  blueprintOfPublished,
  blueprintOfSharedPool,
  unshareablePartsOf,
  type PublishingRules,
} from './blueprint.ts';

/** What finding a shared template takes. */
export interface SharedLookupDeps extends SandboxDeps {
  /** The keys of the pools that the operator shares. They come from the config, since a team may be able to label a pool. */
  readonly sharedPools: readonly string[];
  /** Undefined when builds are switched off, and with them published templates. */
  readonly buildSettings?: BuildSettings;
}

/** A template that every team may use: a pool of the operator's, or one tag of a published template. */
export interface SharedTemplate {
  /** What any team can call it: the pool's name, or `<team>/<name>`. */
  readonly id: string;
  readonly source: SandboxSet;
  readonly built?: TemplateTag;
}

/** The operator's shared pools that exist. */
export const sharedPoolsOf = ({ pools, sharedPools }: SharedLookupDeps): SandboxSet[] =>
  sharedPools
    .flatMap((key) => pools.get(key) ?? [])
    .filter((pool) => !pool.metadata.deletionTimestamp && !builderOf(pool));

/** Whether these tags of one template are published. An admin's count only where its builds go, since the label alone says whose they are. */
export const isPublished = ({ buildSettings }: SharedLookupDeps, tags: readonly TemplateTag[]) =>
  !!buildSettings &&
  isPublic(tags) &&
  tags.every(
    ({ team, pool }) =>
      team !== ADMIN_TEAM_NAME || pool.metadata.namespace === buildSettings.namespace,
  );

/** A name that may mean a shared template. */
export interface SharedName extends TemplateName {
  /** The team that published it. With none it is the operator's. */
  readonly publisher?: string;
}

/** Reads `[<team>/]<name>[:<tag>]`. Undefined if it cannot be shared with this team. */
export function parseSharedName(text: string, team: string): SharedName | undefined {
  const publisher = /^([a-z0-9](?:[a-z0-9-]{0,61}[a-z0-9])?)\//.exec(
    text.trim().toLowerCase(),
  )?.[1];
  const parsed = parseTemplateName(text, publisher ?? team);
  return parsed && (publisher ?? ADMIN_TEAM_NAME) !== team ? { ...parsed, publisher } : undefined;
}

/** The operator's shared pool that a name means. */
export function sharedPoolNamed(deps: SharedLookupDeps, { publisher, name, tag }: SharedName) {
  const source = sharedPoolsOf(deps).find(({ metadata }) => metadata.name === name);
  const isMeant =
    source && !publisher && [undefined, DEFAULT_TAG, source.metadata.uid].includes(tag);
  return isMeant ? { id: name, source } : undefined;
}

/** A published tag, or an earlier build of it, as a shared template. */
export const asShared = (built: TemplateTag): SharedTemplate => ({
  id: `${built.team}/${built.name}`,
  source: built.pool,
  built,
});

/**
 * The tags of the published template with that name, or none. A name with no team is looked for only
 * among the admin's, so no team can put its own under a name that another uses.
 */
export async function readPublishedTags(deps: SharedLookupDeps, { publisher, name }: SharedName) {
  const tags = await readTags(deps, publisher ?? ADMIN_TEAM_NAME, templateIdOf(name));
  return isPublished(deps, tags) ? tags : [];
}

/** Finds the shared template that a team means. Published ones are read live. */
export async function findShared(
  deps: SharedLookupDeps,
  team: string,
  text: string,
): Promise<SharedTemplate | undefined> {
  const wanted = parseSharedName(text, team);
  const pool = wanted && sharedPoolNamed(deps, wanted);
  if (!wanted || pool) return pool;
  const tags = await readPublishedTags(deps, wanted);
  return tags.length > 0 ? asShared(requireTag(deps, tags, wanted)) : undefined;
}

/** As `findShared`, from the cache alone, and for no earlier build. */
export function knownShared(
  deps: SharedLookupDeps,
  wanted: SharedName,
): SharedTemplate | undefined {
  const pool = sharedPoolNamed(deps, wanted);
  if (pool) return pool;
  const { publisher = ADMIN_TEAM_NAME, name, tag = DEFAULT_TAG } = wanted;
  const tags = cachedTags(deps, publisher, templateIdOf(name));
  const built =
    isPublished(deps, tags) && tags.find((each) => [each.tag, each.buildId].includes(tag));
  return built ? asShared(built) : undefined;
}

/** The images that the operator's shared pools run. */
export const sharedImagesOf = (deps: SharedLookupDeps): (string | undefined)[] =>
  sharedPoolsOf(deps).map(({ spec }) => listed(spec.template?.spec?.containers)[0]?.image);

/** What bounds a shared template, if a team has published it. Throws if it has more than may be shared. */
export function requireShareable(
  deps: SharedLookupDeps,
  { id, source, built }: SharedTemplate,
): PublishingRules | undefined {
  const rules = built && { settings: deps.buildSettings!, sharedImages: sharedImagesOf(deps) };
  const parts = unshareablePartsOf(resolveBlueprint(source, deps.templates).spec, rules);
  if (parts.length === 0) return rules;
  const message = `Template '${id}' cannot be shared, since it has what only its own team may use: ${listSome(parts)}`;
  throw new DomainError('invalid', message);
}

/** The Checkpoint with a shared template's files, and none of its processes, if it has more than an image. */
function filesOfShared(deps: SandboxDeps, { id, source, built }: SharedTemplate) {
  const { namespace } = source.metadata;
  const reference = built?.filesBeforeStart ?? source.spec.restoreFrom;
  if (!reference) return undefined;
  const found =
    checkpointById(deps, namespace, reference) ?? deps.checkpoints.get(`${namespace}/${reference}`);
  if (found) return found;
  throw new DomainError('startFailed', `Template '${id}' has lost its files`);
}

/** The ID of a team's copy of a Checkpoint. */
const importedIdOf = (team: string, source: Checkpoint): string =>
  `cp-${hexOf(digestOf(`${team} ${source.metadata.uid}`)).slice(0, 20)}`;

/** A shared template as one team uses it. */
export interface SharedUse {
  readonly shared: SharedTemplate;
  readonly team: string;
  /** A pool of that team's namespace which no object has, and which therefore has no members. */
  readonly pool: Pool;
  /** The Checkpoint that must be imported before a sandbox can start. */
  readonly files?: Checkpoint;
}

/** Works out what a team's sandboxes of a shared template are made of. Throws if it cannot be shared. */
export function useShared(deps: SharedLookupDeps, team: string, shared: SharedTemplate): SharedUse {
  const rules = requireShareable(deps, shared);
  const namespace = team === ADMIN_TEAM_NAME ? deps.buildSettings!.namespace : team;
  const given = blueprintOf(resolveBlueprint(shared.source, deps.templates));
  const preferred = rules ? undefined : given.template.spec?.runtimeClassName;
  const runtimeClassName = inheritedRuntimeClass(deps, namespace, preferred);
  const to = { templateId: shared.id, runtimeClassName };
  const blueprint = rules
    ? blueprintOfPublished(given, to, rules)
    : blueprintOfSharedPool(given, to);
  const files = filesOfShared(deps, shared);
  // Network rules select on a pool's name, which only the operator may choose.
  const name = shared.built ? warmPoolNameOf(team, shared) : shared.id;
  const pool = {
    metadata: { namespace, name, uid: `shared ${namespace} ${name}` },
    spec: { ...blueprint, replicas: 0, restoreFrom: files && importedIdOf(team, files) },
  } as Pool;
  return { shared, team, pool, files };
}

/** What `findShared` finds it by, with its tag. */
export const referenceOf = ({ id, built }: SharedTemplate): string =>
  built ? `${id}:${built.tag}` : id;

/** The name of the SandboxSet that keeps a team's warm members of a shared template. */
export const warmPoolNameOf = (team: string, shared: SharedTemplate): string =>
  `${truncateName(shared.source.metadata.name, 40)}.shared-${revisionHash([team, referenceOf(shared)])}`;
