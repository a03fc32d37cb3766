// Built templates: their names, and their tags, each of which is a SandboxSet.
import { z } from 'zod';
import type { Checkpoint } from '../../../crds/checkpoint.ts';
import { ANNOTATION, LABEL } from '../../../crds/labels.ts';
import { ADMIN_TEAM_NAME } from '../../../crds/names.ts';
import type { SandboxSet } from '../../../crds/sandbox-set.ts';
import { DomainError, listSome } from '../../platform/errors.ts';
import type { Index } from '../../platform/kube/cache.ts';
import { hasStatus } from '../../platform/kube/errors.ts';
import { nameProblem, type NameRules } from '../../platform/name-rules.ts';
import { selectedValues } from '../network/selected-keys.ts';
import {
  blueprintOf,
  resolveBlueprint,
  tryResolveBlueprint,
  type Blueprint,
} from '../sandbox/blueprint.ts';
import type { SandboxDeps } from '../sandbox/deps.ts';
import { builderOf, revisionHash } from '../sandbox/pool.ts';

/** The tag that a template's or a snapshot's name means when it is given none. */
export const DEFAULT_TAG = 'default';

const MAX_CHARS = 63;
const WORD = /^[a-z0-9]([a-z0-9-]*[a-z0-9])?$/;

/** What a built template may be called. */
const TEMPLATE_NAME: NameRules = { maxLength: 63, signs: '-_' };
/** What its tags may be called. */
export const TEMPLATE_TAG: NameRules = { maxLength: 63, signs: '-_.' };

/** A built template's name, with the tag if one was given. */
export interface TemplateName {
  /** The name, or the template's ID. */
  readonly name: string;
  readonly tag?: string;
}

/** Splits `name` or `name:tag`, which may start with the caller's own `team/`. Case is ignored. */
export function splitTemplateName(text: string, team: string): TemplateName {
  const whole = text.trim().toLowerCase();
  const own = whole.startsWith(`${team}/`) ? whole.slice(team.length + 1) : whole;
  const [name = '', ...rest] = own.split(':');
  return { name, tag: rest.length > 0 ? rest.join(':') : undefined };
}

/** The rule that a template's name or its tag breaks, if any. */
export function templateNameProblem({ name, tag }: TemplateName): string | undefined {
  const ofName = nameProblem(name, TEMPLATE_NAME);
  if (ofName) return `A template's name ${ofName}`;
  const ofTag = tag === undefined ? undefined : nameProblem(tag, TEMPLATE_TAG);
  return ofTag && `A tag ${ofTag}`;
}

/** As `splitTemplateName`, but undefined for what no template can be called. */
export function parseTemplateName(text: string, team: string): TemplateName | undefined {
  const parsed = splitTemplateName(text, team);
  return templateNameProblem(parsed) ? undefined : parsed;
}

/**
 * Joins the words with dots. Where no SandboxSet can have that name, it is simplified and given a
 * hash.
 */
function objectName(...words: string[]): string {
  const plain = words.join('.');
  if (plain.length <= MAX_CHARS && plain.split('.').every((word) => WORD.test(word))) return plain;
  const hash = revisionHash(words);
  return `${plain.replace(/[_.]+/g, '-').slice(0, MAX_CHARS - hash.length - 1)}-${hash}`;
}

/**
 * The ID of the template with that name. An ID maps to itself, so either can be given wherever a
 * name is.
 */
export const templateIdOf = (name: string): string => objectName(name);

/**
 * The name of a tag's SandboxSet. No template's name has a dot, so none is taken for another's tag.
 */
export const poolNameOf = (templateId: string, tag: string): string =>
  tag === DEFAULT_TAG ? templateId : objectName(templateId, tag);

