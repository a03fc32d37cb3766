import { useLocation } from 'preact-iso';
import { type Query, withQuery } from '../api/client.ts';

/** The address's query string as state, so that each view can be linked to. Changes are merged in. */
export function useAddressQuery(): [Record<string, string | undefined>, (changes: Query) => void] {
  const { query, route } = useLocation();
  const change = (changes: Query) => {
    // Read afresh, because a delayed caller may hold an old `query`.
    const current = Object.fromEntries(new URLSearchParams(location.search));
    route(withQuery(location.pathname, { ...current, ...changes }), true);
  };
  return [query, change];
}
