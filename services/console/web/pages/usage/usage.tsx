import { ChartColumn, Download, X } from 'lucide-preact';
import { USAGE_KEEP_DAYS, type UsageReport } from '../../../../protocol/api/usage.ts';
import { apiUrl, withQuery } from '../../api/client.ts';
import { useGet } from '../../api/hooks.ts';
import { useMe, useScope } from '../../api/me.ts';
import { useAddressQuery } from '../../ui/address.ts';
import { Button, LinkButton } from '../../ui/button.tsx';
import { Select, TextField } from '../../ui/fields.tsx';
import { Stat, Stats } from '../../ui/figures.tsx';
import { Card, Page } from '../../ui/page.tsx';
import { Empty, Loaded } from '../../ui/states.tsx';
import { Segmented } from '../../ui/tabs.tsx';
import { Breakdown } from './breakdown.tsx';
import { DailyChart } from './daily-chart.tsx';
import { figuresIn, GROUPS, type Group } from './figures.ts';
import { daysAgo, periodOf, PERIODS, type Period } from './period.ts';

const LIVE = { refreshMs: 30_000, keepPrevious: true };

/** The group that a report is by. While a new one loads, that is not yet the chosen one. */
const groupOf = ({ by }: UsageReport) => by.at(-1) as Group;

export function Usage() {
  const [address, change] = useAddressQuery();
  const route = `${useScope()}/usage`;
  const { isAdmin } = useMe();
  const team = isAdmin ? address.team : undefined;
  const hasTeams = isAdmin && !team;
  const groups = GROUPS.filter(({ value }) => hasTeams || value !== 'team');
  const group = (groups.find(({ value }) => value === address.by) ?? groups[0]!).value;
  const periodName = PERIODS.find(({ value }) => value === address.period)?.value ?? '30';
  const period = periodOf(periodName, address);

  const query = { ...period, team };
  // Keys of different teams often share a name.
  const by = hasTeams && group === 'key' ? 'team,key' : group;
  const totals = useGet<UsageReport>(route, { ...query, by }, LIVE);
  const daily = useGet<UsageReport>(route, { ...query, by: `day,${group}` }, LIVE);
  const figures = figuresIn(totals.data?.currency);
  const figure = figures.find(({ name }) => name === address.figure) ?? figures[0];
  const csv = apiUrl(route, { ...query, by: `day,team,${group}`, format: 'csv' });

  return (
    <Page
      title="Usage"
      description="What sandboxes were allotted while they ran, and what was stored. Days are in UTC."
      actions={
        <LinkButton href={csv} download="" icon={Download}>
          Download CSV
        </LinkButton>
      }
    >
      <div class="row">
        <Select
          label="Period"
          hideLabel
          options={PERIODS}
          value={periodName}
          onChange={(name) =>
            change({ period: name, ...(name === 'custom' ? period : { from: '', to: '' }) })
          }
        />
        {periodName === 'custom' && <Days period={period} onChange={change} />}
        <Segmented
          label="Group by"
          options={groups}
          value={group}
          onChange={(by) => change({ by })}
        />
        {team && (
          <Button icon={X} title="Show every team" onClick={() => change({ team: '', by: '' })}>
            <span class="truncate">Team {team}</span>
          </Button>
        )}
      </div>
      <Loaded query={totals}>
        {(report) =>
          report.items.length === 0 ? (
            <Card>
              <Empty icon={ChartColumn} title="No usage in these days">
                It shows here a few seconds after a sandbox has started.
              </Empty>
            </Card>
          ) : (
            <>
              <Stats>
                {figures.map(({ label, format, of }) => (
                  <Stat key={label} label={label} value={format(of(report.sum))} />
                ))}
              </Stats>
              <Card
                title="By day"
                actions={
                  <Select
                    label="Figure"
                    hideLabel
                    options={figures.map(({ name, label }) => ({ value: name, label }))}
                    value={figure.name}
                    onChange={(name) => change({ figure: name })}
                  />
                }
              >
                <Loaded query={daily}>
                  {(days) => <DailyChart report={days} group={groupOf(days)} figure={figure} />}
                </Loaded>
              </Card>
              <Card flush>
                <Breakdown
                  report={report}
                  group={groupOf(report)}
                  hrefOfTeam={(name) => withQuery('/usage', { ...address, team: name, by: '' })}
                />
              </Card>
            </>
          )
        }
      </Loaded>
    </Page>
  );
}

function Days({ period, onChange }: { period: Period; onChange: (days: Partial<Period>) => void }) {
  const field = (name: keyof Period, label: string, min: string, max: string) => (
    <TextField
      type="date"
      label={label}
      hideLabel
      required
      min={min}
      max={max}
      defaultValue={period[name]}
      // A date that is being typed passes through years such as 0002.
      onChange={({ currentTarget: { validity, value } }) =>
        validity.valid && onChange({ [name]: value })
      }
    />
  );
  return (
    <>
      {field('from', 'First day', daysAgo(USAGE_KEEP_DAYS - 1), period.to)}
      {field('to', 'Last day', period.from, daysAgo(0))}
    </>
  );
}
