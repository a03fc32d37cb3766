import type { Reply, RequestHead } from './exchange.ts';
import { valueOf } from './headers.ts';

interface Subject {
  readonly sandboxId?: string;
  readonly port?: number;
}

/** An answer that the gateway gives itself. */
export class Refusal extends Error {
  constructor(
    readonly status: number,
    message: string,
    readonly subject: Subject = {},
  ) {
    super(message);
  }
}

export const idleTooLong = () => new Refusal(504, 'Nothing was sent within the idle timeout');

const escapeHtml = (text: string): string =>
  text.replace(/[&<>"']/g, (character) => `&#${character.charCodeAt(0)};`);

function page({ message, subject: { sandboxId, port } }: Refusal): string {
  const facts = [sandboxId && `Sandbox ${sandboxId}`, port && `port ${port}`].filter(Boolean);
  return `<!doctype html>
<html lang="en">
<meta name="viewport" content="width=device-width">
<title>${escapeHtml(message)}</title>
<body style="font-family: system-ui; margin: 20vh auto; max-width: 36em; padding: 1em">
<h1>${escapeHtml(message)}</h1>
<p>${escapeHtml(facts.join(', '))}</p>
</html>
`;
}

// Browsers send Sec-Fetch-Mode only to secure origins.
function isNavigation({ headers }: RequestHead): boolean {
  const mode = valueOf(headers, 'sec-fetch-mode');
  return mode ? mode === 'navigate' : (valueOf(headers, 'accept')?.includes('text/html') ?? false);
}

export function render(refusal: Refusal, request: RequestHead): { type: string; text: string } {
  const { status: code, message, subject } = refusal;
  if (code === 400) return { type: 'text/plain', text: `${message}\n` };
  if (isNavigation(request)) return { type: 'text/html', text: page(refusal) };
  const { sandboxId, port } = subject;
  return { type: 'application/json', text: JSON.stringify({ sandboxId, message, port, code }) };
}

export function replyOf(refusal: Refusal, request: RequestHead): Reply {
  const { type, text } = render(refusal, request);
  const bytes = Buffer.from(text);
  return {
    status: refusal.status,
    headers: [
      ['Content-Type', `${type}; charset=utf-8`],
      ['Content-Length', `${bytes.length}`],
      ['Cache-Control', 'no-store'],
      ['X-Content-Type-Options', 'nosniff'],
      // An SDK in a browser has to read the 502 to know that its sandbox is gone.
      ['Access-Control-Allow-Origin', '*'],
    ],
    body: bytes,
  };
}
