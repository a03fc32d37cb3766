import { ChartLine } from 'lucide-preact';
import type { MetricPage, MetricPoint } from '../../../../protocol/api/history.ts';
import { useGet } from '../../api/hooks.ts';
import { useAddressQuery } from '../../ui/address.ts';
import { Chart } from '../../ui/chart.tsx';
import { formatBytes, formatCpu } from '../../ui/format.ts';
import { Card } from '../../ui/page.tsx';
import { Empty, Loaded, Notice } from '../../ui/states.tsx';
import { Segmented } from '../../ui/tabs.tsx';
import type { TabProps } from './subject.ts';

const REFRESH_MS = 5000;
/** Readings that are further apart than this have a pause between them. */
const GAP_MS = 30_000;

const SPANS = [
  { value: '5', label: '5 min' },
  { value: '15', label: '15 min' },
  { value: '', label: 'All' },
];

const GRAPHS = [
  {
    title: 'CPU',
    used: 'cpuMillicores',
    limit: 'cpuLimitMillicores',
    format: formatCpu,
    color: '--chart-1',
  },
  {
    title: 'Memory',
    used: 'memoryBytes',
    limit: 'memoryLimitBytes',
    format: formatBytes,
    color: '--chart-3',
  },
  {
    title: 'Disk',
    used: 'diskBytes',
    limit: 'diskLimitBytes',
    format: formatBytes,
    color: '--chart-2',
  },
] as const;

/** The readings of the last minutes that there are any for, with an empty one in each gap. */
function readingsIn(
  points: readonly MetricPoint[],
  minutes: number,
): { atMs: number; point?: MetricPoint }[] {
  const all = points.map((point) => ({ atMs: Date.parse(point.at), point }));
  const fromMs = minutes ? all.at(-1)!.atMs - minutes * 60_000 : -Infinity;
  return all
    .filter(({ atMs }) => atMs >= fromMs)
    .flatMap((reading, index, shown) =>
      index > 0 && reading.atMs - shown[index - 1]!.atMs > GAP_MS
        ? [{ atMs: reading.atMs - 1 }, reading]
        : [reading],
    );
}

function Graphs({ points }: { points: readonly MetricPoint[] }) {
  const [{ minutes = '' }, change] = useAddressQuery();
  const readings = readingsIn(points, Number(minutes));
  return (
    <>
      <Segmented
        label="Time shown"
        options={SPANS}
        value={minutes}
        onChange={(value) => change({ minutes: value })}
      />
      <div class="sandbox-graphs">
        {GRAPHS.map(({ title, used, limit, format, color }) => {
          const max = points.at(-1)![limit];
          const values = readings.map(({ point }) => point?.[used] ?? null);
          // Far below its limit, a line would lie flat on the axis.
          const isNearLimit = values.some((value) => value !== null && value > max / 4);
          return (
            <Card
              key={title}
              title={title}
              actions={<span class="muted small">of {format(max)}</span>}
            >
              <Chart
                label={`${title} over time`}
                times={readings.map(({ atMs }) => atMs)}
                series={[{ label: 'In use', values, color }]}
                format={format}
                max={isNearLimit ? max : title === 'CPU' ? max / 4 : undefined}
                unit={title === 'CPU' ? undefined : 'bytes'}
              />
            </Card>
          );
        })}
      </div>
    </>
  );
}

export function Metrics({ sandbox }: TabProps) {
  const metrics = useGet<MetricPage>(`${sandbox.route}/metrics`, {}, { refreshMs: REFRESH_MS });
  return (
    <Loaded query={metrics}>
      {({ items, missing }) =>
        items.length > 0 ? (
          <>
            {missing && <Notice>{missing}</Notice>}
            <Graphs points={items} />
          </>
        ) : (
          <Card>
            <Empty icon={ChartLine} title="No metrics">
              {missing ?? 'A reading is taken every five seconds while a sandbox runs.'}
            </Empty>
          </Card>
        )
      }
    </Loaded>
  );
}
