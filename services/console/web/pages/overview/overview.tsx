import { X } from 'lucide-preact';
import { useState } from 'preact/hooks';
import type { Overview as Report } from '../../../../protocol/api/overview.ts';
import { withQuery } from '../../api/client.ts';
import { useGet } from '../../api/hooks.ts';
import { useScope } from '../../api/me.ts';
import { useAddressQuery } from '../../ui/address.ts';
import { IconButton } from '../../ui/button.tsx';
import { Chart } from '../../ui/chart.tsx';
import { Stat, Stats } from '../../ui/figures.tsx';
import { TeamFilter } from '../../ui/filters.tsx';
import { formatDuration, formatNumber } from '../../ui/format.ts';
import { Card, Page } from '../../ui/page.tsx';
import { STATE_LOOKS } from '../../ui/sandbox-state.tsx';
import { Loaded, Notice } from '../../ui/states.tsx';
import { readStored, store } from '../../ui/storage.ts';
import { PoolsCard } from '../templates/pools.tsx';
import { FailuresCard, NodesCard, QuotasCard } from './cards.tsx';
import { FirstSandbox } from './get-started.tsx';

const REFRESH_MS = 3000;
const INTRO_HIDDEN = 'intro-hidden';

export function Overview() {
  const [{ team }] = useAddressQuery();
  const overview = useGet<Report>(
    `${useScope()}/overview`,
    { team },
    { refreshMs: REFRESH_MS, keepPrevious: true },
  );
  const [isIntroHidden, setIsIntroHidden] = useState(() => !!readStored(INTRO_HIDDEN));
  const hideIntro = () => {
    store(INTRO_HIDDEN, 'true');
    setIsIntroHidden(true);
  };
  return (
    <Page title="Overview" actions={<TeamFilter />}>
      {!isIntroHidden && (
        <FirstSandbox
          actions={
            <IconButton icon={X} label="Hide. It stays under Get started" onClick={hideIntro} />
          }
        />
      )}
      <Loaded query={overview}>
        {(report) => (
          <>
            <Totals report={report} team={team} />
            {report.creates.missing && <Notice tone="warning">{report.creates.missing}</Notice>}
            <Creates creates={report.creates} />
            <div class="columns">
              <PoolsCard pools={report.pools} />
              <QuotasCard team={team} />
            </div>
            <FailuresCard failures={report.failures} />
            {report.nodes && <NodesCard nodes={report.nodes} />}
          </>
        )}
      </Loaded>
    </Page>
  );
}

function Totals({ report: { sandboxes, creates }, team }: { report: Report; team?: string }) {
  return (
    <Stats>
      {(['running', 'paused', 'starting', 'ended'] as const).map((state) => (
        <Stat
          key={state}
          label={STATE_LOOKS[state].label}
          value={formatNumber(sandboxes[state])}
          href={withQuery('/sandboxes', { state, team })}
        />
      ))}
      <Stat label="Created, last hour" value={formatNumber(creates.succeeded)} />
      <Stat
        label="Median create"
        value={creates.p50Ms === undefined ? '–' : formatDuration(creates.p50Ms)}
      />
    </Stats>
  );
}

function Creates({ creates: { minutes } }: Pick<Report, 'creates'>) {
  const times = minutes.map(({ at }) => Date.parse(at));
  const valuesOf = (figure: 'succeeded' | 'failed' | 'p50Ms' | 'p95Ms') =>
    minutes.map((minute) => minute[figure] ?? null);
  return (
    <div class="columns">
      <Card title="Creates" actions={<span class="muted small">Each minute of the last hour</span>}>
        <Chart
          label="Creates in each minute of the last hour"
          kind="bars"
          empty="No creates to show"
          unit="count"
          height={150}
          times={times}
          format={formatNumber}
          series={[
            { label: 'Succeeded', values: valuesOf('succeeded') },
            { label: 'Failed', values: valuesOf('failed'), color: '--chart-4' },
          ]}
        />
      </Card>
      <Card
        title="Time to create"
        actions={<span class="muted small">By minute, with the latest below</span>}
      >
        <Chart
          label="The time that creates took in the last hour"
          unit="count"
          max={50}
          empty="No creates to show"
          height={150}
          times={times}
          format={formatDuration}
          series={[
            { label: 'Median', values: valuesOf('p50Ms') },
            { label: '95th percentile', values: valuesOf('p95Ms') },
          ]}
        />
      </Card>
    </div>
  );
}
