/** Limits on a measure's p50, or on the ratio of two p50s. With neither limit, the ratio is only shown. */
export interface Target {
  /** The measure of the same run that this one is divided by. @default the limits are in its own unit */
  readonly beside?: string;
  readonly atMost?: number;
  readonly atLeast?: number;
}

export type Measure = {
  readonly name: string;
  /** @default ms */
  readonly unit?: string;
  /** Attempts that gave no figure. One is enough to miss a target. */
  readonly failures?: number;
  readonly target?: Target;
} & ({ readonly samples: readonly number[] } | { readonly value: number });

const samplesOf = (measure: Measure): readonly number[] =>
  'samples' in measure ? measure.samples : [measure.value];

/** The nearest-rank percentile. With no samples it is NaN, which meets no target. */
function percentile(measure: Measure, rank: number): number {
  const sorted = samplesOf(measure).toSorted((a, b) => a - b);
  return sorted[Math.ceil((rank / 100) * sorted.length) - 1] ?? NaN;
}

const rounded = (value: number): number => Number(value.toPrecision(3));

function judge(measure: Measure, target: Target, all: readonly Measure[]) {
  const { beside, atMost, atLeast } = target;
  const floor = all.find(({ name }) => name === beside);
  if (beside && !floor) throw new Error(`"${measure.name}" has no "${beside}" to stand beside`);
  const figure = percentile(measure, 50) / (floor ? percentile(floor, 50) : 1);
  const isWithin = figure <= (atMost ?? Infinity) && figure >= (atLeast ?? -Infinity);
  const hasLimit = atMost !== undefined || atLeast !== undefined;
  return {
    ...target,
    ratio: floor && rounded(figure),
    met: hasLimit ? isWithin && !measure.failures && !floor?.failures : undefined,
  };
}

export const summarize = (measures: readonly Measure[]) =>
  measures.map((measure) => ({
    name: measure.name,
    unit: measure.unit ?? 'ms',
    samples: samplesOf(measure).length,
    p50: rounded(percentile(measure, 50)),
    p99: 'samples' in measure ? rounded(percentile(measure, 99)) : undefined,
    failures: measure.failures,
    target: measure.target && judge(measure, measure.target, measures),
  }));

export type Figure = ReturnType<typeof summarize>[number];

function verdictOf({ beside, ratio, atMost, atLeast, met }: NonNullable<Figure['target']>): string {
  const limits = [
    atLeast !== undefined && `at least ${rounded(atLeast)}`,
    atMost !== undefined && `at most ${rounded(atMost)}`,
  ].filter(Boolean);
  const goal = met !== undefined && `(${limits.join(', ')}: ${met ? 'met' : 'MISSED'})`;
  return [beside && `${ratio} × ${beside}`, goal].filter(Boolean).join(' ');
}

export function asTable(figures: readonly Figure[]): string {
  const rows = [
    ['', 'p50', 'p99', 'failed', ''],
    ...figures.map(({ name, unit, p50, p99, failures, target }) => [
      name,
      `${p50} ${unit}`.trim(),
      p99 === undefined ? '' : `${p99} ${unit}`.trim(),
      String(failures ?? ''),
      target ? verdictOf(target) : '',
    ]),
  ];
  const width = (column: number): number => Math.max(...rows.map((row) => row[column]!.length));
  const aligned = (cell: string, column: number): string =>
    column === 0 || column === 4 ? cell.padEnd(width(column)) : cell.padStart(width(column));
  return rows.map((row) => row.map(aligned).join('   ').trimEnd()).join('\n');
}