/** That a tag was given a build. */
const Assignment = z.object({
  buildId: z.string(),
  taggedAtMs: z.int(),
  /** When the build was requested, and when it had its result. */
  buildTimes: z.object({ createdAtMs: z.int(), finishedAtMs: z.int() }).optional(),
  /**
   * For a template that was saved with its processes: the ID of the Checkpoint with its files from
   * before they ran. Builds start from that one, and so find no pid files or locks.
   */
  filesBeforeStart: z.string().optional(),
});

/** A build that a tag has moved away from, with what its SandboxSet then had. */
const EarlierBuild = Assignment.extend({
  untaggedAtMs: z.int(),
  blueprint: z.custom<Blueprint>((value) => !!(value as Blueprint | undefined)?.template),
  restoreFrom: z.string().optional(),
});
type EarlierBuild = z.output<typeof EarlierBuild>;

/** Which build a SandboxSet holds, as JSON in one annotation. */
const TagAnnotation = Assignment.extend({
  version: z.literal(1),
  name: z.string(),
  /** Newest first. They are written with the tag's move, so a build's ID leads to it at every moment. */
  earlier: z.array(EarlierBuild).default([]),
});
type TagAnnotation = z.output<typeof TagAnnotation>;

const MAX_EARLIER_BUILDS = 10;
/** A quarter of what Kubernetes allows for all annotations. */
const MAX_EARLIER_BYTES = 64 * 1024;

/** One tag of a built template. */
export interface TemplateTag extends TagAnnotation {
  readonly pool: SandboxSet;
  readonly team: string;
  readonly templateId: string;
  readonly tag: string;
  /** Set if the tag has moved on since. `pool` is then as it was, and must not be written. */
  readonly untaggedAtMs?: number;
}

function parseTemplateTag(pool: SandboxSet): TemplateTag | undefined {
  const { namespace, labels = {}, annotations = {}, deletionTimestamp } = pool.metadata;
  const { [LABEL.builtTemplate]: templateId, [LABEL.builtTag]: tag } = labels;
  const team = builderOf(pool);
  if (deletionTimestamp || !team || !templateId || !tag) return undefined;
  // Whoever may write to one namespace could put any team's name in the label.
  if (team !== namespace && team !== ADMIN_TEAM_NAME) return undefined;
  try {
    const annotation = TagAnnotation.parse(JSON.parse(annotations[ANNOTATION.build] ?? ''));
    return { ...annotation, pool, team, templateId, tag };
  } catch {
    return undefined;
  }
}

// Cached objects never change, and each create of a built template asks.
const parsedTags = new WeakMap<SandboxSet, TemplateTag | undefined>();

function asTemplateTag(pool: SandboxSet): TemplateTag | undefined {
  if (!parsedTags.has(pool)) parsedTags.set(pool, parseTemplateTag(pool));
  return parsedTags.get(pool);
}

const newestFirst = (pools: Iterable<SandboxSet>): TemplateTag[] =>
  [...pools]
    .flatMap((pool) => asTemplateTag(pool) ?? [])
    .sort((a, b) => b.taggedAtMs - a.taggedAtMs);

const BY_BUILDER: Index<SandboxSet> = (pool) => {
  const team = builderOf(pool);
  const id = pool.metadata.labels?.[LABEL.builtTemplate];
  return team ? [team, `${team} ${id}`] : [];
};

/** Whether a template with these tags is published. A write that stopped halfway leaves it private. */
export const isPublic = (tags: readonly TemplateTag[]): boolean =>
  tags.length > 0 && tags.every(({ pool }) => pool.metadata.labels?.[LABEL.published] === 'true');

/** A team's tags, or those of one of its templates, from the cache and newest first. */
export const cachedTags = (
  { pools }: Pick<SandboxDeps, 'pools'>,
  team: string,
  templateId?: string,
): TemplateTag[] =>
  newestFirst(pools.find(BY_BUILDER, templateId ? `${team} ${templateId}` : team));

/**
 * A template's tags, newest first. It reads live, since the last write may be another process's.
 */
