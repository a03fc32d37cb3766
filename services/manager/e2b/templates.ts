import { z } from 'zod';
import type { SandboxSet } from '../../../crds/sandbox-set.ts';
import type { Sandbox } from '../../../crds/sandbox.ts';
import {
  assignTags,
  cachedTags,
  DEFAULT_TAG,
  findTag,
  findTags,
  parseTemplateName,
  removeTags,
  templateIdOf,
  withoutPoolTag,
  type TemplateTag,
} from '../../domain/builds/templates.ts';
import { claimedAtMs } from '../../domain/sandbox/claim-record.ts';
import type { SandboxDeps } from '../../domain/sandbox/deps.ts';
import { findPools, isTemplate, templateNames, templateOf } from '../../domain/sandbox/pool.ts';
import { DomainError } from '../../platform/errors.ts';
import { conditionOf } from '../../platform/kube/conditions.ts';
import { createdAtMs } from '../../platform/kube/resources.ts';
import { cancelBuilds, type BuildRequestDeps } from '../builds/builds.ts';
import { liveSandboxesOf } from '../owned-sandboxes.ts';
import { readTemplateName, TemplateTags } from './builds.ts';
import { refuseUnread } from './fields.ts';
import { newRouter, type RequestState } from './router.ts';
import { presentMachine } from './sandbox-info.ts';

const SomeTags = TemplateTags.refine((tags) => tags.length > 0, 'must have at least one tag');
const NewTags = z.object({ target: z.string(), tags: SomeTags });
const OldTags = z.object({ name: z.string(), tags: SomeTags });
const Change = z.looseObject({ public: z.boolean().nullish() });

export interface TemplateRouteDeps extends SandboxDeps {
  /** Undefined when builds are switched off. */
  readonly builds?: BuildRequestDeps;
}

/** Templates and their tags. A template is an operator's pool, or one that the team has built. */
export function templateRoutes(deps: TemplateRouteDeps) {
  const presentPool = ({ owners, namespace }: RequestState, id: string) =>
    presentTemplate(
      findPools(deps, withoutPoolTag(deps, id, namespace), namespace),
      liveSandboxesOf(deps, owners),
    );

  /** The refusal for a template that the caller wants to change, and has not built. */
  const notOwn = ({ namespace }: RequestState, id: string): DomainError =>
    isTemplate(deps, withoutPoolTag(deps, id, namespace), namespace)
      ? new DomainError(
          'forbidden',
          `Template '${id}' is a SandboxSet that only the operator changes`,
        )
      : new DomainError('notFound', `Template '${id}' was not found`);

  async function ownTags(call: RequestState, id: string): Promise<[TemplateTag, ...TemplateTag[]]> {
    const [newest, ...older] = await findTags(deps, call.key.team.name, id);
    if (!newest) throw notOwn(call, id);
    return [newest, ...older];
  }

  /** All of a built template's tags, or the one that a tag or a build's ID after its name means. */
  async function namedTags({ key }: RequestState, id: string): Promise<TemplateTag[]> {
    if (!id.includes(':')) return findTags(deps, key.team.name, id);
    return [(await findTag(deps, key.team.name, id)) ?? []].flat();
  }

  return newRouter()
    .get(['/templates', '/v2/templates'], (ctx) => {
      const { key, owners, namespace } = ctx.state;
      const ids = new Set(cachedTags(deps, key.team.name).map(({ templateId }) => templateId));
      const built = [...ids].sort().map((id) => cachedTags(deps, key.team.name, id));
      ctx.body = [
        ...templateNames(deps, namespace).map((name) => presentPool(ctx.state, name)),
        ...built.map((builtTags) => presentBuilt(builtTags, liveSandboxesOf(deps, owners))),
      ];
    })
    .post('/templates/tags', async (ctx) => {
      const { target, tags } = NewTags.parse(ctx.request.body);
      const builtTag = await findTag(deps, ctx.state.key.team.name, target);
      if (!builtTag) throw notOwn(ctx.state, target);
      await assignTags(deps, builtTag, tags);
      ctx.body = { tags, buildID: builtTag.buildId };
      ctx.status = 201;
    })
    .delete('/templates/tags', async (ctx) => {
      const { name, tags } = OldTags.parse(ctx.request.body);
      if (readTemplateName(name, ctx.state.key.team.name).tag || tags.includes(DEFAULT_TAG)) {
        const message = `Give the name with no tag, and tags other than '${DEFAULT_TAG}'`;
        throw new DomainError('invalid', message);
      }
      const builtTags = await ownTags(ctx.state, name);
      await removeTags(
        deps,
        builtTags.filter(({ tag }) => tags.includes(tag)),
      );
      ctx.status = 204;
    })
    .get(['/templates/:id', '/v2/templates/:id', '/templates/aliases/:id'], async (ctx) => {
      const builtTags = await namedTags(ctx.state, ctx.params.id);
      ctx.body = builtTags[0]
        ? presentBuilt(builtTags, liveSandboxesOf(deps, ctx.state.owners))
        : presentPool(ctx.state, ctx.params.id);
    })
    .get('/templates/:id/tags', async (ctx) => {
      const builtTags = await namedTags(ctx.state, ctx.params.id);
      if (builtTags[0]) return (ctx.body = builtTags.map(presentTag));
      const { buildID, createdAt } = presentPool(ctx.state, ctx.params.id);
      ctx.body = [{ tag: DEFAULT_TAG, buildID, createdAt }];
    })
    .patch(['/templates/:id', '/v2/templates/:id'], async (ctx) => {
      const [newest] = await ownTags(ctx.state, ctx.params.id);
      const { public: isPublic, ...unread } = Change.parse(ctx.request.body);
      refuseUnread(unread);
      if (isPublic) {
        const message =
          "Sandbar does not support public templates: a build's files stay in its team's namespace";
        throw new DomainError('unsupported', message);
      }
      ctx.body = { names: [newest.name] };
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
      if (builtTags.length === 0 && !cancelled) throw notOwn(ctx.state, id);
      await removeTags(deps, builtTags);
      ctx.status = 204;
    });
}

