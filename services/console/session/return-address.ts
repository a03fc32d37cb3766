// Shared with the sign-in page, so it imports nothing.

/** The routes that read or change a session. Routers ignore case. */
const USES_SESSION = /^\/+(api|inside|session)(\/|$)/i;
const MAX_LENGTH = 2000;

/** Whether a path is one of the app's pages, which do nothing by being opened. */
export const isPagePath = (path: string): boolean => !USES_SESSION.test(path);

/** Where to go after a sign-in. Anyone can write `given` into a link, so it must be a page of ours. */
export function returnAddress(given: unknown, origin: string): string {
  if (typeof given !== 'string' || !URL.canParse(given, origin)) return '/';
  const url = new URL(given, origin);
  const address = url.pathname + url.search + url.hash;
  // A browser takes what follows two slashes for a host.
  const isOurs = url.origin === origin && /^\/(?!\/)/.test(address);
  const isUsable = isPagePath(url.pathname) && url.pathname !== '/sign-in';
  return isOurs && isUsable && address.length <= MAX_LENGTH ? address : '/';
}
