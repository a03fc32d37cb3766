import { BUILD_STATUSES, isUnfinished } from '../../domain/builds/build.ts';
import type { BuildRecord } from '../../domain/builds/records.ts';
import { createdAtMs } from '../../platform/kube/resources.ts';
import type { RecentBuild, RecentBuilds } from '../../protocol/api/templates.ts';
import type { BuildRequestDeps } from '../builds/builds.ts';
import { newScopedRouter } from './scope.ts';

const presentBuild = (record: BuildRecord): RecentBuild => ({
  id: record.id,
  templateId: record.templateId,
  status: record.status,
  tags: record.tags,
  createdAt: new Date(createdAtMs(record.object)).toISOString(),
  finishedAt: isUnfinished(record) ? undefined : new Date(record.writtenAtMs).toISOString(),
});

/** A team's recent builds. E2B's routes list no template until its first build has succeeded. */
export const buildViewRoutes = ({ builds }: { readonly builds?: BuildRequestDeps }) =>
  newScopedRouter('team').get('/builds', async (ctx) => {
    const records = (await builds?.records.list(ctx.state.key.team.name, BUILD_STATUSES)) ?? [];
    records.sort((a, b) => createdAtMs(b.object) - createdAtMs(a.object));
    ctx.body = { items: records.map(presentBuild) } satisfies RecentBuilds;
  });
