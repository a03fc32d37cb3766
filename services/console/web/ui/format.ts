const BYTE_UNITS = ['B', 'KiB', 'MiB', 'GiB', 'TiB', 'PiB'];

/** `12,345.6` */
export const formatNumber = (value: number, maximumFractionDigits = 0) =>
  value.toLocaleString('en-US', { maximumFractionDigits });

/** `1 sandbox`, `2 sandboxes` */
export const formatCount = (count: number, one: string, many = `${one}s`) =>
  `${formatNumber(count)} ${count === 1 ? one : many}`;

/** `1.5 GiB` */
export function formatBytes(bytes: number): string {
  let value = bytes;
  let unit = 0;
  for (; Math.round(value) >= 1024 && unit < BYTE_UNITS.length - 1; unit++) value /= 1024;
  return `${formatNumber(value, value < 10 ? 1 : 0)} ${BYTE_UNITS[unit]}`;
}

/** `0.25 CPU` */
export const formatCpu = (millicores: number) => `${formatNumber(millicores / 1000, 2)} CPU`;

/** `42%` for 0.42 */
export const formatPercent = (fraction: number) => `${formatNumber(fraction * 100)}%`;

/** `85 ms`, `1.2 s`, `3 min 20 s`, `2 h 5 min`, `3 d 4 h` */
export function formatDuration(ms: number): string {
  if (Math.round(ms) < 1000) return `${formatNumber(ms)} ms`;
  const seconds = Math.round(ms / 1000);
  if (seconds < 60) return `${formatNumber(ms / 1000, seconds < 10 ? 1 : 0)} s`;
  const pair = (count: number, per: number, large: string, small: string) =>
    `${Math.floor(count / per)} ${large}${count % per ? ` ${count % per} ${small}` : ''}`;
  if (seconds < 3600) return pair(seconds, 60, 'min', 's');
  if (seconds < 86_400) return pair(Math.floor(seconds / 60), 60, 'h', 'min');
  return pair(Math.floor(seconds / 3600), 24, 'd', 'h');
}

/** `just now`, `5 min ago`, `in 2 h` */
export function formatRelative(timeMs: number, nowMs: number): string {
  const seconds = Math.round(Math.abs(timeMs - nowMs) / 1000);
  if (seconds < 5) return timeMs - nowMs > 2000 ? 'in a moment' : 'just now';
  let span = `${formatNumber(seconds / 86_400)} d`;
  if (seconds < 60) span = `${seconds} s`;
  else if (seconds < 3570) span = `${Math.round(seconds / 60)} min`;
  else if (seconds < 2 * 86_400) span = `${Math.round(seconds / 3600)} h`;
  return timeMs > nowMs ? `in ${span}` : `${span} ago`;
}

/** The date and time, in the browser's language and time zone. */
export const formatDateTime = (time: string | number) =>
  new Date(time).toLocaleString(undefined, { dateStyle: 'medium', timeStyle: 'medium' });

/** `14:03:09`, in the browser's time zone. */
export const formatClock = (time: string | number) => new Date(time).toLocaleTimeString('en-GB');
