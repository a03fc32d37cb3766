import { Network as NetworkIcon } from 'lucide-preact';
import {
  DESTINATION_HINT,
  destinationOf,
  type ExplainQuery,
  type NetworkExplanation,
} from '../../../../protocol/api/network.ts';
import type { SandboxDetail } from '../../../../protocol/api/sandboxes.ts';
import { refresh, useGet } from '../../api/hooks.ts';
import { useAddressQuery } from '../../ui/address.ts';
import { Badge } from '../../ui/badge.tsx';
import { Button } from '../../ui/button.tsx';
import { Select, TextField } from '../../ui/fields.tsx';
import { Facts } from '../../ui/figures.tsx';
import { Card } from '../../ui/page.tsx';
import { Empty, Loading, Notice } from '../../ui/states.tsx';
import type { TabProps } from './subject.ts';

const METHODS = ['GET', 'POST', 'PUT', 'PATCH', 'DELETE'].map((value) => ({ value, label: value }));

/** Reads a URL, or a host with or without a port. For those, the API goes by the port. */
function parseDestination(text: string): ExplainQuery | undefined {
  if (text.includes('://')) return destinationOf(text);
  const destination = destinationOf(`tcp://${text}`) ?? destinationOf(`https://${text}`);
  return destination && { ...destination, scheme: undefined };
}

function Verdict({ route, query }: { route: string; query: ExplainQuery }) {
  const { data, error } = useGet<NetworkExplanation>(`${route}/network/explain`, { ...query });
  if (error) return <Notice tone="danger">{error.message}</Notice>;
  if (!data) return <Loading rows={1} />;
  const { passes, by, notes, address } = data;
  const resolved = address && address !== query.host ? [`${query.host} is at ${address}`] : [];
  return (
    <div class="verdict">
      <Badge tone={passes ? 'success' : 'danger'} dot>
        {passes ? 'Passes' : 'Stopped'}
      </Badge>
      <div>
        <p>
          <span class="muted">Decided by: </span>
          {by}
        </p>
        {[...notes, ...resolved].map((note) => (
          <p key={note} class="muted small">
            {note}
          </p>
        ))}
      </div>
    </div>
  );
}

function Explain({ route }: { route: string }) {
  const [{ to = '', method = 'GET' }, change] = useAddressQuery();
  const destination = parseDestination(to);
  return (
    <Card
      title="Why was this stopped?"
      description="Finds the rule that decides, the operator's included. Nothing is sent."
    >
      <div class="stack">
        <form
          class="row explain-form"
          onSubmit={(event) => {
            event.preventDefault();
            const form = new FormData(event.currentTarget);
            change({ to: String(form.get('to')).trim(), method: String(form.get('method')) });
            void refresh();
          }}
        >
          <Select label="Method" hideLabel name="method" options={METHODS} defaultValue={method} />
          <TextField
            label="Destination"
            hideLabel
            name="to"
            defaultValue={to}
            placeholder="https://pypi.org/simple or 10.0.0.5:5432"
            required
          />
          <Button type="submit">Check</Button>
        </form>
        <div aria-live="polite" hidden={!to}>
          {destination ? (
            <Verdict route={route} query={{ ...destination, method }} />
          ) : (
            <Notice tone="danger">{DESTINATION_HINT}</Notice>
          )}
        </div>
      </div>
    </Card>
  );
}

const Entries = ({ entries }: { entries: readonly string[] }) =>
  entries.length === 0 ? (
    '–'
  ) : (
    <ul class="chips">
      {entries.map((entry) => (
        <li key={entry} class="truncate mono" title={entry}>
          {entry}
        </li>
      ))}
    </ul>
  );

function Rules({ network }: Pick<SandboxDetail, 'network'>) {
  return (
    <Card
      title="This sandbox's rules"
      description="They can narrow the operator's, and never widen them."
    >
      <div class="network-rules">
        <Facts
          items={[
            ['Allowed out', <Entries entries={network.allowOut} />],
            ['Denied out', <Entries entries={network.denyOut} />],
            [
              'The rest of the internet',
              network.allowInternetAccess && !network.denyOut.includes('0.0.0.0/0')
                ? 'Allowed'
                : 'Denied',
            ],
            ['Its own ports', network.allowPublicTraffic ? 'Public' : 'Need a token'],
          ]}
        />
      </div>
    </Card>
  );
}

export function Network({ sandbox: { live, route, state } }: TabProps) {
  if (!live || state === 'ended') {
    return (
      <Card>
        <Empty icon={NetworkIcon} title="This sandbox has ended">
          Its network rules went with it.
        </Empty>
      </Card>
    );
  }
  return (
    <>
      <Rules network={live.network} />
      <Explain route={route} />
    </>
  );
}
