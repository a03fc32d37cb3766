/** Names and values as they were on the wire, in order and with duplicates. */
export type Headers = readonly (readonly [name: string, value: string])[];

const HOP_BY_HOP = new Set([
  'connection',
  'http2-settings',
  'keep-alive',
  'proxy-connection',
  'te',
  'transfer-encoding',
  'upgrade',
]);

/** Without these the next hop would take a body for another request, so none can opt out. */
const ESSENTIAL = ['content-length', 'host'];

export const isToken = (text: string): boolean => /^[!#$%&'*+.^`|~\w-]+$/.test(text);

function checkField(name: string, value: string): void {
  if (!isToken(name) || /[^\t\x20-\x7e\x80-\xff]/.test(value)) throw new Error('Invalid header');
}

const isBlank = (character: string | undefined): boolean => character === ' ' || character === '\t';

/** From a line of HTTP/1, less its CRLF. */
export function fieldOf(line: string): [name: string, value: string] {
  const colon = line.indexOf(':');
  // Not trim(), which also takes the byte 0xA0 off a character of UTF-8.
  let start = colon + 1;
  let end = line.length;
  while (isBlank(line[start])) start++;
  while (end > start && isBlank(line[end - 1])) end--;
  const name = line.slice(0, Math.max(colon, 0));
  const value = line.slice(start, end);
  checkField(name, value);
  return [name, value];
}

/** To lines of HTTP/1, each with its CRLF. */
export function linesOf(headers: Headers): string {
  let lines = '';
  for (const [name, value] of headers) {
    checkField(name, value);
    lines += `${name}: ${value}\r\n`;
  }
  return lines;
}

/** From Node's flat list of names and values. */
export function pairsOf(raw: readonly string[]): Headers {
  const pairs: [string, string][] = [];
  for (let i = 0; i < raw.length; i += 2) pairs.push([raw[i]!, raw[i + 1]!]);
  return pairs;
}

/** To Node's flat list. Node garbles a non-ASCII Content-Disposition that follows the length. */
export function rawOf(headers: Headers): string[] {
  const atRisk = valuesOf(headers, 'content-disposition').some((each) => /[\x80-\xff]/.test(each));
  const length = atRisk && headers.find(([name]) => is(name, 'content-length'));
  const raw: string[] = [];
  for (const [name, value] of length ? [...without(headers, 'content-length'), length] : headers) {
    raw.push(name, value);
  }
  return raw;
}

// Lookups take lower-case names. A request makes some twenty, so they are plain loops.

const is = (given: string, name: string): boolean =>
  given.length === name.length && given.toLowerCase() === name;

export function valuesOf(headers: Headers, name: string): string[] {
  const values = [];
  for (const field of headers) if (is(field[0], name)) values.push(field[1]);
  return values;
}

export function valueOf(headers: Headers, name: string): string | undefined {
  for (const field of headers) if (is(field[0], name)) return field[1];
}

/** The members of a comma-separated header, in lower case. */
export function tokensOf(headers: Headers, name: string): string[] {
  const tokens = [];
  for (const value of valuesOf(headers, name)) {
    for (const token of value.includes(',') ? value.split(',') : [value])
      tokens.push(token.trim().toLowerCase());
  }
  return tokens;
}

export const without = (headers: Headers, ...names: string[]): Headers =>
  headers.filter((field) => !names.some((name) => is(field[0], name)));

/** Drops what describes one connection and not the message. */
export function endToEnd(headers: Headers): Headers {
  const named = tokensOf(headers, 'connection').filter(
    (name) => !HOP_BY_HOP.has(name) && !ESSENTIAL.includes(name),
  );
  const nominated = named.length > 0 ? new Set(named) : undefined;
  return headers.filter((field) => {
    const name = field[0].toLowerCase();
    return !HOP_BY_HOP.has(name) && !nominated?.has(name);
  });
}
