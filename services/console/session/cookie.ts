import { deflateRawSync, inflateRawSync } from 'node:zlib';
import type { Keyring } from '../../platform/crypto/keyring.ts';
import { openTicket, sealTicket } from '../../platform/crypto/ticket.ts';
import { DomainError } from '../../platform/errors.ts';
import type { ConsoleContext } from '../state.ts';

/** Browsers drop a cookie whose name and value have more than 4096 bytes. */
const PART_BYTES = 4000;
const MAX_PARTS = 6;

/**
 * Safari drops a `Secure` cookie on plain HTTP, even from loopback, which is the only place where the
 * console speaks that. There, no sandbox is served under the console's name.
 */
const takesSecureCookies = (ctx: ConsoleContext): boolean =>
  ctx.state.origin.protocol === 'https:' ||
  !/ Version\/[\d.]+ Safari\//.test(ctx.get('User-Agent'));

/**
 * A value that the browser keeps for us, and can neither read nor change. One that is too large for a
 * cookie takes several.
 *
 * Sandboxes are served under sibling hosts, which may set cookies for the whole domain. Browsers take a
 * name that starts with `__Host-` only from this very host, so no sibling can plant or shadow it.
 */
export class SealedCookie<Value> {
  /** Binds a value to this cookie, and has the version of its format. */
  readonly #purpose: string;

  constructor(
    private readonly keyring: Keyring,
    private readonly name: string,
    private readonly sameSite: 'Strict' | 'Lax',
  ) {
    this.#purpose = `cookie ${name} v1`;
  }

  /** The request's value. Undefined if there is none, it has expired, or it is not ours. */
  read(ctx: ConsoleContext): Value | undefined {
    const [first = '', ...rest] = this.#names(ctx).map((name) => ctx.cookies.get(name) ?? '');
    // The count comes first, since a part of an earlier, longer value may be left over.
    const ticket = [first.slice(1), ...rest].slice(0, Number(first[0])).join('');
    const fields = openTicket<{ packed: string }>(this.keyring, this.#purpose, ticket, Date.now());
    return fields && JSON.parse(inflateRawSync(Buffer.from(fields.packed, 'base64')).toString());
  }

  /** Has the browser keep a value. It opens only until `untilMs`, whatever the browser does. */
  write(ctx: ConsoleContext, value: Value, untilMs: number): void {
    const packed = deflateRawSync(JSON.stringify(value)).toString('base64');
    const ticket = sealTicket(this.keyring, this.#purpose, { packed }, untilMs);
    const count = Math.ceil(ticket.length / PART_BYTES);
    if (count > MAX_PARTS) {
      const message = `The session needs ${ticket.length} bytes, and cookies hold ${MAX_PARTS * PART_BYTES}`;
      throw new DomainError('tooLarge', message);
    }
    const seconds = Math.ceil((untilMs - Date.now()) / 1000);
    this.#names(ctx).forEach((name, index) => {
      const part = ticket.slice(index * PART_BYTES, (index + 1) * PART_BYTES);
      if (part) this.#set(ctx, name, index === 0 ? `${count}${part}` : part, seconds);
      else this.#remove(ctx, name);
    });
  }

  clear(ctx: ConsoleContext): void {
    for (const name of this.#names(ctx)) this.#remove(ctx, name);
  }

  #names(ctx: ConsoleContext): string[] {
    const prefix = takesSecureCookies(ctx) ? '__Host-' : '';
    return Array.from({ length: MAX_PARTS }, (_, part) => `${prefix}${this.name}-${part}`);
  }

  #remove(ctx: ConsoleContext, name: string): void {
    if (ctx.cookies.get(name) !== undefined) this.#set(ctx, name, '', 0);
  }

  /** Koa's own setter refuses `Secure` over plain HTTP, which is how an Ingress reaches us. */
  #set(ctx: ConsoleContext, name: string, text: string, seconds: number): void {
    const secure = takesSecureCookies(ctx) ? '; Secure' : '';
    const attributes = `Max-Age=${seconds}; Path=/; HttpOnly; SameSite=${this.sameSite}${secure}`;
    ctx.append('Set-Cookie', `${name}=${text}; ${attributes}`);
  }
}
