import { KeyRound, LogOut, Monitor, Moon, Sun, User } from 'lucide-preact';
import { request, SIGN_IN_PATH } from '../api/client.ts';
import { useMe } from '../api/me.ts';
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

/** Changes the session, and loads a page afresh, so that nothing of the old one stays in memory. */
function changeSession(change: Promise<void>, address: string) {
  change.then(
    () => location.assign(address),
    (error: Error) => toast(error.message, 'danger'),
  );
}

const signOut = () => changeSession(request('DELETE', '/session'), SIGN_IN_PATH);
const chooseTeam = (team: string) =>
  changeSession(request('PATCH', '/session', { body: { team } }), '/');

/** Who is signed in, and their choices. */
export function Account() {
  const { kind, name, team, teams, isAdmin } = useMe();
  return (
    <div class="account">
      {teams.length > 1 && (
        <Select
          label="Your team"
          hideLabel
          value={team.id}
          options={teams.map(({ id, name }) => ({ value: id, label: name }))}
          onChange={chooseTeam}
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
          <IconButton icon={LogOut} label="Sign out" onClick={signOut} />
        </span>
      </div>
    </div>
  );
}
