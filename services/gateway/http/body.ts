import type { IncomingMessage, OutgoingMessage } from 'node:http';
import type { Http2Stream } from 'node:http2';
import type { Readable, Writable } from 'node:stream';
import { endToEnd, headerPairs, type HeaderList } from '../../platform/http/headers.ts';
import { regularHeaders, sendHttp2Headers } from './header-encoding.ts';

/** The body of a request or a reply, in either version of HTTP. */
export interface MessageBody {
  readonly stream: Readable;
  /** Once the stream is over: its trailers, or undefined if it was cut short. */
  trailers(): HeaderList | undefined;
  /** If it has this, it is told whenever more of its bytes have left this process. */
  onSent?(bytes: number): void;
}

export const http1Body = (message: IncomingMessage): MessageBody => ({
  stream: message,
  trailers: () => (message.complete ? endToEnd(headerPairs(message.rawTrailers)) : undefined),
});

export function http2Body(stream: Http2Stream): MessageBody {
  let trailers: HeaderList = [];
  stream.once('trailers', (_fields: unknown, _flags: number, raw: string[]) => {
    trailers = endToEnd(regularHeaders(raw));
  });
  // Node ends a stream that was reset as it ends a whole one.
  return { stream, trailers: () => (stream.rstCode ? undefined : trailers) };
}

/**
 * Sends a message's head now. It avoids flushHeaders(), which in some versions of Node garbles
 * headers that are not ASCII.
 */
export const flushHead = (message: OutgoingMessage): void => void message.write('', 'latin1');

/** As `pipe`, but it tells the body what has left, and calls `onEnd` once all of it has. */
function pipeAndReport(body: MessageBody, sink: Writable, carrier: Writable, onEnd: () => void) {
  const { stream } = body;
  let writes = 0;
  const endIfSent = () => (stream.readableEnded ? writes === 0 : stream.destroyed) && onEnd();
  sink.on('drain', () => stream.resume());
  stream.once('end', endIfSent).once('close', endIfSent);
  stream.on('data', (bytes: Buffer) => {
    writes++;
    const hasRoom = sink.write(bytes, (error) => {
      // Node may report a write as done when its connection is closed under it.
      if (error || carrier.destroyed) return;
      writes--;
      body.onSent!(bytes.length);
      endIfSent();
    });
    if (!hasRoom) stream.pause();
  });
}

/**
 * Copies a body with backpressure and resolves to its trailers. It leaves `sink` open, so that a
 * body that was cut short is never passed on as a whole one. It rejects when `carrier`, the
 * connection under `sink`, closes.
 */
export function copyBody(body: MessageBody, sink: Writable, carrier = sink): Promise<HeaderList> {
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
    if (body.onSent) return pipeAndReport(body, sink, carrier, settle);
    stream.once('end', settle).once('close', settle).pipe(sink, { end: false });
  });
}

/** Streams a body into an HTTP/2 stream that was opened with `waitForTrailers`, and ends it. */
export async function copyToHttp2(body: MessageBody, sink: Http2Stream): Promise<void> {
  const trailers = await copyBody(body, sink);
  if (sink.destroyed) return;
  await new Promise((resolve) => sink.once('wantTrailers', resolve).once('close', resolve).end());
  if (!sink.destroyed) sendHttp2Headers(trailers, (fields) => sink.sendTrailers(fields));
}
