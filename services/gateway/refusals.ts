import { headerValue } from '../platform/http/headers.ts';
import type { GatewayReply, RequestHead } from './http/exchange.ts';

/** What a refusal is about. Its reply names these. */
interface RefusalSubject {
  readonly sandboxId?: string;
  readonly port?: number;
}

/** An error that the gateway answers itself, in place of a sandbox's reply. */
export class GatewayRefusal extends Error {
  constructor(
    readonly status: number,
    message: string,
    readonly subject: RefusalSubject = {},
  ) {
    super(message);
  }
}

export const idleTooLong = () =>
  new GatewayRefusal(504, 'Nothing was sent within the idle timeout');

const escapeHtml = (text: string): string =>
  text.replace(/[&<>"']/g, (character) => `&#${character.charCodeAt(0)};`);

function renderPage({ message, subject: { sandboxId, port } }: GatewayRefusal): string {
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

/** Whether a browser is loading a page. Browsers send Sec-Fetch-Mode only to secure origins. */
function isNavigation({ headers }: RequestHead): boolean {
  const mode = headerValue(headers, 'sec-fetch-mode');
  return mode
    ? mode === 'navigate'
    : (headerValue(headers, 'accept')?.includes('text/html') ?? false);
}

/**
 * A refusal's body: plain text for a 400, HTML for a browser's navigation, and otherwise E2B's
 * JSON.
 */
export function renderRefusal(
  refusal: GatewayRefusal,
  request: RequestHead,
): { type: string; text: string } {
  const { status: code, message, subject } = refusal;
  if (code === 400) return { type: 'text/plain', text: `${message}\n` };
  if (isNavigation(request)) return { type: 'text/html', text: renderPage(refusal) };
  const { sandboxId, port } = subject;
  return { type: 'application/json', text: JSON.stringify({ sandboxId, message, port, code }) };
}

/** The whole reply that tells a caller of a refusal. */
export function refusalReply(refusal: GatewayRefusal, request: RequestHead): GatewayReply {
  const { type, text } = renderRefusal(refusal, request);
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

// SDKs match "was not found" and "port is not open" to choose which error to throw.

const NOT_FOUND = 'The sandbox was not found';

/** The sandbox is unknown, unclaimed, not yet running, paused or ended. */
export const noSuchSandbox = (sandboxId: string) =>
  new GatewayRefusal(502, NOT_FOUND, { sandboxId });

/**
 * The sandbox's pod no longer has the address that we know. Nothing was sent, so the request can be
 * tried again.
 */
export class SandboxMoved extends GatewayRefusal {
  constructor(sandboxId: string) {
    super(502, NOT_FOUND, { sandboxId });
  }
}

export const mayNotWake = (sandboxId: string) =>
  new GatewayRefusal(403, 'The sandbox is paused, and only its access token resumes it', {
    sandboxId,
  });

export const notAwake = (sandboxId: string) =>
  new GatewayRefusal(503, 'The sandbox is paused, and could not be resumed in time', { sandboxId });

// The caller may be a stranger at a public port, so it is not told the figures.
export const noQuotaToResume = (sandboxId: string, whose: 'owner' | 'team') =>
  new GatewayRefusal(
    429,
    `The sandbox is paused, and its ${whose} has reached the maximum number of concurrent sandboxes that its quota has room for`,
    {
      sandboxId,
    },
  );

export const tooManyHeld = (sandboxId: string) =>
  new GatewayRefusal(429, 'Too many requests are waiting for a sandbox to resume', { sandboxId });

/** Nothing listens on the port. Nothing was sent, so the request can be tried again. */
export class PortClosed extends GatewayRefusal {
  constructor(sandboxId: string, port: number) {
    super(502, 'The sandbox is running but port is not open', { sandboxId, port });
  }
}

export const badReply = (sandboxId: string, port: number) =>
  new GatewayRefusal(502, 'The sandbox sent no valid HTTP reply', { sandboxId, port });

export const noTlsReply = (sandboxId: string, port: number) =>
  new GatewayRefusal(
    502,
    'The port is in httpsPorts, but the TLS handshake with its server failed',
    { sandboxId, port },
  );

export const tooManyForSandbox = (sandboxId: string) =>
  new GatewayRefusal(429, 'The sandbox has too many open connections', { sandboxId });

/** Too many requests are looking for a sandbox by a token or a signature. */
export const tooManySearches = () =>
  new GatewayRefusal(429, 'Too many requests that name no sandbox are waiting. Try again');

export const podUnreadable = (sandboxId: string) =>
  new GatewayRefusal(503, "The gateway is not allowed to read the sandbox's pod", { sandboxId });

export const managerUnreachable = () => new GatewayRefusal(502, 'The API did not answer');
