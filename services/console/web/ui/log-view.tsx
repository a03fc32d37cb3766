import { useLayoutEffect, useRef } from 'preact/hooks';
import { formatClock, formatDateTime, formatNumber } from './format.ts';

export interface LogLine {
  time?: string;
  text: string;
  tone?: 'warning' | 'danger';
}

const MAX_LINES = 5000;

// eslint-disable-next-line no-control-regex -- A terminal's colours and cursor moves begin with ESC.
const TERMINAL_CODES = /\x1b\[[0-9;?]*[A-Za-z]/g;

/** A log's last lines, as text. It follows the end, unless the reader has scrolled up. */
export function LogView({ label, lines }: { label: string; lines: readonly LogLine[] }) {
  const view = useRef<HTMLDivElement>(null);
  const isAtEnd = useRef(true);
  useLayoutEffect(() => {
    if (isAtEnd.current) view.current!.scrollTop = view.current!.scrollHeight;
  }, [lines]);

  const skipped = Math.max(0, lines.length - MAX_LINES);
  return (
    <div
      ref={view}
      class="log"
      role="log"
      aria-label={label}
      aria-live="off"
      tabIndex={0}
      onScroll={({ currentTarget: { scrollHeight, scrollTop, clientHeight } }) => {
        isAtEnd.current = scrollHeight - scrollTop - clientHeight < 24;
      }}
    >
      {skipped > 0 && <div class="muted">{formatNumber(skipped)} earlier lines are not shown.</div>}
      {lines.slice(skipped).map(({ time, text, tone }, index) => (
        <div key={skipped + index} class={tone && `tone-${tone}`}>
          {time && (
            <time dateTime={time} title={formatDateTime(time)}>
              {formatClock(time)}
            </time>
          )}
          <span>{text.replace(TERMINAL_CODES, '')}</span>
        </div>
      ))}
    </div>
  );
}
