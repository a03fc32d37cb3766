import { appendFileSync, renameSync, statSync } from 'node:fs';

/** At this size the log moves to `<file>.1`, over the one before. */
const MAX_LOG_BYTES = 10 * 2 ** 20;

/** A shorter value, such as a port or `true`, is hidden only if its name tells of a credential. */
const MIN_SECRET_LENGTH = 8;
const CREDENTIAL_NAME = /key|token|secret|pass|pwd/i;

/** Takes one line. */
export type Log = (line: string) => void;

/** Makes a function that replaces each secret in a line with its name, in brackets. */
export function redactor(secrets: Readonly<Record<string, string>>): (line: string) => string {
  const names = new Map<string, string>();
  for (const [name, value] of Object.entries(secrets)) {
    const minLength = CREDENTIAL_NAME.test(name) ? 1 : MIN_SECRET_LENGTH;
    // A private key has several lines, and output is read a line at a time.
    for (const part of value.split(/\r?\n/).filter(({ length }) => length >= minLength)) {
      names.set(part, name);
      names.set(JSON.stringify(part).slice(1, -1), name);
      names.set(encodeURIComponent(part.toWellFormed()), name);
    }
  }
  if (names.size === 0) return (line) => line;

  const longestFirst = [...names.keys()].sort((a, b) => b.length - a.length);
  const escaped = longestFirst.map((text) => text.replace(/[\\^$.*+?()[\]{}|]/g, '\\$&'));
  const anySecret = new RegExp(escaped.join('|'), 'g');
  return (line) => line.replace(anySecret, (secret) => `[${names.get(secret)}]`);
}

/** A log in a file that only its owner can read. */
export function fileLog(file: string): Log {
  return (line) => {
    try {
      const size = statSync(file, { throwIfNoEntry: false })?.size ?? 0;
      if (size >= MAX_LOG_BYTES) renameSync(file, `${file}.1`);
      appendFileSync(file, `${new Date().toISOString()} ${line}\n`, { mode: 0o600 });
    } catch {
      // A full disk costs the log, and not the servers.
    }
  };
}
