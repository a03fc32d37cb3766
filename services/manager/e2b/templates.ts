import { z } from 'zod';
import type { SandboxSet } from '../../../crds/sandbox-set.ts';
import type { Sandbox } from '../../../crds/sandbox.ts';
import { BUILD_STATUSES, isUnfinished, type BuildStatus } from '../../domain/builds/build.ts';
import type { BuildRecord } from '../../domain/builds/records.ts';
import {
  DEFAULT_TAG,
  findTags,
  parseTemplateName,
  removeTags,
  templateIdOf,
} from '../../domain/builds/templates.ts';
import { claimedAtMs } from '../../domain/sandbox/claim-record.ts';
import { templateOf } from '../../domain/sandbox/pool.ts';
import { conditionOf } from '../../platform/kube/conditions.ts';
import { createdAtMs } from '../../platform/kube/resources.ts';
import type { SortKey } from '../../platform/kube/sorted.ts';
import { cancelBuilds, type BuildRequestDeps } from '../builds/builds.ts';
import { liveSandboxesOf } from '../owned-sandboxes.ts';
import type { SharedLookupDeps } from '../shared-templates/lookup.ts';
import { setPublished } from '../shared-templates/publish.ts';
import {
  defaultTemplates,
  findTemplate,
  listTemplates,
  notOwnTemplate,
  requireOwnTags,
  requireTemplate,
  type CatalogEntry,
  type TagAssignment,
} from '../template-catalog.ts';
import { refuseUnread } from './fields.ts';
import { commaList, pageBy, Paging, setNextToken } from './paging.ts';
import { newRouter, type ApiContext, type RequestState } from './router.ts';
import { presentMachine } from './sandbox-info.ts';

const Change = z.looseObject({ public: z.boolean().nullish() });

const BuildQuery = Paging.extend({
  statuses: commaList.pipe(z.array(z.enum(BUILD_STATUSES))).optional(),
  tags: commaList.optional(),
});

export interface TemplateRouteDeps extends SharedLookupDeps {
  /** Undefined when builds are switched off. */
  readonly builds?: BuildRequestDeps;
}

/** Templates and their builds. A template is an operator's pool, or one that a team has built. */
export function templateRoutes(deps: TemplateRouteDeps) {
  const present = ({ owners }: RequestState, entries: readonly CatalogEntry[]) => {
    const running = liveSandboxesOf(deps, owners);
    return entries.map((entry) => presentTemplate(entry, running));
  };

  /** The records of a team's builds of one template. They show the builds that no tag has had. */
  async function recordsOf({ key }: RequestState, text: string): Promise<BuildRecord[]> {
    const wanted = parseTemplateName(text, key.team.name);
    if (!wanted || wanted.tag || !deps.builds) return [];
    const all = await deps.builds.records.list(key.team.name, BUILD_STATUSES);
    return all.filter(({ templateId }) => templateId === templateIdOf(wanted.name));
  }

  return newRouter()
    .get(['/templates', '/v2/templates'], (ctx) => {
      const entries = pageIfAsked(ctx, listTemplates(deps, ctx.state.key), ({ pools: [pool] }) => [
        createdAtMs(pool!),
        pool!.metadata.uid,
      ]);
      ctx.body = present(ctx.state, entries);
    })
    .get('/default-templates', (ctx) => {
      const entries = defaultTemplates(deps, ctx.state.key);
      ctx.body = present(
        ctx.state,
        entries.sort((a, b) => a.id.localeCompare(b.id)),
      );
    })
    .get(['/templates/:id', '/v2/templates/:id', '/templates/aliases/:id'], async (ctx) => {
      const entry = await requireTemplate(deps, ctx.state.key, ctx.params.id);
      const [template] = present(ctx.state, [entry]);
      ctx.body = { ...template, builds: pageIfAsked(ctx, template!.builds, sortKeyOfBuild) };
    })
    .get('/templates/:id/builds', async (ctx) => {
      const { statuses, tags, ...paging } = BuildQuery.parse(ctx.query);
      const records = await recordsOf(ctx.state, ctx.params.id);
      const find = records.length > 0 ? findTemplate : requireTemplate;
      const entry = await find(deps, ctx.state.key, ctx.params.id);
      const kept = entry ? presentBuilds(entry) : [];
      const others = records.filter(({ id }) => !kept.some(({ buildID }) => buildID === id));
      const builds = [...kept, ...others.map(presentRecord)]
        .filter((build) => !statuses?.length || statuses.includes(build.status))
        .filter((build) => !tags?.length || tags.some((tag) => build.tags.includes(tag)));
      const { items, next } = pageBy(builds, sortKeyOfBuild, 'desc', paging);
      setNextToken(ctx, next);
      ctx.body = items;
    })
    .patch(['/templates/:id', '/v2/templates/:id'], async (ctx) => {
      const { key } = ctx.state;
      const [{ name }] = await requireOwnTags(deps, key, ctx.params.id);
      const { public: isPublic, ...unread } = Change.parse(ctx.request.body);
      refuseUnread(unread);
      if (isPublic != null)
        await setPublished(deps, await findTags(deps, key.team.name, name), isPublic);
      ctx.body = { names: namesOf(await requireTemplate(deps, key, name)) };
    })
    .delete('/templates/:id', async (ctx) => {
      const id = ctx.params.id;
      const team = ctx.state.key.team.name;
      const whole = parseTemplateName(id, team);
      const cancelled =
        deps.builds &&
        whole &&
        !whole.tag &&
        (await cancelBuilds(deps.builds, team, templateIdOf(whole.name)));
      const builtTags = await findTags(deps, team, id);
      if (builtTags.length === 0 && !cancelled) throw await notOwnTemplate(deps, ctx.state.key, id);
      await removeTags(deps, builtTags);
      ctx.status = 204;
    });
}

