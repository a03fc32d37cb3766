import { createHash, randomBytes } from 'node:crypto';
import { z } from 'zod';
import { SEALED_LABEL } from '../../crds/labels.ts';
import type { Keyring } from '../platform/crypto/keyring.ts';
import { DomainError } from '../platform/errors.ts';
import { listByLabel, type Kube } from '../platform/kube/client.ts';
import { hasStatus, ignoring } from '../platform/kube/errors.ts';
import { CONFIG_MAPS, type ConfigMap } from '../platform/kube/resources.ts';
import { Store } from '../platform/kube/store.ts';

/** The labels of a secret's ConfigMap. The value of `format` is the format's version. */
const LABELS = {
  format: SEALED_LABEL.callerSecret,
  owner: 'sandbar.dev/secret-owner',
  id: 'sandbar.dev/secret-id',
};
const ID_PREFIX = 'sec_';
const MAX_SECRETS = 500;

const CALLER_SECRETS_SELECTOR = `${LABELS.format}=1`;

/** A secret's new value, and optionally its new metadata. */
export const SecretChange = z.object({
  value: z.string().max(16_384),
  metadata: z
    .record(z.string(), z.string())
    .refine((given) => JSON.stringify(given).length <= 8192, 'must be at most 8 KiB')
    .optional(),
});

export const NewSecret = SecretChange.extend({
  name: z
    .string()
    .toLowerCase()
    .min(1, 'cannot be empty')
    .max(128, 'must be at most 128 characters')
    .regex(/^[\x20-\x7e]*$/, 'may have only printable ASCII characters')
    .regex(/^[^{}]*$/, 'cannot have "{" or "}"')
    .refine((name) => !name.startsWith(ID_PREFIX), `must not start with ${ID_PREFIX}`),
});

/** All of a secret but its value. */
export interface SecretInfo {
  readonly id: string;
  readonly name: string;
  /** How many values it has had, starting at 1. */
  readonly version: number;
  readonly metadata: Readonly<Record<string, string>>;
  readonly createdAt: string;
  readonly updatedAt: string;
}

const hash = (...parts: string[]): string =>
  createHash('sha256').update(JSON.stringify(parts)).digest('hex').slice(0, 40);
const objectName = (owner: string, name: string) => `sandbar-secret-${hash(owner, name)}`;
const sealedFor = (owner: string, name: string) => `secret ${JSON.stringify([owner, name])}`;
const infoOf = ({ data }: ConfigMap): SecretInfo => JSON.parse(data!.info!);

/**
 * The secrets of E2B callers, each sealed in a ConfigMap of the system namespace. Of several `owners`
 * with a secret of one name, the first is meant.
 */
export class CallerSecrets {
  readonly #store: Store<ConfigMap>;

  constructor(
    private readonly kube: Kube,
    private readonly keyring: Keyring,
    private readonly namespace: string,
  ) {
    this.#store = new Store(kube, CONFIG_MAPS, {
      namespace,
      labelSelector: CALLER_SECRETS_SELECTOR,
    });
  }

  /** Starts the watch that `resolve` reads. No other method needs it. */
  async watch(signal: AbortSignal): Promise<this> {
    await this.#store.sync(signal);
    return this;
  }

  async create(owner: string, given: z.input<typeof NewSecret>): Promise<SecretInfo> {
    const { name, value, metadata = {} } = NewSecret.parse(given);
    if ((await this.#search([owner])).length >= MAX_SECRETS)
      throw new DomainError('invalid', `There are ${MAX_SECRETS} secrets already: delete one`);
    const id = ID_PREFIX + randomBytes(12).toString('hex');
    const now = new Date().toISOString();
    const info = { id, name, version: 1, metadata, createdAt: now, updatedAt: now };
    const labels = { [LABELS.format]: '1', [LABELS.owner]: hash(owner), [LABELS.id]: id };
    const made = await this.kube
      .create(CONFIG_MAPS, {
        metadata: { namespace: this.namespace, name: objectName(owner, name), labels },
        data: this.#dataOf(owner, info, value),
      })
      .catch(ignoring(409));
    if (!made) throw new DomainError('conflict', `There is a secret "${name}" already`);
    return info;
  }

  /** The owners' secrets, sorted by name. */
  async list(owners: readonly string[]): Promise<SecretInfo[]> {
    return (await this.#search(owners)).map(infoOf).sort((a, b) => (a.name < b.name ? -1 : 1));
  }

  async get(owners: readonly string[], idOrName: string): Promise<SecretInfo> {
    return infoOf((await this.#find(owners, idOrName)).stored);
  }

  /** Replaces the value. Metadata that is not given stays. */
  async update(
    owners: readonly string[],
    idOrName: string,
    change: z.input<typeof SecretChange>,
  ): Promise<SecretInfo> {
    const { value, metadata } = SecretChange.parse(change);
    for (;;) {
      const { owner, stored } = await this.#find(owners, idOrName);
      const old = infoOf(stored);
      const info = {
        ...old,
        version: old.version + 1,
        updatedAt: new Date().toISOString(),
        ...(metadata && { metadata }),
      };
      try {
        await this.kube.patch(CONFIG_MAPS, stored, { data: this.#dataOf(owner, info, value) });
        return info;
      } catch (error) {
        if (!hasStatus(error, 404, 409)) throw error;
      }
    }
  }

  async delete(owners: readonly string[], idOrName: string): Promise<void> {
    const { stored } = await this.#find(owners, idOrName);
    await this.kube.delete(CONFIG_MAPS, stored, { evenIfChanged: true });
  }

  /** A secret's value, as the watch last saw it. */
  resolve(owners: readonly string[], given: string): string | undefined {
    const name = given.toLowerCase();
    for (const owner of owners) {
      const data = this.#store.get(`${this.namespace}/${objectName(owner, name)}`)?.data;
      const key = data && this.keyring.get(Number(data.keyVersion));
      if (key) return key.open(data.sealed!, sealedFor(owner, name));
    }
  }

  #dataOf(owner: string, info: SecretInfo, value: string): Record<string, string> {
    const key = this.keyring.current;
    const sealed = key.seal(value, sealedFor(owner, info.name));
    return { info: JSON.stringify(info), keyVersion: String(key.version), sealed };
  }

  #search(owners: readonly string[], ...more: string[]): Promise<ConfigMap[]> {
    const labelSelector = [CALLER_SECRETS_SELECTOR, ...more].join();
    const scope = { namespace: this.namespace, labelSelector };
    const hashes = owners.map((owner) => hash(owner));
    return listByLabel(this.kube, CONFIG_MAPS, scope, LABELS.owner, hashes);
  }

  async #find(owners: readonly string[], idOrName: string) {
    const found = /^sec_[\da-f]{24}$/.test(idOrName)
      ? await this.#search(owners, `${LABELS.id}=${idOrName}`)
      : await this.#named(owners, idOrName.toLowerCase());
    for (const owner of owners) {
      const stored = found.find(({ metadata }) => metadata.labels?.[LABELS.owner] === hash(owner));
      if (stored) return { owner, stored };
    }
    throw new DomainError('notFound', `There is no secret "${idOrName}"`);
  }

  /**
   * The secrets of one name. The first owner's takes one read; the others' are searched only if it
   * has none.
   */
  async #named([first, ...others]: readonly string[], name: string): Promise<ConfigMap[]> {
    const own = await this.kube.get(CONFIG_MAPS, `${this.namespace}/${objectName(first!, name)}`);
    return own ? [own] : (await this.#search(others)).filter((map) => infoOf(map).name === name);
  }
}
