// A quota as meters, and as the fields of a form.
import type { QuotaInfo, QuotaLimitInfo, QuotaUse } from '../../../../protocol/api/teams.ts';
import { FormDialog } from '../../ui/dialog.tsx';
import { TextField } from '../../ui/fields.tsx';
import { Meter } from '../../ui/figures.tsx';
import { formatBytes, formatCount, formatCpu, formatNumber } from '../../ui/format.ts';
import { toast } from '../../ui/toast.tsx';

type Bound = Omit<QuotaLimitInfo, 'limit'>;

/** Each dimension's words. A form takes `unit`s, of which one is `perUnit` in the API. */
const DIMENSIONS = {
  'sandbox.count': { name: 'Sandboxes', unit: '', perUnit: 1, format: formatNumber },
  'limits.cpu': { name: 'CPU', unit: 'cores', perUnit: 1000, format: formatCpu },
  'limits.memory': {
    name: 'Memory',
    unit: 'GiB',
    perUnit: 1024,
    format: (mebibytes: number) => formatBytes(mebibytes * 2 ** 20),
  },
};

const SCOPES = { running: 'running', all: 'with paused' };

/** Every limit that a quota can have, in the order in which they are shown. */
const BOUNDS = (Object.keys(DIMENSIONS) as Bound['dimension'][]).flatMap((dimension) =>
  (['running', 'all'] as const).map((scope) => ({ dimension, scope })),
);

const labelOf = ({ dimension, scope }: Bound) => `${DIMENSIONS[dimension].name}, ${SCOPES[scope]}`;

const limitIn = <Limit extends Bound>(limits: readonly Limit[], { dimension, scope }: Bound) =>
  limits.find((each) => each.dimension === dimension && each.scope === scope);

export function QuotaMeter({ of }: { of: QuotaUse['limits'][number] }) {
  const { format } = DIMENSIONS[of.dimension];
  const text = `${format(of.used)} of ${format(of.limit)}`;
  return <Meter showLabel label={labelOf(of)} value={of.used} max={of.limit} text={text} />;
}

/** A meter for each limit. */
export function QuotaMeters({ use }: { use: QuotaUse }) {
  return (
    <div class="quota-meters">
      {BOUNDS.flatMap((bound) => limitIn(use.limits, bound) ?? []).map((each) => (
        <QuotaMeter key={labelOf(each)} of={each} />
      ))}
    </div>
  );
}

/** Use against a quota in a table, or only the use where there is no quota. */
export function QuotaCell({ use }: { use: QuotaUse | undefined }) {
  if (!use) return <span class="muted">–</span>;
  if (use.limits.length > 0) return <QuotaMeters use={use} />;
  const count = use.used.all['sandbox.count'];
  return <span class="muted small">{formatCount(count, 'sandbox', 'sandboxes')}, no quota</span>;
}

/** An input for each limit, for `readQuota`. */
export function QuotaFields({ limits = [] }: { limits?: readonly QuotaLimitInfo[] }) {
  return (
    <div class="quota-fields">
      {BOUNDS.map((bound) => {
        const { unit, perUnit } = DIMENSIONS[bound.dimension];
        const limit = limitIn(limits, bound)?.limit;
        return (
          <TextField
            key={labelOf(bound)}
            label={unit ? `${labelOf(bound)} (${unit})` : labelOf(bound)}
            name={labelOf(bound)}
            type="number"
            min={0}
            step={unit ? 'any' : 1}
            placeholder="No limit"
            defaultValue={limit === undefined ? '' : `${limit / perUnit}`}
          />
        );
      })}
    </div>
  );
}

/** The quota in a form that has `QuotaFields`. Null if every field is empty. */
export function readQuota(form: FormData): QuotaInfo | null {
  const limits = BOUNDS.flatMap((bound) => {
    const given = form.get(labelOf(bound));
    if (!given) return [];
    return { ...bound, limit: Math.round(Number(given) * DIMENSIONS[bound.dimension].perUnit) };
  });
  return limits.length > 0 ? { limits } : null;
}

export function QuotaDialog(props: {
  title: string;
  limits: readonly QuotaLimitInfo[] | undefined;
  save: (quota: QuotaInfo | null) => Promise<unknown>;
  onClose: () => void;
}) {
  const { title, limits, save, onClose } = props;
  return (
    <FormDialog
      title={title}
      description="An empty field is no limit. A lower quota ends no sandbox: it refuses new ones until there is room."
      submitLabel="Save quota"
      onClose={onClose}
      onSubmit={(form) => save(readQuota(form)).then(() => toast('Quota saved'))}
    >
      <QuotaFields limits={limits} />
    </FormDialog>
  );
}
