import { LRUCache } from 'lru-cache';
import pLimit from 'p-limit';
import { z } from 'zod';
import { STORE_BINDING } from '../../../crds/labels.ts';
import type { StoreSettings } from '../../../crds/settings.ts';
import type { Kube } from '../../platform/kube/client.ts';
import { CONFIG_MAPS, SECRETS, type ConfigMap } from '../../platform/kube/resources.ts';
import type { Need } from '../../protocol/agent/grants.ts';
import { digestOf, DnsLabel, hexOf, MANIFEST, StateId } from '../../protocol/saved-state.ts';
import { readServerCa } from '../server-ca.ts';
import { addressOf, Bucket, s3For, type ReadSecret } from './bucket.ts';

/** Stands in for the install that saved a state without a mark, when that may be another one. */
export const UNKNOWN_INSTALL = 'unknown';

const PARALLEL_DELETES = 8;
const PARALLEL_COPIES = 4;
const REMEMBER_HOLD_MS = 60_000;
const REREAD_CA_MS = 60_000;
const CONTENT = /^(manifest\.json|[0-9a-f]{64})$/;
const MARK = /^(?<mark>held-by|orphaned-in)\.(?<install>[a-z0-9]+)$/;
const MARK_BODY = Buffer.from(JSON.stringify({ version: 1 }));

/**
 * An object `<mark>.<install>` in a state's folder. `held-by` says that the install saved the state
 * or refers to it, and `orphaned-in` since when it has found no reference.
 */
type HolderMark = 'held-by' | 'orphaned-in';

/** Names a state in the store. */
export interface StateName {
  readonly namespace: string;
  readonly id: string;
}

/** A state as a listing of the store shows it. */
export interface StoredState extends StateName {
  lastWriteMs: number;
  /** False for a save that is under way, or was abandoned. */
  complete: boolean;
  /** The installs that have marked it `held-by`. */
  readonly holders: string[];
  /** For each install that has marked it `orphaned-in`, since when. */
  readonly orphanedAtMs: Map<string, number>;
}

const folderOf = ({ namespace, id }: StateName): string =>
  `${DnsLabel.parse(namespace)}/${StateId.parse(id)}/`;

