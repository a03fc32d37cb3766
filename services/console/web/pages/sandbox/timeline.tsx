import { History } from 'lucide-preact';
import { useState } from 'preact/hooks';
import type { EventType, SandboxEventPage } from '../../../../protocol/api/history.ts';
import { useGet } from '../../api/hooks.ts';
import type { Tone } from '../../ui/badge.tsx';
import { Button } from '../../ui/button.tsx';
import { formatDateTime } from '../../ui/format.ts';
import { Card } from '../../ui/page.tsx';
import { Empty, Loaded } from '../../ui/states.tsx';
import type { TabProps } from './subject.ts';

const REFRESH_MS = 2000;

const LOOKS: Record<EventType, [title: string, tone: Tone]> = {
  created: ['Created', 'success'],
  updated: ['Updated', 'neutral'],
  paused: ['Paused', 'warning'],
  resumed: ['Resumed', 'success'],
  moved: ['Moved', 'accent'],
  checkpointed: ['Saved', 'accent'],
  out_of_memory: ['Out of memory', 'danger'],
  memory_lost: ['Memory lost', 'danger'],
  files_lost: ['Files lost', 'danger'],
  killed: ['Ended', 'neutral'],
};

/** A sandbox's events, newest first. */
export function Timeline({ sandbox }: TabProps) {
  const [cursor, setCursor] = useState<string>();
  const refreshMs = !cursor && REFRESH_MS;
  const events = useGet<SandboxEventPage>(
    `${sandbox.route}/events`,
    { cursor },
    { refreshMs, keepPrevious: true },
  );
  return (
    <Card flush>
      <Loaded query={events}>
        {({ items, next }) => (
          <>
            {items.length === 0 ? (
              <Empty icon={History} title="No events">
                Sandboxes that are made through the API have them.
              </Empty>
            ) : (
              <ol class="timeline" aria-label="Events">
                {items.map(({ id, type, at, message }) => (
                  <li key={id} class={`tone-${LOOKS[type][1]}`}>
                    <span class="dot" />
                    <div>
                      <strong>{LOOKS[type][0]}</strong>
                      <p class="muted">{message}</p>
                    </div>
                    <time class="muted small" dateTime={at}>
                      {formatDateTime(at)}
                    </time>
                  </li>
                ))}
              </ol>
            )}
            {(next || cursor) && (
              <div class="card-footer">
                <Button small disabled={!cursor} onClick={() => setCursor(undefined)}>
                  Newest
                </Button>
                <Button small disabled={!next} onClick={() => setCursor(next)}>
                  Older
                </Button>
              </div>
            )}
          </>
        )}
      </Loaded>
    </Card>
  );
}