/** The page that the query asks for, newest first, or else all. */
function pageIfAsked<T>(ctx: ApiContext, all: readonly T[], sortKeyOf: (item: T) => SortKey) {
  if (!('limit' in ctx.query || 'nextToken' in ctx.query)) return all;
  const { items, next } = pageBy(all, sortKeyOf, 'desc', Paging.parse(ctx.query));
  setNextToken(ctx, next);
  return items;
}

const sortKeyOfBuild = ({
  createdAt,
  buildID,
}: Record<'createdAt' | 'buildID', string>): SortKey => [Date.parse(createdAt), buildID];

const iso = (ms: number): string => new Date(ms).toISOString();

const cannotStart = (pool: SandboxSet): boolean =>
  conditionOf(pool, 'ScalingLimited')?.status === 'True';

const statusOf = ({ builder, pools }: CatalogEntry): BuildStatus =>
  !builder && pools.every(cannotStart) ? 'error' : 'ready';

/** What others call a published template, and else its name alone. */
const namesOf = ({ name, builder, isPublic }: CatalogEntry): string[] => [
  builder && isPublic ? `${builder}/${name}` : name,
];

function presentBuild(
  entry: CatalogEntry,
  { buildId, buildTimes, taggedAtMs, pool }: TagAssignment,
) {
  const finishedAt = iso(buildTimes?.finishedAtMs ?? taggedAtMs);
  const current = entry.tags.filter((each) => each.buildId === buildId && !each.untaggedAtMs);
  return {
    buildID: buildId,
    status: statusOf(entry),
    createdAt: iso(buildTimes?.createdAtMs ?? taggedAtMs),
    updatedAt: finishedAt,
    finishedAt,
    tags: current.map(({ tag }) => tag),
    ...presentMachine(pool),
  };
}

/** The builds that a create can have, newest first. */
const presentBuilds = (entry: CatalogEntry) => [
  ...new Map(entry.history.map((each) => [each.buildId, presentBuild(entry, each)])).values(),
];

/** A build that no create can have. A size that it left to its base is 0. */
function presentRecord(record: BuildRecord) {
  const { id, status, size, object, writtenAtMs } = record;
  const createdAt = iso(createdAtMs(object));
  const finishedAt = isUnfinished(record) ? undefined : iso(writtenAtMs);
  return {
    buildID: id,
    status,
    createdAt,
    updatedAt: finishedAt ?? createdAt,
    finishedAt,
    tags: [] as string[],
    cpuCount: size.cpuCount ?? 0,
    memoryMB: size.memoryMB ?? 0,
  };
}

/** Presents a template as its default tag, or else its newest. */
function presentTemplate(entry: CatalogEntry, running: readonly Sandbox[]) {
  const { id, name, isPublic, isDefault, tags } = entry;
  const tagged = tags.find(({ tag }) => tag === DEFAULT_TAG);
  const { buildId, taggedAtMs, pool } = tagged ?? tags[0]!;
  const claims = running.filter((sandbox) => templateOf(sandbox) === id).map(claimedAtMs);
  const builds = presentBuilds(entry);
  return {
    templateID: id,
    buildID: buildId,
    names: namesOf(entry),
    aliases: [name],
    public: isPublic,
    isDefault,
    createdAt: iso(createdAtMs(pool)),
    updatedAt: iso(taggedAtMs),
    createdBy: null,
    builtByTeam: entry.builder,
    ...presentMachine(pool),
    spawnCount: claims.length,
    lastSpawnedAt: claims.length > 0 ? iso(Math.max(...claims)) : null,
    buildCount: builds.length,
    buildStatus: statusOf(entry),
    defaultBuild: tagged && presentBuild(entry, tagged),
    builds,
  };
}
