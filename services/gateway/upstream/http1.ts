import type { Exchange, Request } from '../http/exchange.ts';
import { Connection } from './connection.ts';
import type { Dial } from './dial.ts';
import { KeptConnections } from './kept.ts';
import { BODILESS_METHODS } from './request-writer.ts';

const REPEATABLE_METHODS = ['GET', 'HEAD', 'OPTIONS'];

/** Forwards requests to one destination over HTTP/1.1. */
export class Http1Client {
  readonly #kept = new KeptConnections();

  constructor(
    private readonly dial: Dial,
    private readonly keepMsOf: (port: number) => number,
  ) {}

  async forward(exchange: Exchange, request: Request, port: number): Promise<void> {
    const kept = this.#kept.take(port);
    if (kept) {
      try {
        return await this.#forwardOn(kept, exchange, request, port);
      } catch (error) {
        // The server may have closed the connection just as it was taken.
        const repeatable = !request.body && REPEATABLE_METHODS.includes(request.method);
        if (!repeatable || exchange.replied || exchange.signal.aborted) throw error;
      }
    }
    const connection = new Connection(await this.dial(port, exchange.signal));
    await this.#forwardOn(connection, exchange, request, port);
  }

  close(): void {
    this.#kept.close();
  }

  async #forwardOn(connection: Connection, exchange: Exchange, request: Request, port: number) {
    let keepMs = 0;
    try {
      exchange.onAbort(connection.close);
      await exchange.reply(await connection.send(request, exchange));
      // Some servers take the body of a GET for another request, and answer that to the next caller.
      const isOdd = request.body && BODILESS_METHODS.includes(request.method);
      if (!isOdd) keepMs = Math.min(this.keepMsOf(port), connection.reusableMs);
    } finally {
      exchange.onAbort(undefined);
      this.#kept.keep(port, connection, keepMs);
    }
  }
}
