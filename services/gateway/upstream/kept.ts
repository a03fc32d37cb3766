import type { Connection } from './connection.ts';

const MAX_KEPT = 64;
const SWEEP_MS = 500;

interface Entry {
  readonly port: number;
  readonly connection: Connection;
  readonly untilMs: number;
}

const isUsable = ({ connection, untilMs }: Entry): boolean =>
  connection.reusableMs > 0 && performance.now() < untilMs;

/** The idle HTTP/1.1 connections to one destination. */
export class KeptConnections {
  readonly #entries: Entry[] = [];
  /** One timer for them all, since a timer for each would be set and cleared on every request. */
  #sweeper?: NodeJS.Timeout;
  #closed = false;

  keep(port: number, connection: Connection, forMs: number): void {
    if (this.#closed || forMs <= 0) return connection.close();
    const count = this.#entries.push({ port, connection, untilMs: performance.now() + forMs });
    if (count > MAX_KEPT) this.#entries.shift()!.connection.close();
    this.#sweeper ??= setInterval(() => this.#sweep(), SWEEP_MS);
  }

  take(port: number): Connection | undefined {
    const index = this.#entries.findLastIndex((each) => each.port === port && isUsable(each));
    return index < 0 ? undefined : this.#entries.splice(index, 1)[0]!.connection;
  }

  close(): void {
    this.#closed = true;
    this.#sweep();
  }

  #sweep(): void {
    for (const entry of this.#entries.splice(0)) {
      if (!this.#closed && isUsable(entry)) this.#entries.push(entry);
      else entry.connection.close();
    }
    if (this.#entries.length > 0) return;
    clearInterval(this.#sweeper);
    this.#sweeper = undefined;
  }
}