export async function readTags(deps: SandboxDeps, team: string, templateId: string) {
  const labelSelector = `${LABEL.builtBy}=${team},${LABEL.builtTemplate}=${templateId}`;
  return newestFirst(await deps.pools.search({ labelSelector }));
}

/** Finds the tags that `name` or `name:tag` means. A bare name means all of them. */
export async function findTags(
  deps: SandboxDeps,
  team: string,
  text: string,
): Promise<TemplateTag[]> {
  const wanted = parseTemplateName(text, team);
  if (!wanted) return [];
  const all = await readTags(deps, team, templateIdOf(wanted.name));
  return all.filter(({ tag }) => (wanted.tag ?? tag) === tag);
}

const BY_CHECKPOINT_ID: Index<Checkpoint> = ({ metadata, status }) =>
  status?.checkpointId && !metadata.deletionTimestamp
    ? [`${metadata.namespace}/${status.checkpointId}`]
    : [];

/** The cached Checkpoint with that ID, unless it is being deleted. */
export function checkpointById(
  { checkpoints }: Pick<SandboxDeps, 'checkpoints'>,
  namespace: string,
  id: string,
): Checkpoint | undefined {
  const [found] = checkpoints.find(BY_CHECKPOINT_ID, `${namespace}/${id}`);
  return found;
}

/** A tag as it is, and then as it was with each earlier build whose files are still there. */
export function historyOf(
  deps: Pick<SandboxDeps, 'checkpoints'>,
  current: TemplateTag,
): TemplateTag[] {
  const { pool, team, templateId, tag, name, version } = current;
  const isKept = (id?: string) => !id || checkpointById(deps, pool.metadata.namespace, id);
  const earlier = current.earlier
    .filter(({ restoreFrom, filesBeforeStart }) => isKept(restoreFrom) && isKept(filesBeforeStart))
    .map(({ blueprint, restoreFrom, ...assignment }) => ({
      ...assignment,
      version,
      name,
      team,
      templateId,
      tag,
      earlier: [],
      pool: { ...pool, spec: { ...blueprint, restoreFrom, replicas: 0 } },
    }));
  return [current, ...earlier];
}

/**
 * Picks what a tag or a build's ID means among one template's tags. Of several tags with that build,
 * the one with the largest pool serves it.
 */
export function pickTag(
  deps: Pick<SandboxDeps, 'checkpoints'>,
  all: readonly TemplateTag[],
  wanted = DEFAULT_TAG,
): TemplateTag | undefined {
  const hasBuild = ({ buildId }: Pick<TemplateTag, 'buildId'>) => buildId === wanted;
  const [tagged] = all.filter(hasBuild).sort((a, b) => b.pool.spec.replicas - a.pool.spec.replicas);
  if (tagged) return tagged;
  const former = all.filter(({ earlier }) => earlier.some(hasBuild));
  return former.length > 0
    ? former.flatMap((each) => historyOf(deps, each)).find(hasBuild)
    : all.find(({ tag }) => tag === wanted);
}

/** As `pickTag`, but throws if there is none. Harbor looks for "does not exist". */
export function requireTag(
  deps: Pick<SandboxDeps, 'checkpoints'>,
  all: readonly TemplateTag[],
  { name, tag = DEFAULT_TAG }: TemplateName,
): TemplateTag {
  const found = pickTag(deps, all, tag);
  if (found) return found;
  const tags = listSome(all.map((each) => each.tag));
  throw new DomainError(
    'notFound',
    `The tag '${tag}' does not exist for template '${name}', nor is it the ID of a finished build that is still kept. Its tags are: ${tags}`,
  );
}

/**
 * Finds the one tag that `name`, `name:tag` or `name:<build ID>` means. Undefined if no built template
 * has the name.
 */
