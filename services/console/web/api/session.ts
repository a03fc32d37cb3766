// The session's cookie, which all tabs share and none can read.
import type { SessionInfo } from '../../../protocol/api/session.ts';
import { ApiError, inTurn, refreshSession, request, SIGN_IN_PATH } from './client.ts';

const MIN_WAIT_MS = 1000;
const RETRY_MS = 10_000;

/** When another tab changes the session, this one must not go on showing the old one's things. */
const otherTabs = new BroadcastChannel('sandbar-session');
otherTabs.onmessage = () => location.pathname !== SIGN_IN_PATH && location.reload();

// Back can bring a page out of the browser's cache as it was left: with a past session's things, or
// with a key in the sign-in form.
addEventListener('pageshow', ({ persisted }) => {
  if (!persisted) return;
  document.body.replaceChildren();
  location.reload();
});

/** Changes the session, and loads a page afresh, so that nothing of the old one stays in memory. */
async function changeSession(method: string, address: string, body?: object): Promise<void> {
  await inTurn(() => request(method, '/session', { body }));
  otherTabs.postMessage('changed');
  location.assign(address);
}

export const signIn = (apiKey: string, address: string) =>
  changeSession('POST', address, { apiKey });
export const signOut = () => changeSession('DELETE', SIGN_IN_PATH);
export const chooseTeam = (team: string) => changeSession('PATCH', '/', { team });

/**
 * Refreshes a person's token before it expires, for the streams, downloads and terminals that cannot
 * try again. Returns a function that stops it.
 */
export function keepSessionFresh(): () => void {
  let timer: ReturnType<typeof setTimeout> | undefined;
  const plan = ({ refreshInMs }: Pick<SessionInfo, 'refreshInMs'>): void => {
    if (refreshInMs !== undefined) timer = setTimeout(refresh, Math.max(refreshInMs, MIN_WAIT_MS));
  };
  const retry = (error: unknown): void => {
    if (error instanceof ApiError) plan({ refreshInMs: RETRY_MS });
  };
  const refresh = (): void => void refreshSession().then(plan, retry);
  refresh();
  return () => clearTimeout(timer);
}
