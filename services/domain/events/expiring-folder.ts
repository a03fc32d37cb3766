import { promisify } from 'node:util';
import { gunzip, gzip } from 'node:zlib';
import type { Keyring } from '../../platform/crypto/keyring.ts';
import { log } from '../../platform/telemetry/log.ts';
import type { Bucket } from '../saved-state/bucket.ts';

/** Compresses and seals a text, for the object with this key alone. */
export async function sealObject(keyring: Keyring, key: string, text: string): Promise<Buffer> {
  const packed = await promisify(gzip)(text);
  return Buffer.from(keyring.seal(packed.toString('base64'), key));
}

/**
 * Undoes `sealObject`. Undefined if its master key has been retired, which must not keep other objects
 * from being read.
 */
export async function openObject(keyring: Keyring, key: string, body: Buffer) {
  const sealed = body.toString();
  try {
    return `${await promisify(gunzip)(Buffer.from(keyring.open(sealed, key), 'base64'))}`;
  } catch (err) {
    // This replica has yet to be restarted with that key.
    if (parseInt(sealed) > keyring.current.version) throw err;
    log.warn({ err, object: key }, "Cannot open an object of the events' archive");
    return undefined;
  }
}

/** A folder of sealed JSON in the store. Each object's name begins with the time when it expires. */
export class ExpiringFolder<Value> {
  constructor(
    private readonly bucket: Bucket,
    private readonly keyring: Keyring,
    private readonly path: string,
  ) {}

  /** Writes or replaces an object, and returns its name. */
  async put(id: string, expiresAtMs: number, value: Value, signal?: AbortSignal): Promise<string> {
    const name = `${expiresAtMs}-${id}`;
    const key = this.path + name;
    await this.bucket.put(key, await sealObject(this.keyring, key, JSON.stringify(value)), signal);
    return name;
  }

  async get(name: string, signal?: AbortSignal): Promise<Value | undefined> {
    const body = await this.bucket.get(this.path + name, signal);
    const text = body && (await openObject(this.keyring, this.path + name, body));
    return text ? JSON.parse(text) : undefined;
  }

  /** The objects that have not expired. `version` changes when one is replaced a second later or more. */
  async *list(now: number): AsyncGenerator<{ name: string; version: string }> {
    for await (const { name, writtenMs, bytes } of this.bucket.list(this.path)) {
      if (parseInt(name) > now) yield { name, version: `${writtenMs} ${bytes}` };
    }
  }

  /** The store lists by name, so this reads no further than what has expired. */
  async deleteExpired(now: number): Promise<void> {
    for await (const { name } of this.bucket.list(this.path)) {
      if (parseInt(name) > now) return;
      await this.bucket.delete(this.path + name);
    }
  }
}
