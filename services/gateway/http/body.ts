import type { IncomingMessage, OutgoingMessage } from 'node:http';
import type { Http2Stream } from 'node:http2';
import type { Readable, Writable } from 'node:stream';
import { regularFields, sendFields } from './fields.ts';
import { endToEnd, pairsOf, type Headers } from './headers.ts';

export interface Body {
  readonly stream: Readable;
  /** Once the stream is over: its trailers, or undefined if it was cut short. */
  trailers(): Headers | undefined;
}

export const http1Body = (message: IncomingMessage): Body => ({
  stream: message,
  trailers: () => (message.complete ? endToEnd(pairsOf(message.rawTrailers)) : undefined),
});

export function http2Body(stream: Http2Stream): Body {
  let trailers: Headers = [];
  stream.once('trailers', (_fields: unknown, _flags: number, raw: string[]) => {
    trailers = endToEnd(regularFields(raw));
  });
  // Node ends a stream that was reset as it ends a whole one.
  return { stream, trailers: () => (stream.rstCode ? undefined : trailers) };
}

/** Not flushHeaders(), which in some versions of Node garbles headers that are not ASCII. */
export const flushHead = (message: OutgoingMessage): void => void message.write('', 'latin1');

/**
 * Copies a body with backpressure and resolves to its trailers. It leaves `sink` open, so that
 * a body that was cut short is never passed on as a whole one. It gives up when `carrier`,
 * the connection under `sink`, closes.
 */
export function copy(body: Body, sink: Writable, carrier = sink): Promise<Headers> {
  const { stream } = body;
  return new Promise((resolve, reject) => {
    const settle = (): void => {
      carrier.off('close', settle);
      const trailers = stream.readableEnded && body.trailers();
      if (trailers) resolve(trailers);
      else reject(new Error('The body was cut short'));
    };
    if (stream.destroyed || carrier.destroyed) return settle();
    carrier.once('close', settle);
    stream.once('end', settle).once('close', settle).pipe(sink, { end: false });
  });
}

/** Streams a body into an HTTP/2 stream that was opened with `waitForTrailers`, and ends it. */
export async function copyToHttp2(body: Body, sink: Http2Stream): Promise<void> {
  const trailers = await copy(body, sink);
  if (sink.destroyed) return;
  await new Promise((resolve) => sink.once('wantTrailers', resolve).once('close', resolve).end());
  if (!sink.destroyed) sendFields(trailers, (fields) => sink.sendTrailers(fields));
}
