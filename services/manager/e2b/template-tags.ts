import { z } from 'zod';
import { assignTags, DEFAULT_TAG, findTag, removeTags } from '../../domain/builds/templates.ts';
import { DomainError } from '../../platform/errors.ts';
import { digestOf, hexOf } from '../../protocol/saved-state.ts';
import type { SharedLookupDeps } from '../shared-templates/lookup.ts';
import {
  notOwnTemplate,
  requireOwnTags,
  requireTemplate,
  type TagAssignment,
} from '../template-catalog.ts';
import { readTemplateName, TagName, TemplateTags } from './builds.ts';
import { newRouter, type ApiContext } from './router.ts';

const SomeTags = TemplateTags.refine((tags) => tags.length > 0, 'must have at least one tag');
const NewTags = z.object({ target: z.string(), tags: SomeTags });
const OldTags = z.object({ name: z.string(), tags: SomeTags });

const MAX_PAGE = 100;
const limit = z.coerce.number().int().min(1).max(MAX_PAGE);

/** Where a row stands in its list. A cursor is that of the last row before its page. */
interface Place {
  readonly atMs: number;
  readonly id: string;
}

const CURSOR = /^(?:(?<sort>[a-z_]+)\|)?(?<time>[^|]+)\|(?<id>[^|]+)$/;

const Cursor = z
  .string()
  .transform((text) => {
    const { sort, time = '', id = '' } = CURSOR.exec(text)?.groups ?? {};
    return text ? { sort, atMs: Date.parse(time), id } : undefined;
  })
  .refine((cursor) => !Number.isNaN(cursor?.atMs), 'is not the nextCursor of a page')
  .optional();

const byName = (a: Place, b: Place): number => Number(a.id > b.id) - Number(a.id < b.id);

const ORDERS = {
  latest_desc: (a: Place, b: Place) => b.atMs - a.atMs || byName(a, b),
  latest_asc: (a: Place, b: Place) => a.atMs - b.atMs || byName(a, b),
  name_asc: byName,
  name_desc: (a: Place, b: Place) => byName(b, a),
};
type Order = keyof typeof ORDERS;

const AssignmentQuery = z.object({ cursor: Cursor, limit: limit.default(MAX_PAGE) });

const GroupQuery = z
  .object({
    assignmentLimit: limit.default(MAX_PAGE),
    search: z
      .string()
      .trim()
      .toLowerCase()
      .regex(/^[a-z0-9._-]*$/, 'can have only letters, digits, ".", "_" and "-"')
      .default(''),
    sort: z.enum(Object.keys(ORDERS) as Order[]).default('latest_desc'),
    tagsCursor: Cursor,
    tagsLimit: limit.default(MAX_PAGE),
  })
  .refine(({ sort, tagsCursor }) => !tagsCursor || tagsCursor.sort === sort, {
    path: ['tagsCursor'],
    error: 'is from a list with another sort',
  });

const iso = (ms: number): string => new Date(ms).toISOString();

/** The rows after a cursor, and the cursor of the next page if there is one. */
function pageOf<Row extends Place>(
  rows: readonly Row[],
  order: Order,
  size: number,
  after?: Place,
) {
  const compare = ORDERS[order];
  const rest = rows.filter((row) => !after || compare(row, after) > 0).sort(compare);
  const last = rest.length > size ? rest[size - 1] : undefined;
  return { page: rest.slice(0, size), next: last && `${iso(last.atMs)}|${last.id}` };
}

/** An assignment has no ID of its own, so it gets a UUID that follows from it. */
const assignmentIdOf = ({ tag, buildId, taggedAtMs }: TagAssignment): string =>
  hexOf(digestOf(`${tag} ${buildId} ${taggedAtMs}`)).replace(
    /^(.{8})(.{4}).(.{3}).(.{3})(.{12}).*/,
    '$1-$2-8$3-8$4-$5',
  );

