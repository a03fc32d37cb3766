// The templates that a key can see, in one shape: its team's pools and builds, and the shared ones.
import { ADMIN_TEAM_NAME } from '../../crds/names.ts';
import type { SandboxSet } from '../../crds/sandbox-set.ts';
import {
  cachedTags,
  DEFAULT_TAG,
  findTags,
  historyOf,
  parseTemplateName,
  readTags,
  requireTag,
  templateIdOf,
  withoutPoolTag,
  type TemplateTag,
} from '../domain/builds/templates.ts';
import { findPools, isTemplate, templateNames } from '../domain/sandbox/pool.ts';
import { DomainError } from '../platform/errors.ts';
import { createdAtMs, keyOf } from '../platform/kube/resources.ts';
import { namespaceOf, type ApiKey } from './keys/api-key.ts';
import {
  isPublished,
  parseSharedName,
  readPublishedTags,
  sharedPoolNamed,
  sharedPoolsOf,
  type SharedLookupDeps,
} from './shared-templates/lookup.ts';

/** That a tag was given a build. */
export type TagAssignment = Pick<
  TemplateTag,
  'tag' | 'buildId' | 'taggedAtMs' | 'untaggedAtMs' | 'buildTimes' | 'pool'
>;

/** A template as one key sees it. */
export interface CatalogEntry {
  /** What that key's sandboxes of it give as their template. */
  readonly id: string;
  readonly name: string;
  readonly isPublic: boolean;
  /** Whether the operator offers it to every team under its name alone. */
  readonly isDefault: boolean;
  /** The team that built it. An operator's pool has none. */
  readonly builder?: string;
  /** The pools that a create of it takes from. */
  readonly pools: readonly SandboxSet[];
  /** What its tags have, newest first. */
  readonly tags: readonly TagAssignment[];
  /** Those, and the earlier assignments whose builds are kept. Only its own team sees the latter. */
  readonly history: readonly TagAssignment[];
}

/** An operator's pools of one name. E2B's tools expect a build, so the first pool stands for one. */
function entryOfPools(deps: SharedLookupDeps, pools: readonly SandboxSet[]): CatalogEntry {
  const pool = pools[0]!;
  const { name, uid } = pool.metadata;
  const tags = [{ tag: DEFAULT_TAG, buildId: uid, taggedAtMs: createdAtMs(pool), pool }];
  const isPublic = pools.some((each) => deps.sharedPools.includes(keyOf(each)));
  return { id: name, name, isPublic, isDefault: isPublic, pools, tags, history: tags };
}

/** A built template. @param tags Those of `all` that were asked for */
function entryOfTags(
  deps: SharedLookupDeps,
  key: ApiKey,
  all: readonly TemplateTag[],
  tags = all,
): CatalogEntry {
  const { team, templateId, name, pool } = tags.find(({ tag }) => tag === DEFAULT_TAG) ?? tags[0]!;
  const isOwn = team === key.team.name;
  const isPublic = isPublished(deps, all);
  const history = isOwn ? tags.flatMap((each) => historyOf(deps, each)) : tags;
  return {
    id: isOwn ? templateId : `${team}/${name}`,
    name,
    isPublic,
    isDefault: isPublic && team === ADMIN_TEAM_NAME,
    builder: team,
    pools: [pool],
    tags,
    history: history.toSorted((a, b) => b.taggedAtMs - a.taggedAtMs),
  };
}

function builtBy(deps: SharedLookupDeps, key: ApiKey, team: string): CatalogEntry[] {
  const ids = new Set(cachedTags(deps, team).map(({ templateId }) => templateId));
  return [...ids].sort().map((id) => entryOfTags(deps, key, cachedTags(deps, team, id)));
}

/** The templates that every team finds by their name alone, from the cache. */
export const defaultTemplates = (deps: SharedLookupDeps, key: ApiKey): CatalogEntry[] => [
  ...sharedPoolsOf(deps).map((pool) => entryOfPools(deps, [pool])),
  ...builtBy(deps, key, ADMIN_TEAM_NAME).filter(({ isDefault }) => isDefault),
];

/** The key's own templates, and then the default ones whose names those leave free, from the cache. */
export function listTemplates(deps: SharedLookupDeps, key: ApiKey): CatalogEntry[] {
  const namespace = namespaceOf(key);
  const own = [
    ...templateNames(deps, namespace).map((name) =>
      entryOfPools(deps, findPools(deps, name, namespace)),
    ),
    ...builtBy(deps, key, key.team.name),
  ];
  const taken = new Set(own.map(({ name }) => name));
  return [...own, ...defaultTemplates(deps, key).filter(({ name }) => !taken.has(name))];
}

/** The template of that name, if the key sees one. With a tag or a build's ID after the name, it has only that. */
export async function findTemplate(
  deps: SharedLookupDeps,
  key: ApiKey,
  text: string,
): Promise<CatalogEntry | undefined> {
  const team = key.team.name;
  const namespace = namespaceOf(key);
  const wanted = parseTemplateName(text, team);
  const own = wanted ? await readTags(deps, team, templateIdOf(wanted.name)) : [];
  if (wanted && own.length > 0) {
    return entryOfTags(deps, key, own, wanted.tag ? [requireTag(deps, own, wanted)] : own);
  }
  const poolName = withoutPoolTag(deps, text, namespace);
  if (isTemplate(deps, poolName, namespace))
    return entryOfPools(deps, findPools(deps, poolName, namespace));

  const shared = parseSharedName(text, team);
  const pool = shared && sharedPoolNamed(deps, shared);
  if (!shared || pool) return pool && entryOfPools(deps, [pool.source]);
  const all = await readPublishedTags(deps, shared);
  if (all.length === 0) return undefined;
  return entryOfTags(deps, key, all, shared.tag ? [requireTag(deps, all, shared)] : all);
}

/** As `findTemplate`, but throws if there is none. */
export async function requireTemplate(deps: SharedLookupDeps, key: ApiKey, text: string) {
  const found = await findTemplate(deps, key, text);
  if (found) return found;
  throw new DomainError('notFound', `Template '${text}' not found`);
}

/** The refusal for a template that a key wants to change, and its team has not built. */
export async function notOwnTemplate(deps: SharedLookupDeps, key: ApiKey, text: string) {
  const { builder } = await requireTemplate(deps, key, text);
  if (builder === key.team.name) return new DomainError('notFound', `'${text}' is not a tag`);
  const whose = builder
    ? `was published by the team ${builder}, which alone changes it`
    : 'is a SandboxSet that only the operator changes, and shares by manager.sharedPools';
  return new DomainError('forbidden', `Template '${text}' ${whose}`);
}

/** The tags of a template that the key's team has built. Throws if there are none. */
export async function requireOwnTags(deps: SharedLookupDeps, key: ApiKey, text: string) {
  const [newest, ...older] = await findTags(deps, key.team.name, text);
  if (!newest) throw await notOwnTemplate(deps, key, text);
  return [newest, ...older] as const;
}
