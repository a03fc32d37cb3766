import { randomUUID } from 'node:crypto';
import { isIP, type LookupFunction } from 'node:net';
import { Agent, request, type Dispatcher } from 'undici';
import {
  signWebhookPayload,
  webhookHeaders,
  webhookPayload,
} from '../../domain/events/e2b-format.ts';
import type { LifecycleEvent } from '../../domain/events/event.ts';
import {
  whyNotCallable,
  type AddressFilter,
  type DeliveryAttempt,
  type DeliveryErrorClass,
  type EventWebhook,
} from '../../domain/events/webhook.ts';
import { askDns } from '../../platform/dns.ts';
import { messageOf } from '../../platform/errors.ts';

const TIMEOUT_MS = 10_000;
/** How much is kept of a response's body, of its headers, and of an error's message. */
const KEPT_CHARS = 256;

type ResolveName = (name: string) => Promise<string[]>;

class NoAddress extends Error {}

/**
 * A lookup that gives the socket only addresses that were checked, so a name cannot change its
 * answer in between.
 */
const checkedLookup =
  (resolve: ResolveName, mayCall: AddressFilter): LookupFunction =>
  (name, _options, answer) =>
    void resolve(name).then((addresses) => {
      const open = addresses.filter(mayCall).map((address) => ({ address, family: isIP(address) }));
      // One message for both, or it would tell which Services the cluster has.
      const problem = `${name} does not resolve to a public address, or one in events.webhookRanges`;
      answer(open.length > 0 ? null : new NoAddress(problem), open);
    });

const failure = (kind: DeliveryErrorClass, message: string) => ({
  error: { class: kind, message: message.slice(0, KEPT_CHARS) },
});

/** Reads the status of a response, and as much of the rest as is kept. */
async function readStart({ statusCode, headers, body }: Dispatcher.ResponseData) {
  let text = '';
  let room = KEPT_CHARS;
  try {
    for await (const chunk of body) if ((text += chunk).length >= KEPT_CHARS) break;
  } catch {
    // The status has decided already.
  }
  const fitting = Object.entries(headers).filter((each) => (room -= `${each}`.length) >= 0);
  const kept = JSON.stringify(Object.fromEntries(fitting));
  return { status: statusCode, headers: kept, body: text.slice(0, KEPT_CHARS) };
}

/** Posts events to one webhook, over connections of its own. It follows no redirect. */
export class WebhookClient {
  readonly #agent: Agent;

  constructor(
    private readonly webhook: EventWebhook,
    private readonly mayCall: AddressFilter,
    resolve = askDns,
  ) {
    const lookup = checkedLookup(resolve, mayCall);
    this.#agent = new Agent({ connect: { lookup, autoSelectFamily: true, timeout: TIMEOUT_MS } });
  }

  /** Posts one event, and says how that went. It never throws. */
  async send(event: LifecycleEvent): Promise<DeliveryAttempt> {
    const id = randomUUID();
    const atMs = Date.now();
    const { url } = this.webhook;
    const outcome = await this.#post(id, webhookPayload(event, this.webhook.teamId));
    return { id, sequence: event.sequence, url, atMs, durationMs: Date.now() - atMs, ...outcome };
  }

  close(): Promise<void> {
    return this.#agent.destroy();
  }

  async #post(
    attemptId: string,
    body: string,
  ): Promise<Pick<DeliveryAttempt, 'response' | 'error'>> {
    const { id, url, secret } = this.webhook;
    const refusal = whyNotCallable(url, this.mayCall);
    if (refusal) return failure('request_error', refusal);
    const headers = webhookHeaders(id, attemptId, signWebhookPayload(secret, body));
    const signal = AbortSignal.timeout(TIMEOUT_MS);
    try {
      const response = await readStart(
        await request(url, { method: 'POST', headers, body, signal, dispatcher: this.#agent }),
      );
      if (response.status < 300) return { response };
      return { response, ...failure('http_error', `It answered with status ${response.status}`) };
    } catch (error) {
      if (signal.aborted) return failure('timeout', `No answer in ${TIMEOUT_MS / 1000} s`);
      return failure(
        error instanceof NoAddress ? 'dns_error' : 'transport_error',
        messageOf(error),
      );
    }
  }
}