const cannotStart = (pool: SandboxSet): boolean =>
  conditionOf(pool, 'ScalingLimited')?.status === 'True';

/**
 * Presents an operator's pools of one name. E2B's tools expect a build, so the first pool stands
 * for one.
 */
function presentTemplate(
  pools: readonly SandboxSet[],
  running: readonly Sandbox[],
  name = pools[0]!.metadata.name,
) {
  const pool = pools[0]!;
  const claims = running.filter((sandbox) => templateOf(sandbox) === name).map(claimedAtMs);
  const createdAt = new Date(createdAtMs(pool)).toISOString();
  const build = {
    buildID: pool.metadata.uid,
    createdAt,
    updatedAt: createdAt,
    ...presentMachine(pool),
  };
  const status = pools.every(cannotStart) ? 'error' : 'ready';
  return {
    ...build,
    templateID: name,
    names: [name],
    aliases: [name],
    public: false,
    createdBy: null,
    spawnCount: claims.length,
    lastSpawnedAt: claims.length > 0 ? new Date(Math.max(...claims)).toISOString() : null,
    buildCount: 1,
    buildStatus: status,
    builds: [{ ...build, status }],
  };
}

const presentTag = ({ tag, buildId, taggedAtMs }: TemplateTag) => ({
  tag,
  buildID: buildId,
  createdAt: new Date(taggedAtMs).toISOString(),
});

/**
 * Presents a built template as its default tag, or else its newest. Its builds are those that still
 * have a tag.
 */
function presentBuilt(builtTags: readonly TemplateTag[], running: readonly Sandbox[]) {
  const buildOf = (builtTag: TemplateTag) => {
    const { buildID, createdAt } = presentTag(builtTag);
    return {
      buildID,
      createdAt,
      updatedAt: createdAt,
      status: 'ready',
      ...presentMachine(builtTag.pool),
    };
  };
  const shown = builtTags.find(({ tag }) => tag === DEFAULT_TAG) ?? builtTags[0]!;
  const builds = [...new Map(builtTags.map((each) => [each.buildId, buildOf(each)])).values()];
  const { buildID, updatedAt } = buildOf(shown);
  return {
    ...presentTemplate([shown.pool], running, shown.templateId),
    names: [shown.name],
    aliases: [shown.name],
    buildID,
    updatedAt,
    builds,
    buildCount: builds.length,
  };
}
