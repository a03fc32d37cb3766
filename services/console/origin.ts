// The console's origin: which names it answers to, and what browsers are told to keep out of it.
import type { Middleware } from 'koa';
import { isLoopbackConsoleHost, isWithin } from '../../crds/console.ts';
import { DomainError } from '../platform/errors.ts';
import type { ConsoleState } from './state.ts';

/**
 * The origin that a `Host` header stands for, if it is the console's. Under any other name, its
 * cookie could reach whatever else is served there, such as a sandbox.
 */
export function originFor(host: string, publicUrl?: URL): URL | undefined {
  const [, hostname] = /^([a-z\d.-]+)(:\d{1,5})?$/.exec(host.toLowerCase()) ?? [];
  if (!hostname) return undefined;
  if (hostname === publicUrl?.hostname) return new URL(publicUrl.origin);
  const url = `http://${host}`;
  return isLoopbackConsoleHost(hostname) && URL.canParse(url) ? new URL(url) : undefined;
}

/**
 * Whether browsers keep a `__Host-` cookie for an origin. A cookie without that prefix could be planted
 * by any sandbox's page under the same domain.
 */
const isSecure = ({ protocol, hostname }: URL): boolean =>
  protocol === 'https:' || isWithin(hostname, 'localhost');

/** Refuses a request for any host but the console's, and for that one if it cannot keep a session. */
export const requireOwnHost =
  (publicUrl?: URL): Middleware<ConsoleState> =>
  (ctx, next) => {
    const origin = originFor(ctx.get('Host'), publicUrl);
    if (!origin) {
      const loopback = 'http://console.localhost:<port> through a forwarded port';
      const where = publicUrl ? `${publicUrl.origin}, and at ${loopback}` : loopback;
      throw new DomainError('forbidden', `The console is served only at ${where}`);
    }
    if (!isSecure(origin)) {
      const advice = 'Set ingress.tls, or open the address that `sandbar forward` prints';
      throw new DomainError('forbidden', `The console takes no sign-in over plain HTTP. ${advice}`);
    }
    ctx.state.origin = origin;
    if (origin.protocol === 'https:') ctx.set('Strict-Transport-Security', 'max-age=31536000');
    return next();
  };

/** What the app's page may load: our own files, and nothing inline. */
export const pagePolicy = ({ protocol, host }: URL): string =>
  [
    "default-src 'none'",
    "script-src 'self'",
    "style-src 'self'",
    "font-src 'self'",
    "img-src 'self'",
    // To some browsers, 'self' does not cover WebSockets.
    `connect-src 'self' ${protocol === 'https:' ? 'wss' : 'ws'}://${host}`,
    "form-action 'self'",
    "base-uri 'none'",
    "frame-ancestors 'none'",
  ].join('; ');

/** What every reply has, unless its route says otherwise. */
const SECURITY_HEADERS = {
  // If a browser shows anything but the app's page, that runs no script and has no origin.
  'Content-Security-Policy': "default-src 'none'; frame-ancestors 'none'; sandbox",
  'X-Content-Type-Options': 'nosniff',
  'X-Frame-Options': 'DENY',
  // Sandboxes are on the same site, so only `same-origin` keeps them out.
  'Cross-Origin-Resource-Policy': 'same-origin',
  'Cross-Origin-Opener-Policy': 'same-origin',
  'Origin-Agent-Cluster': '?1',
  // With `no-referrer`, a browser would also send `Origin: null` with our own forms.
  'Referrer-Policy': 'same-origin',
  'Permissions-Policy': 'camera=(), geolocation=(), microphone=(), payment=(), usb=()',
  'Cache-Control': 'no-store',
};

export const setSecurityHeaders: Middleware = (ctx, next) => {
  ctx.set(SECURITY_HEADERS);
  return next();
};
