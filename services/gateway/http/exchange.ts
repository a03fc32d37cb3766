import type { Duplex } from 'node:stream';
import { headerValue, type HeaderList } from '../../platform/http/headers.ts';
import { idsFrom } from '../../platform/telemetry/request.ts';
import type { MessageBody } from './body.ts';

/**
 * A request's method, target and headers, in either version of HTTP. The headers are end-to-end,
 * and include `Host`.
 */
export interface RequestHead {
  readonly method: string;
  /** The path and the query, not decoded. */
  readonly path: string;
  readonly headers: HeaderList;
}

/** A caller's request, with what the next hop needs to know of the headers that were dropped. */
export interface GatewayRequest extends RequestHead {
  readonly body?: MessageBody;
  /** The `:scheme` of an HTTP/2 request. Undefined means HTTP/1. */
  readonly scheme?: string;
  /** The protocols that the caller asks to switch to. */
  readonly upgrade?: string;
  /** How an HTTP/1.1 body of unknown length was encoded. */
  readonly transferEncoding?: string;
  readonly acceptsTrailers: boolean;
  /** Set for a command's stream: the runtime is offered receipts for its messages. */
  readonly offersReceipts?: boolean;
}

/** A reply for the caller, from a sandbox, the manager or the gateway itself. */
export interface GatewayReply {
  readonly status: number;
  readonly statusText?: string;
  readonly headers: HeaderList;
  /** A stream, or a Buffer if all of the body has arrived. */
  readonly body?: MessageBody | Buffer;
  /** The connection itself, after a 101. */
  readonly tunnel?: Duplex;
}

/**
 * Connect's last message, for a command's output that ends before the command does. Clients such as
 * Harbor connect again if it has no error, and give up if it has one.
 */
export interface CommandInterruption {
  readonly error?: { readonly code: 'unavailable'; readonly message: string };
}

/** One request, and the way back to its caller. */
export interface Exchange {
  readonly request: GatewayRequest;
  /** Fires when the exchange is ended early: the caller has left, or `abort` was called. */
  readonly signal: AbortSignal;
  /** Whether it is too late to send another status. */
  readonly replied: boolean;
  /** If set, it rewrites the headers of the reply. */
  filterHeaders?: (headers: HeaderList) => HeaderList;
  /** If set, its reply may take longer to begin than a connection may be silent. */
  isPatient?: boolean;
  /** If set, it lasts as long as a command runs, and a gateway that stops waits longer for it. */
  isCommand?: boolean;
  /** Set while the reply is a command's output. It ends that in good order, so that none is lost. */
  interrupt?: (why: CommandInterruption) => void;
  abort(reason: Error): void;
  /** Sets the one listener that is told what `signal` tells, at far less cost. */
  onAbort(listener: (() => void) | undefined): void;
  /** Passes on a `100 Continue`. */
  proceed(): void;
  /** Resolves when all of the reply is on its way. */
  reply(reply: GatewayReply): Promise<void>;
  /** Breaks off, in a way that the caller cannot take for the end of a reply. */
  cut(): void;
}

/** The reason with which an exchange is aborted when its caller hangs up. */
export const callerLeft = new Error('The caller left');

/**
 * An AbortController that makes its signal only when asked for it, since that is costly and few
 * requests need one. It also takes one plain listener.
 */
export class LazyAbortController {
  #controller?: AbortController;
  #reason?: Error;
  #listener?: () => void;

  get signal(): AbortSignal {
    this.#controller ??= new AbortController();
    if (this.#reason) this.#controller.abort(this.#reason);
    return this.#controller.signal;
  }

  onAbort(listener: (() => void) | undefined): void {
    this.#listener = listener;
    if (this.#reason) listener?.();
  }

  abort(reason: Error): void {
    if (this.#reason) return;
    this.#reason = reason;
    this.#controller?.abort(reason);
    this.#listener?.();
  }
}

const requestIds = new WeakMap<Exchange, ReturnType<typeof idsFrom>>();

/**
 * A request's ID and trace context. They are made only once something goes wrong or has to wait, so
 * a request that passes pays nothing.
 */
export function requestIdsOf(exchange: Exchange): ReturnType<typeof idsFrom> {
  const ids =
    requestIds.get(exchange) ?? idsFrom((name) => headerValue(exchange.request.headers, name));
  requestIds.set(exchange, ids);
  return ids;
}

const MAX_INTERIM_REPLIES = 100;

/**
 * Makes the listener for the 1xx replies to one request. It passes on the first `100 Continue`, and
 * calls `cancel` at too many, since nothing slows their sender.
 */
export function interimReplies(exchange: Exchange, cancel: () => void): (status: number) => void {
  let count = 0;
  let proceeded = false;
  return (status) => {
    if (++count > MAX_INTERIM_REPLIES) return cancel();
    if (status !== 100 || proceeded) return;
    proceeded = true;
    exchange.proceed();
  };
}
