import { useQuery } from '@tanstack/preact-query';
import type { BuildProgress, BuildState, RecentBuild } from '../../../../protocol/api/templates.ts';
import { api, hasStatus, path, withQuery } from '../../api/client.ts';
import { Badge, type Tone } from '../../ui/badge.tsx';
import { formatDuration } from '../../ui/format.ts';
import { LogView } from '../../ui/log-view.tsx';
import { Card } from '../../ui/page.tsx';
import { Empty, Loaded, Notice } from '../../ui/states.tsx';
import { Table } from '../../ui/table.tsx';
import { Time } from '../../ui/time.tsx';

const BUILD_LOOKS: Record<BuildState, { label: string; tone: Tone }> = {
  waiting: { label: 'Waiting', tone: 'neutral' },
  building: { label: 'Building', tone: 'accent' },
  ready: { label: 'Ready', tone: 'success' },
  error: { label: 'Failed', tone: 'danger' },
};

const LINE_TONES = { debug: undefined, info: undefined, warn: 'warning', error: 'danger' } as const;

const LOG_REFRESH_MS = 1000;

export const shortBuildId = (id: string) => id.slice(0, 8);

export function BuildBadge({ status }: { status: BuildState }) {
  const { label, tone } = BUILD_LOOKS[status];
  return (
    <Badge tone={tone} dot>
      {label}
    </Badge>
  );
}

/** Builds, each of which leads to its log. `shown` is the one whose log is on the page. */
export function BuildTable({ builds, shown }: { builds: readonly RecentBuild[]; shown?: string }) {
  return (
    <Table
      label="Builds"
      rows={builds}
      rowKey={({ id }) => id}
      firstRows={10}
      columns={[
        {
          header: 'Build',
          cell: ({ id, templateId }) => (
            <a
              class="mono"
              href={withQuery(path`/templates/${templateId}`, { build: id })}
              aria-current={id === shown}
            >
              {shortBuildId(id)}
            </a>
          ),
        },
        !shown && {
          header: 'Template',
          cell: ({ templateId }) => <span class="truncate">{templateId}</span>,
        },
        { header: 'State', cell: ({ status }) => <BuildBadge status={status} /> },
        {
          header: 'Tags',
          secondary: true,
          cell: ({ tags }) => <span class="truncate">{tags.join(', ') || '–'}</span>,
        },
        {
          header: 'Took',
          secondary: true,
          alignEnd: true,
          cell: ({ createdAt, finishedAt }) =>
            finishedAt
              ? formatDuration(Math.max(0, Date.parse(finishedAt) - Date.parse(createdAt)))
              : '–',
        },
        {
          header: 'Started',
          secondary: !shown,
          alignEnd: true,
          cell: ({ createdAt }) => (
            <span class="muted">
              <Time value={createdAt} />
            </span>
          ),
        },
      ]}
    />
  );
}

/** A build's state and log, followed until it ends. It is null once the log is no longer kept. */
function useBuildProgress(template: string, build: string) {
  const route = path`/templates/${template}/builds/${build}/status`;
  return useQuery<BuildProgress | null>({
    queryKey: [route],
    queryFn: async ({ client, queryKey, signal }) => {
      const known = client.getQueryData<BuildProgress>(queryKey)?.logEntries ?? [];
      try {
        const more = await api.get<BuildProgress>(route, { logsOffset: known.length }, signal);
        return { ...more, logEntries: [...known, ...more.logEntries] };
      } catch (error) {
        if (hasStatus(error, 404)) return null;
        throw error;
      }
    },
    refetchInterval: ({ state: { data } }) =>
      data?.status === 'waiting' || data?.status === 'building' ? LOG_REFRESH_MS : false,
  });
}

export function BuildLog({ template, build }: { template: string; build: string }) {
  const progress = useBuildProgress(template, build);
  return (
    <Card
      title={`Log of build ${shortBuildId(build)}`}
      flush
      actions={progress.data && <BuildBadge status={progress.data.status} />}
    >
      <Loaded query={progress}>
        {(data) => {
          if (!data)
            return (
              <Empty title="This build has no log">
                A log is kept for a day, and only for the team that built it.
              </Empty>
            );
          const lines = data.logEntries.map(({ timestamp, level, message }) => ({
            time: timestamp,
            text: message,
            tone: LINE_TONES[level],
          }));
          return (
            <>
              {data.reason && <Notice tone="danger">{data.reason.message}</Notice>}
              {lines.length ? (
                <LogView label="Build log" lines={lines} />
              ) : (
                <Empty title="Nothing is logged yet" />
              )}
            </>
          );
        }}
      </Loaded>
    </Card>
  );
}
