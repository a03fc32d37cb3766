import { formatDateTime, formatRelative } from './format.ts';
import { createStore } from './store.ts';

const ticks = createStore(0);
setInterval(() => document.hidden || ticks.set(ticks.get() + 1), 5000);

/** A time as "5 min ago", kept current, with the full time in its tooltip. */
export function Time({ value }: { value: string | null | undefined }) {
  ticks.use();
  if (!value) return <span class="muted">–</span>;
  return (
    <time dateTime={value} title={formatDateTime(value)}>
      {formatRelative(Date.parse(value), Date.now())}
    </time>
  );
}
