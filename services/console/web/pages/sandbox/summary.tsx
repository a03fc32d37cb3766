import { path, withQuery } from '../../api/client.ts';
import { useMe } from '../../api/me.ts';
import { Facts } from '../../ui/figures.tsx';
import { Card } from '../../ui/page.tsx';
import { Notice } from '../../ui/states.tsx';
import { Time } from '../../ui/time.tsx';
import type { Subject, TabProps } from './subject.ts';

function deadlineLabelOf({ live, state }: Subject): string {
  if (state === 'paused') return 'Expires';
  return live?.onTimeout === 'pause' ? 'Pauses' : 'Times out';
}

/** A sandbox has a page, and a snapshot is in the family tree. */
function Parent({ id }: { id: string }) {
  const href = id.startsWith('cp-')
    ? withQuery('/snapshots', { search: id, selected: id })
    : path`/sandboxes/${id}`;
  return (
    <a class="mono" href={href}>
      {id}
    </a>
  );
}

/** What a sandbox is and whose, and why it has ended. */
export function Summary({ sandbox }: TabProps) {
  const { live, record, state } = sandbox;
  const { isAdmin } = useMe();
  const { owner, team, template, node, startedAt, metadata } = (live ?? record)!;
  const end = state === 'ended' ? record?.end : undefined;
  const message = end?.message ?? live?.message;
  const parent = record?.parent ?? live?.parent?.sandboxId;
  const pairs = Object.entries(metadata);
  return (
    <>
      {message && (
        <Notice tone={state === 'ended' || state === 'paused' ? 'accent' : 'warning'}>
          {message}
        </Notice>
      )}
      <Card>
        <div class="stack sandbox-summary">
          <Facts
            items={[
              ['Template', template || undefined],
              ['Owner', owner ? (owner.name ?? `Deleted key ${owner.id}`) : 'Kubernetes'],
              ['Team', isAdmin && team],
              ['Node', node],
              ['Started', <Time value={startedAt} />],
              ['Ended', end && <Time value={end.at} />],
              [
                deadlineLabelOf(sandbox),
                state !== 'ended' && (live?.deadline ? <Time value={live.deadline} /> : 'Never'),
              ],
              ['Started from', parent && <Parent id={parent} />],
              [
                'Volumes',
                live?.volumeMounts.map(({ name, path }) => `${name} at ${path}`).join(', ') ||
                  undefined,
              ],
            ]}
          />
          {pairs.length > 0 && (
            <ul class="chips" aria-label="Metadata">
              {pairs.map(([name, value]) => (
                <li key={name} class="truncate mono" title={`${name}=${value}`}>
                  <span class="muted">{name}=</span>
                  {value}
                </li>
              ))}
            </ul>
          )}
        </div>
      </Card>
    </>
  );
}
