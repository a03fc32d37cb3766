// The console's host names. The console answers to no others, and the gateway to none of them.

/** The console's name on your own machine. Browsers take every `.localhost` name for loopback. */
export const LOOPBACK_CONSOLE_HOST = 'console.localhost';

/** Whether a host name is `domain`, or any name below it. */
export const isWithin = (hostname: string, domain: string): boolean =>
  hostname === domain || hostname.endsWith(`.${domain}`);

/** Cookies ignore ports, so consoles that are open side by side each take a name below that one. */
export const isLoopbackConsoleHost = (hostname: string): boolean =>
  isWithin(hostname, LOOPBACK_CONSOLE_HOST);
