// All that the CLI prints: results on stdout, notes and errors on stderr, tables, and progress.
import { setTimeout as sleep } from 'node:timers/promises';
import { backoffMs, type Backoff } from '../platform/async/retry.ts';
import { messageOf } from '../platform/errors.ts';

/** What a terminal acts on, and what reorders or hides the text around it. */
const UNSAFE_CHARACTERS = /[\p{Cc}\p{Bidi_Control}\p{Zl}\p{Zp}]/gu;

const escaped = (character: string) =>
  `\\u${character.charCodeAt(0).toString(16).padStart(4, '0')}`;

/** One line that is safe to show, whatever a sandbox or its owner put in it. */
export const terminalSafe = (text: string): string =>
  text.replace(UNSAFE_CHARACTERS, (each) => (each === '\n' || each === '\t' ? ' ' : escaped(each)));

const terminalSafeLines = (text: string) => text.split('\n').map(terminalSafe).join('\n');

/**
 * Indented JSON that is safe to show. `JSON.stringify` alone lets the C1 controls through. The escapes
 * parse back to the same text.
 */
export const asJson = (value: unknown): string => terminalSafeLines(JSON.stringify(value, null, 2));

/** The value of `-o`. */
export interface OutputOptions {
  readonly output?: string;
}

/** Prints a command's result: `value` for `-o json`, else `lines`. */
export function printResult(
  { output }: OutputOptions,
  value: unknown,
  lines: readonly string[],
): void {
  if (output === 'json') console.log(asJson(value));
  else if (lines.length > 0) console.log(lines.map(terminalSafe).join('\n'));
}

/** Prints a line on stderr, where it does not mix with the result. */
export const printNote = (line: string): void => console.error(terminalSafe(line));

/** Says what went wrong, and makes the command fail when it ends. */
export function printError(message: string): void {
  console.error(`sandbar: ${terminalSafeLines(message)}`);
  process.exitCode ||= 1;
}

/** Prints CSV: as it is into a file or a pipe, and safe to show on a terminal. */
export function printCsv(csv: string): void {
  const text = process.stdout.isTTY ? terminalSafeLines(csv.replaceAll('\r\n', '\n')) : csv;
  console.log(text.replace(/\n$/, ''));
}

/** Prints one item of a stream: a line of JSON for `-o json`, else `line`. */
export const printItem = ({ output }: OutputOptions, value: unknown, line: string): void =>
  console.log(terminalSafe(output === 'json' ? JSON.stringify(value) : line));

/**
 * Does `act` for each sandbox, and goes on after a failure. `act` returns the sandbox's ID, and `done`
 * is the word for what it did.
 */
export async function actOnEach(
  options: OutputOptions,
  sandboxes: readonly string[],
  done: string,
  act: (sandbox: string) => Promise<string>,
): Promise<void> {
  const ids: string[] = [];
  const failed: { sandbox: string; message: string }[] = [];
  for (const sandbox of new Set(sandboxes)) {
    try {
      ids.push(await act(sandbox));
    } catch (error) {
      failed.push({ sandbox, message: messageOf(error) });
    }
  }
  const lines = ids.map((id) => `${id} ${done}`);
  printResult(options, { [done]: ids, failed }, lines);
  for (const { message } of failed) printError(message);
}

/** A table's columns: each heading, and how to get its cell from a row. */
export type Columns<Row> = Readonly<Record<string, (row: Row) => string | number | null>>;

const MAX_CELL_CHARS = 400;

function cellOf(value: string | number | null): string {
  const text = terminalSafe(String(value ?? '')) || '-';
  return text.length > MAX_CELL_CHARS ? `${text.slice(0, MAX_CELL_CHARS - 1)}…` : text;
}

/** The lines of a table, headings first. */
export function formatTable<Row>(columns: Columns<Row>, rows: readonly Row[]): string[] {
  const headings = Object.keys(columns);
  const cells = rows.map((row) => Object.values(columns).map((get) => cellOf(get(row))));
  const widths = headings.map((heading, i) =>
    cells.reduce((width, line) => Math.max(width, line[i]!.length), heading.length),
  );
  return [headings, ...cells].map((line) =>
    line
      .map((cell, i) => cell.padEnd(widths[i]!))
      .join('   ')
      .trimEnd(),
  );
}

/** Prints `value` as JSON or `rows` as a table. With no rows, it says on stderr that there are no `what`. */
export function printTable<Row>(
  options: OutputOptions,
  value: unknown,
  { columns, rows, what }: { columns: Columns<Row>; rows: readonly Row[]; what: string },
): void {
  printResult(options, value, rows.length > 0 ? formatTable(columns, rows) : []);
  if (rows.length === 0 && options.output !== 'json') printNote(`No ${what}.`);
}

/** The start of a key's ID, which `sandbar keys` takes for the whole. */
export const shortKeyId = (id: string): string => id.slice(0, 8);

/** An owner in a table: its name, or its ID once it has been deleted. */
export const ownerLabel = ({ id, name }: { id: string; name?: string }): string =>
  name ?? shortKeyId(id);

/** A length of time in its two largest units, such as `4m12s`. */
export function formatDuration(ms: number): string {
  const seconds = Math.max(0, Math.floor(ms / 1000));
  const parts = Object.entries({
    d: Math.floor(seconds / 86_400),
    h: Math.floor(seconds / 3600) % 24,
    m: Math.floor(seconds / 60) % 60,
    s: seconds % 60,
  });
  const first = parts.findIndex(([, count]) => count > 0);
  if (first < 0) return '0s';
  return parts
    .slice(first, first + 2)
    .map(([unit, count]) => (count > 0 ? `${count}${unit}` : ''))
    .join('');
}

const POLL_BACKOFF: Backoff = { firstMs: 100, maxMs: 1000, factor: 1.5 };

interface PollOptions<T> {
  /** Reads the current state. */
  readonly look: () => Promise<T>;
  readonly isOver: (seen: T) => boolean;
  /** Lines that tell how far things are. Each goes to stderr when it first appears. */
  readonly progress: (seen: T) => readonly string[];
  readonly timeoutMs: number;
  readonly signal?: AbortSignal;
}

/**
 * Looks again and again, ever less often, until `isOver`. Throws with the last progress at the
 * timeout.
 */
export async function pollUntil<T>({ look, isOver, progress, timeoutMs, signal }: PollOptions<T>) {
  const deadline = Date.now() + timeoutMs;
  let shown: readonly string[] = [];
  for (let polls = 0; ; polls++) {
    const seen = await look();
    if (isOver(seen)) return seen;
    const lines = progress(seen);
    if (Date.now() >= deadline) {
      const heading = `Stopped waiting after ${formatDuration(timeoutMs)}. Nothing was undone.`;
      throw new Error([heading, ...lines.map(terminalSafe)].join('\n'));
    }
    for (const line of lines) if (!shown.includes(line)) printNote(`  … ${line}`);
    shown = lines;
    await sleep(Math.min(backoffMs(polls, POLL_BACKOFF), deadline - Date.now()), null, { signal });
  }
}
