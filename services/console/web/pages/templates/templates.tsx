import { Hammer, Layers } from 'lucide-preact';
import type { Overview } from '../../../../protocol/api/overview.ts';
import type { RecentBuilds, TemplateInfo } from '../../../../protocol/api/templates.ts';
import { path } from '../../api/client.ts';
import { useGet } from '../../api/hooks.ts';
import { useMe, useScope } from '../../api/me.ts';
import { Badge } from '../../ui/badge.tsx';
import { formatBytes, formatCpu, formatNumber } from '../../ui/format.ts';
import { Card, Page } from '../../ui/page.tsx';
import { Empty, Loaded } from '../../ui/states.tsx';
import { Table } from '../../ui/table.tsx';
import { Time } from '../../ui/time.tsx';
import { BuildBadge, BuildTable } from './builds.tsx';
import { PoolsCard } from './pools.tsx';

export const POLLED = { refreshMs: 5000 };

/** `2 CPU · 1 GiB` */
export const formatSize = ({ cpuCount, memoryMB }: TemplateInfo) =>
  [cpuCount && formatCpu(cpuCount * 1000), memoryMB && formatBytes(memoryMB * 2 ** 20)]
    .filter(Boolean)
    .join(' · ') || 'Default';

export function Templates() {
  const { install } = useMe();
  const templates = useGet<TemplateInfo[]>('/templates', {}, POLLED);
  const overview = useGet<Overview>(`${useScope()}/overview`, {}, POLLED);
  return (
    <Page title="Templates" description="What your team's sandboxes can start from.">
      <Card flush>
        <Loaded query={templates}>
          {(rows) => (
            <Table
              label="Templates"
              rows={rows}
              rowKey={({ templateID }) => templateID}
              empty={
                <Empty icon={Layers} title="No templates yet">
                  The operator can share a pool, or you can build a template with the SDK.
                </Empty>
              }
              columns={[
                {
                  header: 'Template',
                  cell: ({ templateID, public: isShared }) => (
                    <div class="row">
                      <a class="truncate" href={path`/templates/${templateID}`}>
                        {templateID}
                      </a>
                      {isShared && <Badge>Shared</Badge>}
                    </div>
                  ),
                },
                { header: 'State', cell: ({ buildStatus }) => <BuildBadge status={buildStatus} /> },
                { header: 'Size', secondary: true, cell: formatSize },
                {
                  header: 'Your sandboxes',
                  secondary: true,
                  alignEnd: true,
                  cell: ({ spawnCount }) => formatNumber(spawnCount),
                },
                {
                  header: 'Updated',
                  secondary: true,
                  alignEnd: true,
                  cell: ({ updatedAt }) => (
                    <span class="muted">
                      <Time value={updatedAt} />
                    </span>
                  ),
                },
              ]}
            />
          )}
        </Loaded>
      </Card>
      {install.features.builds && <RecentBuildsCard />}
      <Loaded query={overview}>{({ pools }) => <PoolsCard pools={pools} />}</Loaded>
    </Page>
  );
}

function RecentBuildsCard() {
  const builds = useGet<RecentBuilds>('/team/builds', {}, POLLED);
  return (
    <Card title="Recent builds" flush>
      <Loaded query={builds}>
        {({ items }) =>
          items.length ? (
            <BuildTable builds={items} />
          ) : (
            <Empty icon={Hammer} title="No builds in the last day">
              Start one with <code>Template.build</code> or <code>e2b template create</code>, and
              follow its log here.
            </Empty>
          )
        }
      </Loaded>
    </Card>
  );
}
