// Following a route's server-sent events. This reads them with `fetch`, because `EventSource` hides
// both the cause of a failure and the heartbeats.
import { createParser } from 'eventsource-parser';
import { useEffect, useState } from 'preact/hooks';
import { ApiError, apiUrl, type Query, send } from './client.ts';

/** The API sends a heartbeat every 15 s. A longer silence means that the connection is dead. */
const MAX_SILENCE_MS = 25_000;
const FIRST_RETRY_MS = 500;
const LAST_RETRY_MS = 8000;

/** Reads one stream to its end. */
async function readEvents(url: string, stop: AbortSignal, onData: (data: string) => void) {
  const silence = new AbortController();
  const watchSilence = () => setTimeout(() => silence.abort(), MAX_SILENCE_MS);
  let timer = watchSilence();
  try {
    const signal = AbortSignal.any([stop, silence.signal]);
    const response = await send(url, { signal, cache: 'no-store' });
    const reader = response.body!.pipeThrough(new TextDecoderStream()).getReader();
    const parser = createParser({ onEvent: ({ data }) => onData(data) });
    for (let chunk = await reader.read(); !chunk.done; chunk = await reader.read()) {
      clearTimeout(timer);
      timer = watchSilence();
      parser.feed(chunk.value);
    }
  } catch (error) {
    throw error instanceof ApiError ? error : new ApiError(0, 'The connection was lost.');
  } finally {
    clearTimeout(timer);
  }
}

/** Follows a stream until `stop`, and connects again whenever it ends. */
async function follow(
  url: string,
  stop: AbortSignal,
  onData: (data: string) => void,
  onError: (error: ApiError) => void,
) {
  let retryMs = FIRST_RETRY_MS;
  while (!stop.aborted) {
    try {
      await readEvents(url, stop, (data) => {
        retryMs = FIRST_RETRY_MS;
        if (!stop.aborted) onData(data);
      });
    } catch (error) {
      if (!stop.aborted) onError(error as ApiError);
    }
    await new Promise((resolve) => setTimeout(resolve, retryMs));
    retryMs = Math.min(retryMs * 2, LAST_RETRY_MS);
  }
}

function useIsVisible(): boolean {
  const [isVisible, setIsVisible] = useState(!document.hidden);
  useEffect(() => {
    const update = () => setIsVisible(!document.hidden);
    document.addEventListener('visibilitychange', update);
    return () => document.removeEventListener('visibilitychange', update);
  }, []);
  return isVisible;
}

/**
 * The last event of a route with `watch=true`. With an `error`, the data is stale. A hidden tab
 * closes its stream, since a browser has only six HTTP/1 connections for all tabs.
 */
export function useWatch<T>(route: string, query: Query) {
  const url = apiUrl(route, { ...query, watch: true });
  const [state, setState] = useState<{ url?: string; data?: T; error?: ApiError }>({});
  const [attempt, setAttempt] = useState(0);
  const isVisible = useIsVisible();

  useEffect(() => {
    if (!isVisible) return;
    const stop = new AbortController();
    void follow(
      url,
      stop.signal,
      (data) => setState({ url, data: JSON.parse(data) as T }),
      // Another query's data may stand in while this one loads, but not once it has failed.
      (error) => setState((last) => (last.url === url ? { ...last, error } : { url, error })),
    );
    return () => stop.abort();
  }, [url, isVisible, attempt]);

  return {
    data: state.data,
    error: state.error ?? null,
    /** False while `data` is still that of the query before. */
    isCurrent: state.url === url,
    refetch: () => setAttempt(attempt + 1),
  };
}