function presentAssignment(assignment: TagAssignment) {
  const { buildId, taggedAtMs, buildTimes } = assignment;
  return {
    assignmentId: assignmentIdOf(assignment),
    assignedAt: iso(taggedAtMs),
    buildId,
    buildCreatedAt: iso(buildTimes?.createdAtMs ?? taggedAtMs),
    buildFinishedAt: iso(buildTimes?.finishedAtMs ?? taggedAtMs),
  };
}

/** Assigning and removing tags. These go before `/templates/:id`, which would take `tags` for an ID. */
export const tagChangeRoutes = (deps: SharedLookupDeps) =>
  newRouter()
    .post('/templates/tags', async (ctx) => {
      const { key } = ctx.state;
      const { target, tags } = NewTags.parse(ctx.request.body);
      const builtTag = await findTag(deps, key.team.name, target);
      if (!builtTag) throw await notOwnTemplate(deps, key, target);
      await assignTags(deps, builtTag, tags);
      ctx.body = { tags, buildID: builtTag.buildId };
      ctx.status = 201;
    })
    .delete('/templates/tags', async (ctx) => {
      const { key } = ctx.state;
      const { name, tags } = OldTags.parse(ctx.request.body);
      if (readTemplateName(name, key.team.name).tag || tags.includes(DEFAULT_TAG)) {
        const message = `Give the name with no tag, and tags other than '${DEFAULT_TAG}'`;
        throw new DomainError('invalid', message);
      }
      const builtTags = await requireOwnTags(deps, key, name);
      await removeTags(
        deps,
        builtTags.filter(({ tag }) => tags.includes(tag)),
      );
      ctx.status = 204;
    });

/** A template's tags, and the builds that each has had. */
export function tagRoutes(deps: SharedLookupDeps) {
  const templateOf = ({ state, params }: ApiContext<'/:id'>) =>
    requireTemplate(deps, state.key, params.id);

  return newRouter()
    .get('/templates/:id/tags', async (ctx) => {
      ctx.body = (await templateOf(ctx)).tags.map(({ tag, buildId, taggedAtMs }) => ({
        tag,
        buildID: buildId,
        createdAt: iso(taggedAtMs),
      }));
    })
    .get('/templates/:id/tags/count', async (ctx) => {
      ctx.body = { total: (await templateOf(ctx)).tags.length };
    })
    .get('/templates/:id/tags/exists', async (ctx) => {
      const wanted = z.object({ tag: TagName }).parse(ctx.query).tag;
      const exists = (await templateOf(ctx)).tags.some(({ tag }) => tag === wanted);
      ctx.body = { exists, normalizedTag: wanted };
    })
    .get('/templates/:id/tags/groups', async (ctx) => {
      const { assignmentLimit, search, sort, tagsCursor, tagsLimit } = GroupQuery.parse(ctx.query);
      const { tags, history } = await templateOf(ctx);
      const rows = tags
        .filter(({ tag }) => tag.includes(search))
        .map(({ tag, taggedAtMs }) => ({ id: tag, atMs: taggedAtMs }));
      const { page, next } = pageOf(rows, sort, tagsLimit, tagsCursor);
      const groups = page.map(({ id }) => {
        const all = history.filter(({ tag }) => tag === id);
        const assignments = all.slice(0, assignmentLimit).map(presentAssignment);
        return { tag: id, assignments, hasMore: all.length > assignmentLimit };
      });
      ctx.body = { tags: groups, nextCursor: next ? `${sort}|${next}` : null };
    })
    .get('/templates/:id/tags/:tag/assignments', async (ctx) => {
      const { cursor, limit } = AssignmentQuery.parse(ctx.query);
      const wanted = TagName.parse(ctx.params.tag);
      const rows = (await templateOf(ctx)).history
        .filter(({ tag }) => tag === wanted)
        .map((each) => ({ ...each, id: assignmentIdOf(each), atMs: each.taggedAtMs }));
      const { page, next } = pageOf(rows, 'latest_desc', limit, cursor);
      ctx.body = { data: page.map(presentAssignment), nextCursor: next ?? null };
    });
}
