// The figures and groups of a usage report, as people read them.
import type { UsageFigures, UsageKind, UsageRow } from '../../../../protocol/api/usage.ts';
import { formatBytes, formatNumber } from '../../ui/format.ts';

export interface Figure {
  readonly name: string;
  readonly label: string;
  readonly of: (row: UsageFigures) => number;
  readonly format: (value: number) => string;
}

function formatHours(hours: number): string {
  if (hours < 0.1) return hours.toLocaleString('en-US', { maximumSignificantDigits: 2 });
  return formatNumber(hours, hours < 10 ? 2 : hours < 1000 ? 1 : 0);
}

function formatCost(cost: number, currency: string): string {
  const maximumSignificantDigits = cost > 0 && cost < 0.01 ? 2 : undefined;
  return cost.toLocaleString('en-US', { style: 'currency', currency, maximumSignificantDigits });
}

const inHours = (name: string, label: string, field: keyof UsageFigures): Figure => ({
  name,
  label,
  of: (row) => (row[field] ?? 0) / 3600,
  format: formatHours,
});

export const FROZEN = inHours('frozen', 'Frozen GiB-hours', 'frozenGibSeconds');

/** A report's figures. The first is the one that matters most: the cost, where prices are set. */
export function figuresIn(currency: string | undefined): [Figure, ...Figure[]] {
  const used: [Figure, ...Figure[]] = [
    inHours('sandboxes', 'Sandbox-hours', 'sandboxSeconds'),
    inHours('cpu', 'CPU-hours', 'cpuSeconds'),
    inHours('memory', 'GiB-hours', 'gibSeconds'),
    { name: 'stored', label: 'Stored', of: (row) => row.storedBytes, format: formatBytes },
  ];
  if (!currency) return used;
  const format = (cost: number) => formatCost(cost, currency);
  return [{ name: 'cost', label: 'Cost', of: (row) => row.cost ?? 0, format }, ...used];
}

export const GROUPS = [
  { value: 'team', label: 'Team' },
  { value: 'key', label: 'Key' },
  { value: 'template', label: 'Template' },
  { value: 'kind', label: 'Kind' },
] as const;
export type Group = (typeof GROUPS)[number]['value'];

const KINDS: Record<UsageKind, string> = {
  sandbox: 'Sandboxes',
  build: 'Builds',
  pool: 'Warm pools',
  kubernetes: 'Through Kubernetes',
  'saved-state': 'Saved states',
  volume: 'Volumes',
  upload: 'Uploads',
};

/** Enough of a key's ID to tell it from others. */
export const shortId = (id: string) => id.replace(/^person-/, '').slice(0, 8);

/** What a row's group is called. A deleted key has only its ID. */
export function nameOf(row: UsageRow, group: Group): string {
  if (group === 'kind') return KINDS[row.kind!];
  if (group === 'key' && row.key) return row.keyName ?? `Deleted key ${shortId(row.key)}`;
  return row[group] || `No ${group}`;
}
