import { CircleAlert, Info, type LucideIcon, TriangleAlert } from 'lucide-preact';
import type { ComponentChildren } from 'preact';
import { useRef } from 'preact/hooks';
import { ApiError } from '../api/client.ts';
import { Button } from './button.tsx';

/** Says that there is nothing to show, and what to do about it. */
export function Empty(props: {
  icon?: LucideIcon;
  title: string;
  action?: ComponentChildren;
  children?: ComponentChildren;
}) {
  const { icon: Icon, title, action, children } = props;
  return (
    <div class="empty">
      {Icon && (
        <span class="empty-icon">
          <Icon />
        </span>
      )}
      <p class="empty-title">{title}</p>
      {children && <p class="muted">{children}</p>}
      {action && <div class="row">{action}</div>}
    </div>
  );
}

/** Grey bars in place of what is coming. They fade in late, so a quick answer shows no flicker. */
export function Loading({ rows = 4 }: { rows?: number }) {
  return (
    <div class="loading" role="status" aria-label="Loading">
      {Array.from({ length: rows }, (_, index) => (
        <div key={index} />
      ))}
    </div>
  );
}

export function ErrorState({ error, retry }: { error: Error; retry?: () => unknown }) {
  const requestId = error instanceof ApiError && error.requestId;
  return (
    <div role="alert">
      <Empty
        icon={CircleAlert}
        title="This could not be loaded"
        action={retry && <Button onClick={() => retry()}>Try again</Button>}
      >
        {error.message}
        {requestId && <span class="request-id mono">Request {requestId}</span>}
      </Empty>
    </div>
  );
}

const NOTICE_ICONS = { accent: Info, warning: TriangleAlert, danger: CircleAlert };

/** A sentence that stands out from the page. */
export function Notice(props: { tone?: keyof typeof NOTICE_ICONS; children: ComponentChildren }) {
  const { tone = 'accent', children } = props;
  const Icon = NOTICE_ICONS[tone];
  return (
    <div class={`notice tone-${tone}`} role={tone === 'danger' ? 'alert' : 'status'}>
      <Icon />
      <div>{children}</div>
    </div>
  );
}

interface QueryState<T> {
  data: T | undefined;
  error: Error | null;
  errorUpdateCount?: number;
  refetch: () => unknown;
}

/** A query with no data forgets its error at each poll. This keeps it, so that the page does not flicker. */
export function useLastError({ data, error, errorUpdateCount }: QueryState<unknown>) {
  const last = useRef(error);
  if (error || data !== undefined || !errorUpdateCount) last.current = error;
  return last.current;
}

/** A query's data, or its loading or error state. Data that could not be refreshed stays, and says so. */
export function Loaded<T>(props: {
  query: QueryState<T>;
  children: (data: T) => ComponentChildren;
}) {
  const { data, refetch } = props.query;
  const error = useLastError(props.query);
  if (data === undefined) return error ? <ErrorState error={error} retry={refetch} /> : <Loading />;
  return (
    <>
      {error && <Notice tone="warning">This may be out of date. {error.message}</Notice>}
      {props.children(data)}
    </>
  );
}