/** Saved states, each a folder `<prefix><namespace>/<id>/` of small objects in an S3 bucket. */
export class StateStore {
  readonly address: string;
  readonly bucket: Bucket;
  /** The folders that were marked a moment ago, so that each chunk need not do it again. */
  readonly #held = new Map<string, Promise<void>>();
  readonly #cas = new LRUCache<string, string>({
    max: 1,
    ttl: REREAD_CA_MS,
    fetchMethod: (namespace) => readServerCa(this.kube, namespace),
  });

  constructor(
    private readonly kube: Kube,
    private readonly settings: StoreSettings,
    readSecret: ReadSecret = async (key) => (await kube.get(SECRETS, key))?.data,
  ) {
    this.address = addressOf(settings);
    this.bucket = new Bucket(
      s3For(settings, readSecret, () => this.ca()),
      settings,
    );
  }

  /** The CA that vouches for the bundled store. Any other store needs one of the usual CAs. */
  async ca(): Promise<string | undefined> {
    return this.settings.STORE_IS_BUNDLED
      ? this.#cas.fetch(this.settings.SYSTEM_NAMESPACE)
      : undefined;
  }

  /** Every state, unfinished ones too. Objects that are not ours are left out. */
  list(): Promise<StoredState[]> {
    return this.#statesUnder('');
  }

  /** The size of all objects of a namespace's states whose IDs begin with `idPrefix`. */
  async bytesIn(namespace: string, idPrefix: string): Promise<number> {
    let total = 0;
    for await (const { bytes } of this.bucket.list(`${DnsLabel.parse(namespace)}/${idPrefix}`))
      total += bytes;
    return total;
  }

  async inspect(state: StateName): Promise<StoredState | undefined> {
    return (await this.#statesUnder(folderOf(state)))[0];
  }

  /**
   * Deletes a state. Removing what is gone succeeds. Pods that have started from the state keep
   * their files.
   */
  async remove(namespace: string, id: string): Promise<void> {
    const folder = folderOf({ namespace, id });
    this.#held.delete(folder);
    await this.bucket.delete(folder + MANIFEST);
    const content: string[] = [];
    const marks: string[] = [];
    for await (const { name } of this.bucket.list(folder)) {
      (MARK.test(name) ? marks : content).push(folder + name);
    }
    // Marks go last, so that what a crash leaves is still known to be ours.
    for (const keys of [content, marks]) {
      await pLimit(PARALLEL_DELETES).map(keys, (key) => this.bucket.delete(key));
    }
  }

  /** Writes one object of a state, after marking the state as this install's. */
  async write(state: StateName, name: string, body: Buffer, signal?: AbortSignal): Promise<void> {
    if (name === MANIFEST) await this.#checkBinding();
    await this.#hold(state, signal);
    await this.bucket.put(folderOf(state) + name, body, signal);
    if (name === MANIFEST) this.#held.delete(folderOf(state));
  }

  /** Copies the objects of a state that another namespace lacks. The manifest goes last, since it makes the copy complete. */
  async copy(from: StateName, namespace: string, signal?: AbortSignal): Promise<void> {
    const to = { namespace, id: from.id };
    const [wanted, there] = await Promise.all([this.#contentOf(from), this.#contentOf(to)]);
    const copyObject = async (name: string): Promise<void> => {
      if (there.has(name)) return;
      const body = await this.read(from, name, signal);
      if (!body) throw new Error(`the state ${folderOf(from)} has been removed`);
      await this.write(to, name, body, signal);
    };
    wanted.delete(MANIFEST);
    await pLimit(PARALLEL_COPIES).map(wanted, copyObject);
    await copyObject(MANIFEST);
  }

  async #contentOf(state: StateName): Promise<Set<string>> {
    const names = new Set<string>();
    for await (const { name } of this.bucket.list(folderOf(state))) {
      if (CONTENT.test(name)) names.add(name);
    }
    return names;
  }

  async read(state: StateName, name: string, signal?: AbortSignal): Promise<Buffer | undefined> {
    if (name === MANIFEST) await this.#checkBinding();
    return this.bucket.get(folderOf(state) + name, signal);
  }

  /**
   * A URL for one request on a state's manifest or one of its chunks, after the checks and the mark
   * that `read` and `write` make.
   */
  async presign(state: StateName, { method, name }: Need, signal?: AbortSignal): Promise<string> {
    if (!CONTENT.test(name)) throw new Error(`${JSON.stringify(name)} is no part of a saved state`);
    if (name === MANIFEST) await this.#checkBinding();
    if (method === 'PUT') await this.#hold(state, signal);
    if (method === 'PUT' && name === MANIFEST) this.#held.delete(folderOf(state));
    return this.bucket.presign(method, folderOf(state) + name);
  }

  mark(state: StateName, mark: HolderMark, install: string, signal?: AbortSignal): Promise<void> {
    return this.bucket.put(`${folderOf(state)}${mark}.${install}`, MARK_BODY, signal);
  }

  unmark(state: StateName, mark: HolderMark, install: string): Promise<void> {
    return this.bucket.delete(`${folderOf(state)}${mark}.${install}`);
  }

  /** Takes away an install's marks, and leaves the state to those that still hold it. */
  async release(state: StateName, install: string): Promise<void> {
    await this.unmark(state, 'orphaned-in', install);
    await this.unmark(state, 'held-by', install);
  }

  #hold(state: StateName, signal?: AbortSignal): Promise<void> {
    const folder = folderOf(state);
    const known = this.#held.get(folder);
    if (known) return known;
    const marking = this.#checkBinding().then(async (install) => {
      if (install) await this.mark(state, 'held-by', install, signal);
    });
    const forget = () => this.#held.get(folder) === marking && this.#held.delete(folder);
    marking.then(() => setTimeout(forget, REMEMBER_HOLD_MS).unref(), forget);
    this.#held.set(folder, marking);
    return marking;
  }

  /** Gives the install's ID. Refuses a store that the controller has not accepted as the install's. */
  async #checkBinding(): Promise<string | undefined> {
    if (!this.settings.STORE_IS_BOUND) return undefined;
    const binding = await readBinding(this.kube, this.settings.SYSTEM_NAMESPACE);
    if (!binding || binding.address === this.address) return binding?.install;
    throw new Error(
      `this service is set to the state store ${this.address}, but the install's states are in ${binding.address}`,
    );
  }

  async #statesUnder(folder: string): Promise<StoredState[]> {
    const states = new Map<string, StoredState>();
    for await (const listed of this.bucket.list(folder)) {
      const [namespace = '', id = '', name = '', deeper] = (folder + listed.name).split('/');
      const { mark, install } = MARK.exec(name)?.groups ?? {};
      if (deeper !== undefined || !(mark || CONTENT.test(name))) continue;
      if (!DnsLabel.safeParse(namespace).success || !StateId.safeParse(id).success) continue;

      const state: StoredState = states.get(`${namespace}/${id}`) ?? {
        namespace,
        id,
        lastWriteMs: 0,
        complete: false,
        holders: [],
        orphanedAtMs: new Map(),
      };
      states.set(`${namespace}/${id}`, state);
      state.lastWriteMs = Math.max(state.lastWriteMs, listed.writtenMs);
      state.complete ||= name === MANIFEST;
      if (!install) continue;
      if (mark === 'held-by') state.holders.push(install);
      else state.orphanedAtMs.set(install, listed.writtenMs);
    }
    return [...states.values()];
  }
}

const BindingData = z.object({
  version: z.literal('1'),
  /** The store that this install's states are in. */
  address: z.string(),
  /** Counts up here and in the store, which shows a cluster that was copied or rolled back. */
  serial: z.coerce.number().int(),
  /** Changes when that is found, to give the install a new ID. */
  salt: z.string(),
});

/** What ties an install to its store. The controller keeps it in a ConfigMap. */
export interface InstallBinding extends z.output<typeof BindingData> {
  /**
   * The install's ID. It comes from the ConfigMap's UID, so an install that is restored from a
   * backup has another.
   */
  readonly install: string;
  readonly map: ConfigMap;
}

/** Reads the binding from its ConfigMap. */
export function bindingIn(map: ConfigMap): InstallBinding {
  const data = BindingData.parse(map.data);
  const install = hexOf(digestOf(`${map.metadata.uid} ${data.salt}`)).slice(0, 16);
  return { ...data, install, map };
}

/** Fetches the install's binding. Undefined until a controller that writes one has led. */
export async function readBinding(
  kube: Kube,
  namespace: string,
): Promise<InstallBinding | undefined> {
  const map = await kube.get(CONFIG_MAPS, `${namespace}/${STORE_BINDING}`);
  return map && bindingIn(map);
}