export async function findTag(deps: SandboxDeps, team: string, text: string) {
  const wanted = parseTemplateName(text, team);
  if (!wanted) return undefined;
  const all = await readTags(deps, team, templateIdOf(wanted.name));
  return all.length > 0 ? requireTag(deps, all, wanted) : undefined;
}

/**
 * The name of an operator's pool, from that name with `:default` or with its build's ID. The pool's UID
 * stands for the one build that it has. Any other text is left as it is.
 */
export function withoutPoolTag({ pools }: SandboxDeps, text: string, namespace?: string): string {
  const [, name, tag] = /^([^:]+):(.+)$/.exec(text) ?? [];
  if (!name) return text;
  const isItsBuild = ({ metadata }: SandboxSet) =>
    metadata.uid === tag &&
    metadata.name === name &&
    (namespace ?? metadata.namespace) === metadata.namespace;
  return tag === DEFAULT_TAG || [...pools.all()].some(isItsBuild) ? name : text;
}

/**
 * Whether network rules select sandboxes by that name of their pool. A build must neither gain nor
 * shed such rules.
 */
export const isSelectedByName = (
  { policies }: SandboxDeps,
  namespace: string,
  name: string,
): boolean =>
  [LABEL.pool, LABEL.template].some((key) =>
    selectedValues(policies, namespace, key).includes(name),
  );

/** How many tags one template can have. */
export const MAX_TAGS = 100;

/** Where a template's SandboxSets are. */
interface TemplateLocation {
  readonly team: string;
  readonly namespace: string;
  readonly templateId: string;
}

/** What a build has made. */
export interface BuildOutput extends Pick<
  TagAnnotation,
  'name' | 'buildId' | 'buildTimes' | 'filesBeforeStart'
> {
  readonly blueprint: Blueprint;
  readonly restoreFrom?: string;
}

/** The SandboxSet of a tag, if there is one yet. Throws if that name is not the team's to take. */
async function readOwnPool(
  deps: SandboxDeps,
  { team, namespace, templateId }: TemplateLocation,
  tag: string,
) {
  const name = poolNameOf(templateId, tag);
  const pool = await deps.pools.read(`${namespace}/${name}`);
  if (pool) {
    const built = asTemplateTag(pool);
    if (built?.team === team && built.templateId === templateId && built.tag === tag) return pool;
    throw new DomainError('forbidden', `'${name}' is the name of a SandboxSet that is not yours`);
  }
  if (isSelectedByName(deps, namespace, name)) {
    throw new DomainError('forbidden', `Network rules select on the name '${name}': take another`);
  }
}

/** Throws for whatever would stop `publishTemplate` halfway. */
export async function checkTags(
  deps: SandboxDeps,
  location: TemplateLocation,
  tags: readonly string[],
) {
  const builtTags = await readTags(deps, location.team, location.templateId);
  const elsewhere = builtTags.find(({ pool }) => pool.metadata.namespace !== location.namespace);
  if (elsewhere) {
    const where = `is in the namespace ${elsewhere.pool.metadata.namespace}, and its base in ${location.namespace}`;
    throw new DomainError('conflict', `Template '${elsewhere.name}' ${where}. Delete it first`);
  }
  if (new Set([...tags, ...builtTags.map(({ tag }) => tag)]).size > MAX_TAGS) {
    throw new DomainError('invalid', `A template has at most ${MAX_TAGS} tags. Remove some`);
  }
  const buildIds = builtTags.flatMap((each) => [each, ...each.earlier]).map((each) => each.buildId);
  const misleading = tags.find((tag) => buildIds.includes(tag));
  if (misleading) {
    throw new DomainError('invalid', `'${misleading}' is the ID of a build, so it cannot be a tag`);
  }
  await Promise.all(tags.map((tag) => readOwnPool(deps, location, tag)));
}

