import { KeyRound, LogOut, Monitor, Moon, Sun, User } from 'lucide-preact';
import { useEffect } from 'preact/hooks';
import { useMe } from '../api/me.ts';
import { chooseTeam, keepSessionFresh, signOut } from '../api/session.ts';
import { IconButton } from '../ui/button.tsx';
import { Select } from '../ui/fields.tsx';
import { Segmented } from '../ui/tabs.tsx';
import { chooseTheme, useTheme } from '../ui/theme.ts';
import { toast } from '../ui/toast.tsx';

const THEMES = [
  { value: 'system', label: 'System theme', icon: Monitor },
  { value: 'light', label: 'Light theme', icon: Sun },
  { value: 'dark', label: 'Dark theme', icon: Moon },
] as const;

const report = (error: Error) => toast(error.message, 'danger');

/** Who is signed in, and their choices. */
export function Account() {
  const { kind, name, team, teams, isAdmin } = useMe();
  useEffect(() => (kind === 'person' ? keepSessionFresh() : undefined), [kind]);
  return (
    <div class="account">
      {teams.length > 1 && (
        <Select
          label="Your team"
          hideLabel
          value={team.id}
          options={teams.map(({ id, name }) => ({ value: id, label: name }))}
          onChange={(id) => void chooseTeam(id).catch(report)}
        />
      )}
      <div class="account-name">
        <span class="avatar">{kind === 'key' ? <KeyRound /> : <User />}</span>
        <div>
          <strong class="truncate" title={name}>
            {name}
          </strong>
          <span class="truncate muted small">{isAdmin ? 'Admin of all teams' : team.name}</span>
        </div>
      </div>
      <div class="row">
        <Segmented label="Theme" options={THEMES} value={useTheme()} onChange={chooseTheme} />
        <span class="push-end">
          <IconButton icon={LogOut} label="Sign out" onClick={() => void signOut().catch(report)} />
        </span>
      </div>
    </div>
  );
}
