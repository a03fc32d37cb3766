import { useMemo } from 'preact/hooks';
import type { UsageReport } from '../../../../protocol/api/usage.ts';
import { Chart } from '../../ui/chart.tsx';
import { nameOf, shortId, type Figure, type Group } from './figures.ts';
import { daysOf } from './period.ts';

/** The groups beyond these share one colour. */
const MAX_SERIES = 5;

/** One figure by day, from a report by day and `group`. */
export function DailyChart(props: { report: UsageReport; group: Group; figure: Figure }) {
  const { report, group, figure } = props;
  const data = useMemo(() => stackedByDay(report, group, figure), [report, group, figure.name]);
  // What is stored does not add up over days, as the legend of bars would have it.
  const isLevel = figure.name === 'stored';
  return (
    <Chart
      {...data}
      label={`${figure.label} by day`}
      format={figure.format}
      kind={isLevel ? 'lines' : 'bars'}
      unit={isLevel ? 'bytes' : undefined}
      key={figure.name}
      height={220}
      daily
    />
  );
}

function stackedByDay(report: UsageReport, group: Group, figure: Figure) {
  const times = daysOf(report);
  const groups = new Map<string, { label: string; values: number[]; sum: number }>();
  for (const row of report.items.filter((each) => figure.of(each) > 0)) {
    const id = row[group] ?? '';
    const series = groups.get(id) ?? {
      label: nameOf(row, group),
      values: times.map(() => 0),
      sum: 0,
    };
    series.values[times.indexOf(Date.parse(row.day!))] = figure.of(row);
    series.sum += figure.of(row);
    groups.set(id, series);
  }
  const counts = new Map<string, number>();
  for (const { label } of groups.values()) counts.set(label, (counts.get(label) ?? 0) + 1);
  // Keys may share a name.
  for (const [id, each] of groups)
    if (counts.get(each.label)! > 1) each.label += ` (${shortId(id)})`;
  const series = [...groups.values()].sort((a, b) => b.sum - a.sum);
  const others = series.length > MAX_SERIES + 1 ? series.splice(MAX_SERIES) : [];
  const values = times.map((_, day) => others.reduce((sum, each) => sum + each.values[day]!, 0));
  const rest = { label: `${others.length} others`, values, color: '--text-muted' };
  if (series.length === 0) return { times, series: [{ label: figure.label, values }] };
  return { times, series: others.length > 0 ? [...series, rest] : series };
}