/** The earlier builds that a tag has once it is given that build. */
function earlierAfterMove(deps: SandboxDeps, before: SandboxSet, nextId: string): EarlierBuild[] {
  const { buildId, taggedAtMs, buildTimes, filesBeforeStart, earlier } = asTemplateTag(before)!;
  const resolved = tryResolveBlueprint(before, deps.templates);
  if (buildId === nextId || !resolved) return earlier;
  const left = {
    buildId,
    taggedAtMs,
    untaggedAtMs: Date.now(),
    buildTimes,
    filesBeforeStart,
    blueprint: blueprintOf(resolved),
    restoreFrom: before.spec.restoreFrom,
  };
  const kept = [left, ...earlier].slice(0, MAX_EARLIER_BUILDS);
  while (Buffer.byteLength(JSON.stringify(kept)) > MAX_EARLIER_BYTES) kept.pop();
  return kept;
}

function poolFor(
  deps: SandboxDeps,
  location: TemplateLocation,
  tag: string,
  output: BuildOutput,
  before?: SandboxSet,
) {
  const { team, namespace, templateId } = location;
  const { name, buildId, buildTimes, filesBeforeStart, blueprint, restoreFrom } = output;
  const annotation: TagAnnotation = {
    version: 1,
    name,
    buildId,
    taggedAtMs: Date.now(),
    buildTimes,
    filesBeforeStart,
    earlier: before ? earlierAfterMove(deps, before, buildId) : [],
  };
  const given = Object.entries(blueprint).filter(([, value]) => value !== undefined);
  return {
    ...before,
    metadata: {
      ...before?.metadata,
      namespace,
      name: poolNameOf(templateId, tag),
      labels: {
        ...before?.metadata.labels,
        [LABEL.builtBy]: team,
        [LABEL.builtTemplate]: templateId,
        [LABEL.builtTag]: tag,
      },
      annotations: {
        ...before?.metadata.annotations,
        [ANNOTATION.build]: JSON.stringify(annotation),
      },
    },
    // What an operator or a key has set beside the pod stays, such as the replicas.
    spec: {
      replicas: 0,
      ...before?.spec,
      ...Object.fromEntries(given),
      templateRef: undefined,
      restoreFrom,
    },
  } as SandboxSet;
}

/** Points each tag at a build's output, by making or replacing its SandboxSet. */
export async function publishTemplate(
  deps: SandboxDeps,
  location: TemplateLocation,
  tags: readonly string[],
  output: BuildOutput,
): Promise<void> {
  await checkTags(deps, location, tags);
  const isPublished = isPublic(await readTags(deps, location.team, location.templateId));
  for (const tag of tags) {
    for (let isDone = false; !isDone;) {
      const before = await readOwnPool(deps, location, tag);
      const pool = poolFor(deps, location, tag, output, before);
      if (isPublished && !before) pool.metadata.labels![LABEL.published] = 'true';
      try {
        await (before ? deps.pools.replace(pool) : deps.pools.create(pool));
        isDone = true;
      } catch (error) {
        if (!hasStatus(error, 409, ...(before ? [404] : []))) throw error;
      }
    }
  }
}

/** Points further tags at the build that `target` has. */
export function assignTags(
  deps: SandboxDeps,
  target: TemplateTag,
  tags: readonly string[],
): Promise<void> {
  const { pool, team, templateId, name, buildId, buildTimes, filesBeforeStart } = target;
  const location = { team, namespace: pool.metadata.namespace, templateId };
  const blueprint = blueprintOf(resolveBlueprint(pool, deps.templates));
  return publishTemplate(deps, location, tags, {
    name,
    buildId,
    buildTimes,
    filesBeforeStart,
    blueprint,
    restoreFrom: pool.spec.restoreFrom,
  });
}

/** Deletes tags. Sandboxes that were made from them hold their files by themselves. */
export async function removeTags({ pools }: SandboxDeps, builtTags: readonly TemplateTag[]) {
  await Promise.all(builtTags.map(({ pool }) => pools.delete(pool, { evenIfChanged: true })));
}
