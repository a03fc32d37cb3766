import { Flame } from 'lucide-preact';
import { useState } from 'preact/hooks';
import type { Overview, PoolFill } from '../../../../protocol/api/overview.ts';
import type { PoolReport } from '../../../../protocol/api/templates.ts';
import { api, hasStatus, path } from '../../api/client.ts';
import { useGet } from '../../api/hooks.ts';
import { useMe, useScope } from '../../api/me.ts';
import { Button } from '../../ui/button.tsx';
import { FormDialog } from '../../ui/dialog.tsx';
import { TextField } from '../../ui/fields.tsx';
import { Meter } from '../../ui/figures.tsx';
import { formatNumber } from '../../ui/format.ts';
import { Card } from '../../ui/page.tsx';
import { Empty, Loaded, Notice } from '../../ui/states.tsx';
import { Table } from '../../ui/table.tsx';

const REFRESH_MS = 2000;
const PURPOSE = 'A pool keeps sandboxes started, so that a create takes milliseconds.';

function Fill({
  ready,
  size,
  ...rest
}: {
  label: string;
  showLabel?: boolean;
  ready: number;
  size: number;
}) {
  const text = `${formatNumber(ready)} of ${formatNumber(size)} ready`;
  return <Meter {...rest} fullIsGood value={ready} max={size} text={text} />;
}

/** The pools that are meant to have members, those with a problem first. */
export function PoolsCard({ pools }: { pools: readonly PoolFill[] }) {
  const { isAdmin } = useMe();
  const rows = pools
    .filter(({ wanted }) => wanted > 0)
    .sort((a, b) => Number(!a.problem) - Number(!b.problem) || b.wanted - a.wanted);
  return (
    <Card title="Warm pools" flush>
      <Table
        label="Warm pools"
        rows={rows}
        rowKey={({ namespace, name }) => `${namespace}/${name}`}
        firstRows={5}
        empty={
          <Empty icon={Flame} title="No warm pools">
            {PURPOSE}
          </Empty>
        }
        columns={[
          {
            header: 'Pool',
            cell: ({ name, namespace, problem }) => (
              <div class="cell-fill">
                <span class="truncate" title={name}>
                  {name}
                </span>
                {isAdmin && <span class="muted small truncate">{namespace}</span>}
                {problem && <span class="cell-text small toned tone-danger">{problem}</span>}
              </div>
            ),
          },
          {
            header: 'Fill',
            width: '45%',
            cell: ({ name, ready, wanted }) => <Fill label={name} ready={ready} size={wanted} />,
          },
        ]}
      />
    </Card>
  );
}

/** One template's pool, and the way to resize it. */
export function TemplatePool({ template }: { template: string }) {
  const route = path`/templates/${template}/pool`;
  const [isResizing, setIsResizing] = useState(false);
  const [isOperators, setIsOperators] = useState(false);
  const pool = useGet<PoolReport>(route, {}, { refreshMs: REFRESH_MS, enabled: !isOperators });
  if (hasStatus(pool.error, 403)) setIsOperators(true);
  if (isOperators) return <OperatorsPool template={template} />;

  return (
    <Card
      title="Warm pool"
      description={PURPOSE}
      actions={pool.data && <Button onClick={() => setIsResizing(true)}>Resize</Button>}
    >
      <Loaded query={pool}>
        {({ size, ready, message }) => (
          <div class="stack">
            {size > 0 ? (
              <Fill label="Warm pool" ready={ready} size={size} />
            ) : (
              <p>There is none, so each create starts a new sandbox.</p>
            )}
            {message && <Notice tone="warning">{message}</Notice>}
          </div>
        )}
      </Loaded>
      {isResizing && (
        <FormDialog
          title="Resize the warm pool"
          submitLabel="Resize"
          onClose={() => setIsResizing(false)}
          onSubmit={(form) => api.put(route, { size: Number(form.get('size')) })}
        >
          <TextField
            label="Sandboxes to keep ready"
            hint="They count against your quota. 0 removes the pool."
            name="size"
            type="number"
            min={0}
            defaultValue={String(pool.data?.size)}
            required
          />
        </FormDialog>
      )}
    </Card>
  );
}

/** The API refuses to read or size a pool that the operator keeps, but the overview has its fill. */
function OperatorsPool({ template }: { template: string }) {
  const overview = useGet<Overview>(`${useScope()}/overview`, {}, { refreshMs: REFRESH_MS });
  return (
    <Card
      title="Warm pool"
      description="The operator sets its size, in the config or in its SandboxSet."
    >
      <Loaded query={overview}>
        {({ pools }) => (
          <div class="stack">
            {pools
              .filter(({ name }) => name === template)
              .map(({ namespace, ready, wanted, problem }) => (
                <div key={namespace} class="stack">
                  <Fill
                    showLabel
                    label={`In the namespace ${namespace}`}
                    ready={ready}
                    size={wanted}
                  />
                  {problem && <Notice tone="warning">{problem}</Notice>}
                </div>
              ))}
          </div>
        )}
      </Loaded>
    </Card>
  );
}
