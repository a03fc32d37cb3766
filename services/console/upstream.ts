// The console's client of the manager, and of the gateway.
import { Agent, type Dispatcher } from 'undici';
import type { OwnCertificate } from '../platform/crypto/tls-files.ts';
import { DomainError, messageOf } from '../platform/errors.ts';
import { log } from '../platform/telemetry/log.ts';
import { onwardHeaders } from '../platform/telemetry/request.ts';

/** An upstream's refusal, which the browser gets with the same status. */
export class UpstreamError extends Error {
  constructor(
    readonly status: number,
    message: string,
    /** Its `error_code`. */
    readonly reason?: string,
  ) {
    super(message);
  }
}

/** A request to an upstream. Its `path` includes the query. */
export interface UpstreamRequest<Body = Dispatcher.RequestOptions['body']> {
  /** @default GET */
  readonly method?: string;
  readonly path: string;
  readonly headers?: Readonly<Record<string, string>>;
  readonly body?: Body;
  readonly signal?: AbortSignal;
}

/** How to tell that a server is the one that is meant. */
export interface Trust {
  /** The console's own certificate, whose CA signs the other services' too. */
  readonly certificate: () => OwnCertificate;
  readonly servername: string;
}

/** A save can take many minutes and a stream can be silent for hours, so only the browser ends a call. */
const PATIENT = { headersTimeout: 0, bodyTimeout: 0 };

/** One of our services, as the console calls it. With `trust`, all calls are over TLS. */
export class Upstream {
  readonly origin: string;
  readonly #name: string;
  readonly #trust?: Trust;
  #current?: { readonly ca?: string; readonly agent: Agent };

  constructor(name: string, url: URL, trust?: Trust) {
    this.origin = trust ? `https://${url.hostname}:${url.port || 80}` : url.origin;
    this.#name = name;
    this.#trust = trust;
  }

  /** The connections to it. Ask for each call, since a renewed CA brings new ones. */
  get dispatcher(): Dispatcher {
    const ca = this.#trust?.certificate().ca;
    if (!this.#current || this.#current.ca !== ca) {
      void this.#current?.agent.close();
      const connect = { ca, servername: this.#trust?.servername };
      this.#current = { ca, agent: new Agent({ ...PATIENT, connect }) };
    }
    return this.#current.agent;
  }

  /** How a client of one's own is to check it. Undefined without TLS. */
  get tls(): { ca?: string; servername: string } | undefined {
    const trust = this.#trust;
    return trust && { ca: trust.certificate().ca, servername: trust.servername };
  }

  /** Gives the reply, whatever its status. The caller must read or destroy its body. */
  async request({ method = 'GET', ...request }: UpstreamRequest): Promise<Dispatcher.ResponseData> {
    // Else undici would take the name for TLS from a `Host` header.
    const options = { origin: this.origin, servername: this.#trust?.servername, method };
    try {
      return await this.dispatcher.request({ ...options, ...request });
    } catch (error) {
      request.signal?.throwIfAborted();
      log.warn({ upstream: this.#name, problem: messageOf(error) }, 'Cannot reach an upstream');
      throw new DomainError('unavailable', `The console cannot reach the ${this.#name}`);
    }
  }

  /** Sends and reads JSON, and throws an `UpstreamError` for a refusal. It trusts the reply's size. */
  async json<Reply>({ body, headers, ...request }: UpstreamRequest<object>): Promise<Reply> {
    const reply = await this.request({
      ...request,
      headers: { 'content-type': 'application/json', ...onwardHeaders(), ...headers },
      body: body && JSON.stringify(body),
    });
    const text = await reply.body.text();
    if (reply.statusCode < 300) return text ? JSON.parse(text) : (undefined as Reply);
    const isJson = String(reply.headers['content-type']).startsWith('application/json');
    const { message, error_code }: Partial<Record<string, string>> = isJson ? JSON.parse(text) : {};
    throw new UpstreamError(
      reply.statusCode,
      message ?? `The ${this.#name} answered ${reply.statusCode}`,
      error_code,
    );
  }
}
