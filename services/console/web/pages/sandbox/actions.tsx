// What can be done to a sandbox: as a menu for a row of a list, and as buttons for its page.
import { Camera, GitFork, Pause, Play, TimerReset, Trash2 } from 'lucide-preact';
import type { SandboxDetail, SandboxRow } from '../../../../protocol/api/sandboxes.ts';
import { api, apiUrl, path, send } from '../../api/client.ts';
import { useAction } from '../../api/hooks.ts';
import { useMe, useScope } from '../../api/me.ts';
import { Button } from '../../ui/button.tsx';
import { askThen, confirmThen } from '../../ui/dialog.tsx';
import { Select, TextField } from '../../ui/fields.tsx';
import { formatCount, formatDuration } from '../../ui/format.ts';
import { Menu, type MenuItem } from '../../ui/menu.tsx';
import { toast } from '../../ui/toast.tsx';

type Sandbox = SandboxRow & Partial<Pick<SandboxDetail, 'isOwn'>>;

const DURATIONS = [300, 900, 3600, 4 * 3600, 12 * 3600].map((seconds) => ({
  value: `${seconds}`,
  label: formatDuration(seconds * 1000),
}));

const Duration = ({ label }: { label: string }) => (
  <Select label={label} name="seconds" options={DURATIONS} defaultValue="900" />
);

/** The API takes a timeout from now. The server's clock is used, since a browser's may be wrong. */
async function extend(route: string, seconds: number) {
  const reply = await send(apiUrl(route));
  const { deadline } = (await reply.json()) as SandboxDetail;
  if (!deadline) throw new Error('This sandbox has no deadline any more.');
  const nowMs = Date.parse(reply.headers.get('date') ?? '') || Date.now();
  const left = Math.max(0, Math.ceil((Date.parse(deadline) - nowMs) / 1000));
  await api.post(`${route}/timeout`, { timeout: left + seconds });
  toast(`Extended by ${formatDuration(seconds * 1000)}`);
}

type ForkResult = { sandbox?: { sandboxID: string }; error?: { message: string } };

async function fork(id: string, count: number, timeout: number) {
  const results = await api.post<ForkResult[]>(path`/sandboxes/${id}/fork`, { count, timeout });
  const made = results.flatMap(({ sandbox }) => sandbox?.sandboxID ?? []);
  const failure = results.find(({ error }) => error)?.error?.message;
  if (made.length === 0) throw new Error(failure);
  if (failure) toast(`${count - made.length} of ${count} forks failed: ${failure}`, 'danger');
  toast(
    made.length === 1 ? (
      <>
        Forked as <a href={path`/sandboxes/${made[0]!}`}>{made[0]}</a>
      </>
    ) : (
      <>
        Made <a href="/snapshots">{formatCount(made.length, 'fork')}</a>
      </>
    ),
  );
}

async function snapshot(id: string, name: string) {
  const { snapshotID, memoryLeftOut } = await api.post<{
    snapshotID: string;
    memoryLeftOut?: string;
  }>(path`/sandboxes/${id}/snapshots`, { name: name || undefined });
  toast(
    <>
      Saved as <a href="/snapshots">{snapshotID}</a>
    </>,
  );
  if (memoryLeftOut) toast(`The snapshot has files but no memory: ${memoryLeftOut}`, 'danger');
}

/** The acts that apply to a sandbox now. One that does not is `false`. */
function useActs(sandbox: Sandbox) {
  const { id, state, deadline, owner } = sandbox;
  const me = useMe();
  const route = useScope() + path`/sandboxes/${id}`;
  const pausing = useAction(() => api.post(`${route}/pause`, {}), 'Paused');
  const resuming = useAction(() => api.post(`${route}/resume`, {}), 'Resumed');
  const isRunning = state === 'running';
  // A copy has the sandbox's secrets, so an operator may not make one of another's.
  const mayCopy = isRunning && (sandbox.isOwn ?? (!me.isAdmin || owner?.id === me.id));
  const act = (applies: boolean, item: MenuItem) => applies && item;

  return {
    isBusy: pausing.isPending || resuming.isPending,
    pause: act(isRunning, { label: 'Pause', icon: Pause, onSelect: () => pausing.mutate() }),
    resume: act(state === 'paused', {
      label: 'Resume',
      icon: Play,
      onSelect: () => resuming.mutate(),
    }),
    extend: act(isRunning && !!deadline, {
      label: 'Extend',
      icon: TimerReset,
      onSelect: () =>
        askThen({
          title: 'Extend this sandbox',
          description: `The deadline of ${id} moves later.`,
          submitLabel: 'Extend',
          children: <Duration label="By" />,
          onSubmit: (form) => extend(route, Number(form.get('seconds'))),
        }),
    }),
    fork: act(mayCopy, {
      label: 'Fork',
      icon: GitFork,
      onSelect: () =>
        askThen({
          title: 'Fork this sandbox',
          description: `Each fork starts with the files and processes that ${id} has now.`,
          submitLabel: 'Fork',
          children: (
            <>
              <TextField
                label="Forks"
                name="count"
                type="number"
                min={1}
                max={100}
                defaultValue="1"
                required
              />
              <Duration label="Timeout" />
            </>
          ),
          onSubmit: (form) => fork(id, Number(form.get('count')), Number(form.get('seconds'))),
        }),
    }),
    snapshot: act(mayCopy, {
      label: 'Snapshot',
      icon: Camera,
      onSelect: () =>
        askThen({
          title: 'Take a snapshot',
          description: `It keeps the files and processes of ${id}, for new sandboxes to start from.`,
          submitLabel: 'Take snapshot',
          children: (
            <TextField
              label="Name"
              name="name"
              hint="Optional. A name that is in use passes to the new snapshot."
            />
          ),
          onSubmit: (form) => snapshot(id, String(form.get('name')).trim()),
        }),
    }),
    kill: act(state !== 'ended', {
      label: 'Kill',
      icon: Trash2,
      danger: true,
      onSelect: () =>
        confirmThen({
          title: 'Kill this sandbox?',
          description: `The processes and files of ${id} are lost for good.`,
          submitLabel: 'Kill',
          onSubmit: () => api.delete(route).then(() => toast('Killed')),
        }),
    }),
  };
}

export function SandboxMenu({ sandbox }: { sandbox: SandboxRow }) {
  const { pause, resume, extend, fork, snapshot, kill } = useActs(sandbox);
  const items = [pause, resume, extend, fork, snapshot, kill];
  return items.some(Boolean) && <Menu label={`Actions for ${sandbox.id}`} items={items} />;
}

export function SandboxButtons({ sandbox }: { sandbox: SandboxDetail }) {
  const { isBusy, pause, resume, extend, fork, snapshot, kill } = useActs(sandbox);
  const toggle = pause || resume;
  return (
    <>
      {toggle && (
        <Button
          icon={toggle.icon}
          variant={resume ? 'primary' : 'plain'}
          busy={isBusy}
          onClick={toggle.onSelect}
        >
          {toggle.label}
        </Button>
      )}
      {[extend, fork, snapshot, kill].map(
        (item) =>
          item && (
            <Button key={item.label} icon={item.icon} onClick={item.onSelect}>
              {item.label}
            </Button>
          ),
      )}
    </>
  );
}
