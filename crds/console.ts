// What the install, the console and the gateway must agree on. The console answers only to its own
// host names, and the gateway to none of them.

/** The Secret that sessions are sealed with, its one entry, and where the console has it mounted. */
export const SESSION_SECRET = {
  name: 'sandbar-console-session',
  entry: 'secret',
  dir: '/etc/sandbar/session',
} as const;

/** The console's host name under an install's domain, which may end in a port. */
export const consoleHostOf = (domain: string): string => `console.${domain.replace(/:\d+$/, '')}`;

/** The console's name on your own machine. Browsers take every `.localhost` name for loopback. */
export const LOOPBACK_CONSOLE_HOST = 'console.localhost';

/** Whether a host name is `domain`, or any name below it. */
export const isWithin = (hostname: string, domain: string): boolean =>
  hostname === domain || hostname.endsWith(`.${domain}`);

/** Cookies ignore ports, so consoles that are open side by side each take a name below that one. */
export const isLoopbackConsoleHost = (hostname: string): boolean =>
  isWithin(hostname, LOOPBACK_CONSOLE_HOST);
