import { useEffect, useRef, useState } from 'preact/hooks';
import type { ChartData, Plot } from './plot.ts';
import { useIsDark } from './theme.ts';

interface ChartProps extends ChartData {
  label: string;
  /** Shown over a chart that has nothing to draw. */
  empty?: string;
}

/** A chart over time. The library that draws it loads when the first one is shown. */
export function Chart({ label, empty, ...data }: ChartProps) {
  const { times, series, format, kind, height = 180 } = data;
  const canvas = useRef<HTMLDivElement>(null);
  const [plot, setPlot] = useState<Plot>();
  const [hovered, setHovered] = useState<number>();
  const [hasFailed, setHasFailed] = useState(false);
  const isDark = useIsDark();
  const shape = JSON.stringify(series.map(({ label, color }) => [label, color]));
  const colorOf = (index: number) => series[index]!.color ?? `--chart-${(index % 6) + 1}`;

  useEffect(() => {
    let created: Plot | undefined;
    let isGone = false;
    import('./plot.ts').then(
      ({ createPlot }) => {
        if (isGone) return;
        const colors = series.map((_, index) => colorOf(index));
        created = createPlot(canvas.current!, { ...data, height }, colors, setHovered);
        setPlot(created);
      },
      () => setHasFailed(true),
    );
    return () => {
      isGone = true;
      created?.destroy();
      setPlot(undefined);
    };
  }, [isDark, shape, kind, height]);
  useEffect(() => plot?.update(data), [plot, times, series]);

  const hoveredTime = hovered === undefined ? undefined : times[hovered];
  /** The value under the pointer. Otherwise a line's last value, or the sum of the bars. */
  const figureOf = (values: (number | null)[]) => {
    if (hovered !== undefined) return values[hovered];
    if (kind === 'bars') return values.reduce<number>((sum, value) => sum + (value ?? 0), 0);
    return values.findLast((value) => value !== null);
  };
  return (
    <figure class="chart">
      <div ref={canvas} role="img" aria-label={label} style={{ height: `${height}px` }}>
        {hasFailed && <p class="muted">The chart could not be loaded. Reload the page.</p>}
      </div>
      {empty && !series.some(({ values }) => values.some(Boolean)) && (
        <p class="chart-empty muted small">{empty}</p>
      )}
      <figcaption>
        {series.map(({ label, values }, index) => {
          const figure = figureOf(values);
          return (
            <span key={label}>
              <span class="dot" style={{ color: `var(${colorOf(index)})` }} />
              <span class="muted truncate">{label}</span>
              {figure == null ? '–' : format(figure)}
            </span>
          );
        })}
        {hoveredTime !== undefined && <span class="muted">{plot?.formatTime(hoveredTime)}</span>}
      </figcaption>
    </figure>
  );
}
