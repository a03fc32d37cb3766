import { setMaxListeners } from 'node:events';
import type { Socket } from 'node:net';
import { Duplex } from 'node:stream';
import { isDeepStrictEqual } from 'node:util';
import type { EgressProxy } from '../../domain/network/egress-proxy.ts';
import type { SandboxView, SourcePod } from '../source-pods.ts';

/** The address and port that a sandbox connected to. */
export interface TunnelTarget {
  readonly address: string;
  readonly port: number;
}

const LINGER_MS = 2000;

/**
 * Reads a finished socket dry before closing it. Closing with bytes unread would send a reset,
 * which could overtake the end of an answer.
 */
function linger(socket: Socket): void {
  if (socket.destroyed) return;
  const timer = setTimeout(() => socket.destroy(), LINGER_MS).unref();
  socket
    .removeAllListeners('data')
    .once('close', () => clearTimeout(timer))
    .resume();
}

/** One connection of a sandbox. Closing it closes all that was opened for it. */
export class Tunnel {
  /** The sandbox's bytes. A plain stream, so that TLS and HTTP can be stacked on it. */
  readonly stream: Duplex;
  readonly #closing = new AbortController();
  readonly #conditions = new Set<(view: SandboxView) => boolean>();
  #route?: { readonly proxy?: EgressProxy };

  constructor(
    readonly source: SourcePod,
    /** Where the sandbox meant to connect. */
    readonly target: TunnelTarget,
    socket: Socket,
    /** Ends the connection so that the sandbox cannot take that for the end of the data. */
    private readonly reset: () => void,
    /** Fires when the service begins to stop. */
    readonly draining: AbortSignal,
  ) {
    const watcher = () => this.#reconsider();
    setMaxListeners(0, this.closed);
    source.watchers.add(watcher);
    this.stream = new Duplex({
      read: () => void socket.resume(),
      writev: (writes, done) => {
        const chunks = writes.map(({ chunk }) => chunk);
        socket.write(chunks.length === 1 ? chunks[0] : Buffer.concat(chunks), done);
      },
      final: (done) => void socket.end(done),
      destroy: (_error, done) => {
        const isComplete = this.stream.writableFinished;
        source.watchers.delete(watcher);
        if (isComplete) linger(socket);
        else this.reset();
        this.#closing.abort(isComplete ? 'complete' : undefined);
        done(null);
      },
    });
    socket
      .on('data', (chunk) => this.stream.push(chunk) || socket.pause())
      .on('end', () => this.stream.push(null))
      .on('close', () => (socket.readableEnded && socket.writableFinished) || this.close());
  }

  get closed(): AbortSignal {
    return this.#closing.signal;
  }

  /** The caller's proxy, if there is one. Once it has been read, a change to it closes the tunnel. */
  get proxy(): EgressProxy | undefined {
    if (!this.#route) {
      const proxy = this.source.view.proxy?.server;
      this.#route = { proxy };
      this.onlyWhile((view) => isDeepStrictEqual(view.proxy?.server, proxy));
    }
    return this.#route.proxy;
  }

  close(): void {
    this.stream.destroy();
  }

  /**
   * Closes the tunnel if new rules make `holds` false. Returns the function that lifts the
   * condition.
   */
  onlyWhile(holds: (view: SandboxView) => boolean): () => void {
    this.#conditions.add(holds);
    // They may have changed while the caller was waiting.
    this.#reconsider([holds]);
    return () => this.#conditions.delete(holds);
  }

  /** Calls `listener` if the service begins to stop while the tunnel is open. */
  onDrain(listener: () => void): void {
    if (this.draining.aborted) return;
    this.draining.addEventListener('abort', listener);
    this.closed.addEventListener('abort', () =>
      this.draining.removeEventListener('abort', listener),
    );
  }

  /** Destroys an upstream connection when the tunnel closes. */
  own(upstream: Socket): void {
    // After an orderly end, the sandbox's last bytes may still be on their way.
    const end = () =>
      this.closed.reason === 'complete' ? upstream.destroySoon() : upstream.destroy();
    if (this.closed.aborted) return void end();
    this.closed.addEventListener('abort', end);
    upstream.once('close', () => this.closed.removeEventListener('abort', end));
  }

  #reconsider(conditions = [...this.#conditions]): void {
    try {
      const { view } = this.source;
      if (!conditions.every((holds) => holds(view))) this.close();
    } catch {
      this.close();
    }
  }
}

/** Joins two connections, each way until it ends. A break on one side breaks the other. */
export function spliceStreams(inner: Duplex, upstream: Duplex, tunnel: Tunnel): void {
  const closeIfBroken = () => upstream.readableEnded || tunnel.close();
  if (upstream.destroyed) closeIfBroken();
  upstream.on('close', closeIfBroken).on('error', () => tunnel.close());
  inner.pipe(upstream).pipe(inner);
}
