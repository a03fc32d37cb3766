import { KeyRound, Plus } from 'lucide-preact';
import { useRoute } from 'preact-iso';
import { useState } from 'preact/hooks';
import type { KeyInfo, KeyWithSecret, QuotaReport } from '../../../../protocol/api/teams.ts';
import { useGet } from '../../api/hooks.ts';
import { useMe, useScope } from '../../api/me.ts';
import { Button } from '../../ui/button.tsx';
import { Card, Page } from '../../ui/page.tsx';
import { Empty, Loaded } from '../../ui/states.tsx';
import { CreateKeyDialog, SecretDialog } from './key-dialogs.tsx';
import { KeyTable } from './key-table.tsx';
import './keys.css';
import { SharingCard, TeamQuotaCard, TeamTable } from './team-cards.tsx';

const USE_REFRESH_MS = 5000;
const KEYS_REFRESH_MS = 30_000;

/** A team's keys and quotas. An admin starts from the list of all teams. */
export function Keys() {
  const me = useMe();
  const team = useRoute().params.team ?? (me.isAdmin ? undefined : me.team.name);
  if (me.install.features.keys) return team ? <Team key={team} team={team} /> : <Teams />;
  return (
    <Page title="Keys and quotas">
      <Card>
        <Empty icon={KeyRound} title="This install has no keys">
          Every caller is the admin. For teams and quotas, set <code>keys.auth</code> in its config.
        </Empty>
      </Card>
    </Page>
  );
}

/** The button that makes a key, with its dialog. */
function CreateKey(props: { team?: string; onSecret: (key: KeyWithSecret) => void }) {
  const [isOpen, setIsOpen] = useState(false);
  return (
    <>
      <Button variant="primary" icon={Plus} onClick={() => setIsOpen(true)}>
        {props.team ? 'Create key' : 'Add team'}
      </Button>
      {isOpen && <CreateKeyDialog {...props} onClose={() => setIsOpen(false)} />}
    </>
  );
}

function Teams() {
  const report = useGet<QuotaReport>('/admin/quotas', {}, { refreshMs: USE_REFRESH_MS });
  const [shown, setShown] = useState<KeyWithSecret>();
  return (
    <Page
      title="Keys and quotas"
      description="What each team uses of its quota. Open one for its keys."
      actions={<CreateKey onSecret={setShown} />}
    >
      <Card flush>
        <Loaded query={report}>{({ items }) => <TeamTable teams={items} />}</Loaded>
      </Card>
      {shown && <SecretDialog of={shown} onClose={() => setShown(undefined)} />}
    </Page>
  );
}

function Team({ team }: { team: string }) {
  const me = useMe();
  const report = useGet<QuotaReport>(
    `${useScope()}/quotas`,
    { team },
    { refreshMs: USE_REFRESH_MS },
  );
  const keys = useGet<KeyInfo[]>('/api-keys', { teamName: team }, { refreshMs: KEYS_REFRESH_MS });
  const [shown, setShown] = useState<KeyWithSecret>();
  const use = report.data?.items[0];
  const hasQuota = !!use?.owners.find(({ id }) => id === me.id)?.limits.length;
  const mayManage = me.isAdmin || (!!use && !hasQuota);

  return (
    <Page
      title={me.isAdmin ? team : 'Keys and quotas'}
      parent={me.isAdmin ? { label: 'All teams', href: '/keys' } : undefined}
      description={`The API keys of the team ${team}, and what they use.`}
      actions={mayManage && <CreateKey team={team} onSecret={setShown} />}
    >
      <Loaded query={report}>
        {({ items }) =>
          items.map((each) => (
            <div key={each.team} class="columns">
              <TeamQuotaCard use={each} />
              <SharingCard use={each} maySwitch={mayManage} />
            </div>
          ))
        }
      </Loaded>
      <Card flush>
        <Loaded query={keys}>
          {(rows) => <KeyTable keys={rows} use={use} mayManage={mayManage} onSecret={setShown} />}
        </Loaded>
      </Card>
      {shown && <SecretDialog of={shown} onClose={() => setShown(undefined)} />}
    </Page>
  );
}
