// The sandbox that a page is about, which may be live or known only from its events.
import { useQuery } from '@tanstack/preact-query';
import type { SandboxEventPage, SandboxRecord } from '../../../../protocol/api/history.ts';
import type { SandboxDetail, SandboxState } from '../../../../protocol/api/sandboxes.ts';
import { api, hasStatus, path, type Query, request, withQuery } from '../../api/client.ts';
import { useScope } from '../../api/me.ts';

export interface Subject {
  readonly id: string;
  /** Its route in the API. */
  readonly route: string;
  readonly state: SandboxState;
  /** Absent once its Sandbox is deleted. */
  readonly live?: SandboxDetail;
  readonly record?: SandboxRecord;
}

export interface TabProps {
  readonly sandbox: Subject;
}

/** The address of one of the console's routes into a sandbox. */
export const insideUrl = ({ route }: Subject, rest: string, query?: Query) =>
  withQuery(`/inside${route.replace('/sandboxes/', '/')}/${rest}`, query);

/** Reads from inside a sandbox. */
export function useInside<T>(
  sandbox: Subject,
  rest: string,
  query: Query = {},
  refreshMs?: number,
) {
  const url = insideUrl(sandbox, rest, query);
  return useQuery<T>({
    queryKey: [url],
    queryFn: ({ signal }) => request<T>('GET', url, { signal }),
    // A runtime that lacks a route will not gain it.
    refetchInterval: ({ state }) => !hasStatus(state.error, 501) && (refreshMs ?? false),
    retry: false,
  });
}

const REFRESH_MS = 2000;

/** Reads a route that answers 404 for what is gone, and gives `null` then. */
function useUnlessGone<T>(route: string, query: Query, isFinal: (data: T | null) => boolean) {
  return useQuery<T | null>({
    queryKey: [route, query, 'unless gone'],
    queryFn: ({ signal }) =>
      api.get<T>(route, query, signal).catch((error: unknown) => {
        if (hasStatus(error, 404)) return null;
        throw error;
      }),
    refetchInterval: ({ state: { data } }) => (data === undefined || !isFinal(data)) && REFRESH_MS,
  });
}

/** A sandbox, kept current. `data` is `null` if the caller has none with this ID. */
export function useSubject(id: string) {
  const route = useScope() + path`/sandboxes/${id}`;
  const detail = useUnlessGone<SandboxDetail>(route, {}, (data) => data === null);
  const events = useUnlessGone<SandboxEventPage>(`${route}/events`, { limit: 1 }, (data) =>
    data ? !!data.sandbox?.end : detail.data === null,
  );
  const live = detail.data ?? undefined;
  const record = events.data?.sandbox;
  const isUnknown = detail.data === null && events.data !== undefined;
  let data: Subject | null | undefined = isUnknown ? null : undefined;
  if (live || (detail.data === null && record))
    data = { id, route, state: live?.state ?? 'ended', live, record };
  const error = detail.error ?? (live ? null : events.error);
  return { data, error, refetch: () => Promise.all([detail.refetch(), events.refetch()]) };
}
