import uPlot from 'uplot';
import 'uplot/dist/uPlot.min.css';
import { formatClock } from './format.ts';
import { resolveColor } from './theme.ts';

export interface ChartData {
  /** Milliseconds since the epoch, ascending. */
  times: number[];
  /** A value for each time; `null` leaves a gap. `color` names a CSS variable. */
  series: { label: string; values: (number | null)[]; color?: string }[];
  format: (value: number) => string;
  /** Bars are stacked. @default 'lines' */
  kind?: 'lines' | 'bars';
  /** The axis reaches at least this, such as a limit. */
  max?: number;
  /** Puts the axis's ticks at whole numbers, or at powers of two. */
  unit?: 'count' | 'bytes';
  /** The times are the starts of days in UTC. */
  daily?: boolean;
  /** In pixels. @default 180 */
  height?: number;
}

export type Plot = ReturnType<typeof createPlot>;

const DAY_MS = 86_400_000;
const STEPS = {
  count: Array.from({ length: 45 }, (_, i) => [1, 2, 5][i % 3]! * 10 ** Math.floor(i / 3)),
  bytes: Array.from({ length: 54 }, (_, i) => 2 ** i),
};

const formatDay = (time: number) =>
  new Date(time).toLocaleDateString(undefined, { month: 'short', day: 'numeric', timeZone: 'UTC' });

/** uPlot does not stack. So each bar is as high as the sum up to it, and the highest is drawn first. */
function columnsOf({ times, series, kind }: ChartData): uPlot.AlignedData {
  if (kind !== 'bars') return [times, ...series.map(({ values }) => values)];
  let sums = times.map(() => 0);
  const stacked = series.map(({ values }) => (sums = sums.map((sum, i) => sum + (values[i] ?? 0))));
  return [times, ...stacked.map((values) => values.map((sum) => sum || null)).reverse()];
}

function lineOf(color: string): uPlot.Series {
  return {
    stroke: color,
    width: 1.5,
    fill: color.replace(')', ', 0.08)'),
    points: {
      show: false,
      size: 5,
      fill: color,
      // A value between two gaps has no line, and needs a point to be seen.
      filter: ({ data }, index) =>
        Array.from(data[index]!.keys()).filter(
          (i) => data[index]![i - 1] == null && data[index]![i + 1] == null,
        ),
    },
  };
}

function barsOf(color: string): uPlot.Series {
  const paths = uPlot.paths.bars!({ size: [0.7, 36] });
  return { fill: color, width: 0, paths, points: { show: false } };
}

/** Draws a chart in an element, and keeps it as wide as that. */
export function createPlot(
  element: HTMLElement,
  initial: ChartData & { height: number },
  colorVariables: string[],
  onHover: (index: number | undefined) => void,
) {
  let data: ChartData = initial;
  const { height, unit, daily } = initial;
  const isBars = initial.kind === 'bars';
  const colors = colorVariables.map(resolveColor);
  const axis = {
    stroke: resolveColor('--text-muted'),
    font: `11px ${getComputedStyle(element).fontFamily}`,
    ticks: { show: false },
  };

  const plot = new uPlot(
    {
      width: element.clientWidth,
      height,
      ms: 1,
      padding: [8, 16, 0, 0],
      legend: { show: false },
      cursor: { y: false, drag: { x: false, y: false }, points: { show: !isBars && undefined } },
      series: [{}, ...(isBars ? colors.map(barsOf).reverse() : colors.map(lineOf))],
      scales: {
        x: {
          time: !daily,
          range: () => {
            const first = data.times[0] ?? Date.now();
            const last = data.times.at(-1) ?? first;
            const step = (data.times[1] ?? first + (daily ? DAY_MS : 60_000)) - first;
            const margin = isBars || first === last ? step / 2 : 0;
            return [first - margin, last + margin];
          },
        },
        y: { range: (_plot, _min, max) => [0, Math.max((max ?? 0) * 1.1, data.max ?? 0) || 1] },
      },
      axes: [
        {
          ...axis,
          grid: { show: false },
          size: 26,
          space: 80,
          incrs: daily ? [1, 2, 7, 14, 28, 91, 364].map((days) => days * DAY_MS) : undefined,
          values: (_plot, ticks, _axis, _space, stepMs) =>
            ticks.map((time) => {
              if (daily) return formatDay(time);
              return stepMs < 60_000 ? formatClock(time) : formatClock(time).slice(0, 5);
            }),
        },
        {
          ...axis,
          grid: { stroke: resolveColor('--border'), width: 1 },
          space: 28,
          incrs: unit && STEPS[unit],
          size: (_plot, labels) => 14 + 6.5 * Math.max(2, ...(labels ?? []).map((l) => l.length)),
          values: (_plot, ticks) => ticks.map((value) => data.format(value)),
        },
      ],
      hooks: { setCursor: [({ cursor }) => onHover(cursor.idx ?? undefined)] },
    },
    columnsOf(data),
    element,
  );
  const resizes = new ResizeObserver(() => plot.setSize({ width: element.clientWidth, height }));
  resizes.observe(element);

  return {
    formatTime: daily ? formatDay : formatClock,
    update(next: ChartData) {
      data = next;
      plot.setData(columnsOf(next));
    },
    destroy() {
      resizes.disconnect();
      plot.destroy();
    },
  };
}
