import type { Duplex } from 'node:stream';
import type { Body } from './body.ts';
import type { Headers } from './headers.ts';

/** What both versions of HTTP have in common. Its headers are end-to-end, and include `Host`. */
export interface RequestHead {
  readonly method: string;
  /** With the query, and not decoded. */
  readonly path: string;
  readonly headers: Headers;
}

export interface Request extends RequestHead {
  readonly body?: Body;
  /** Set for HTTP/2. */
  readonly scheme?: string;
  /** The protocols that the caller asks to switch to. */
  readonly upgrade?: string;
  /** How an HTTP/1.1 body of unknown length was encoded. */
  readonly transferEncoding?: string;
  readonly acceptsTrailers: boolean;
}

export interface Reply {
  readonly status: number;
  readonly statusText?: string;
  readonly headers: Headers;
  /** A Buffer is the whole of it. */
  readonly body?: Body | Buffer;
  /** The connection itself, after a 101. */
  readonly tunnel?: Duplex;
}

/** One request, and the way back to its caller. */
export interface Exchange {
  readonly request: Request;
  /** Fires when the exchange is ended early: the caller has left, or `abort` was called. */
  readonly signal: AbortSignal;
  /** Whether it is too late to send another status. */
  readonly replied: boolean;
  abort(reason: Error): void;
  /** Sets the one listener that is told what `signal` tells, at far less cost. */
  onAbort(listener: (() => void) | undefined): void;
  /** Passes on a `100 Continue`. */
  proceed(): void;
  /** Resolves when all of the reply is on its way. */
  reply(reply: Reply): Promise<void>;
  /** Breaks off, in a way that the caller cannot take for the end of a reply. */
  cut(): void;
}

export const callerLeft = new Error('The caller left');
