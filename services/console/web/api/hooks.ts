import { keepPreviousData, QueryClient, useMutation, useQuery } from '@tanstack/preact-query';
import { toast } from '../ui/toast.tsx';
import { api, ApiError, type Query } from './client.ts';

/** Whether asking again could help: the server was away, and did not refuse. */
export const isTransient = (error: unknown) =>
  error instanceof ApiError && [0, 502, 503, 504].includes(error.status);

export const queryClient = new QueryClient({
  defaultOptions: {
    // By default, calls wait while the browser thinks it is offline. A local cluster still answers then.
    queries: {
      networkMode: 'always',
      retry: (failures, error) => failures < 2 && isTransient(error),
    },
    mutations: { networkMode: 'always' },
  },
});

/** Reads again all that is on the screen, after a change. */
export const refresh = () => queryClient.invalidateQueries();

interface GetOptions {
  /** How often to read again while the tab is visible. @default never */
  refreshMs?: number | false;
  /** @default true */
  enabled?: boolean;
  /** Shows the last answer while a new one loads, as when a filter changes. @default false */
  keepPrevious?: boolean;
}

/** Reads one of the API's routes. */
export function useGet<T>(route: string, query: Query = {}, options: GetOptions = {}) {
  return useQuery<T>({
    queryKey: [route, query],
    queryFn: ({ signal }) => api.get<T>(route, query, signal),
    refetchInterval: options.refreshMs,
    enabled: options.enabled,
    placeholderData: options.keepPrevious ? keepPreviousData : undefined,
  });
}

/** A change that a button makes. A toast tells how it went, and the screen is read again. */
export function useAction<Input = void, Result = unknown>(
  act: (input: Input) => Promise<Result>,
  success?: string,
) {
  return useMutation({
    mutationFn: act,
    onSuccess: () => success && toast(success),
    onError: (error) => toast(error.message, 'danger'),
    onSettled: () => void refresh(),
  });
}
