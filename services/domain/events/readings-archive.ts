import { randomUUID } from 'node:crypto';
import { LRUCache } from 'lru-cache';
import type { EventArchive } from './archive.ts';
import type { PodRef } from './event.ts';

/** The size at which a batch is full. A reader fetches the whole of one. */
const BATCH_CHARS = 2 ** 19;

/** A pod's logs and metrics as its node's agent packed them. Only `unpackReadings` looks inside. */
export interface PackedReadings {
  readonly pod: PodRef;
  readonly packed: string;
}

/** With the node in it, so that no agent can speak for a pod of another's. */
const idOfPod = ({ node, uid }: PodRef): string => `${node}/${uid}`;

/** The last logs and metrics of pods that are gone, in batches beside the archived events. Only the leading controller writes it. */
export class ReadingsArchive {
  readonly #found = new LRUCache<string, string>({
    maxSize: 2 ** 22,
    sizeCalculation: (packed) => packed.length + 1,
  });

  constructor(private readonly archive: EventArchive) {}

  async get(pod: PodRef, signal: AbortSignal): Promise<string | undefined> {
    const id = idOfPod(pod);
    if (this.#found.has(id) || !this.archive.exists) return this.#found.get(id);
    const [name] = await this.#locator.find(id, signal);
    const packed = name && (await this.#batches.get(name, signal))?.[id];
    if (packed) this.#found.set(id, packed);
    return packed;
  }

  /** Resolves once readers can find them all. */
  async add(all: readonly PackedReadings[], expiresAtMs: number, signal: AbortSignal) {
    const batches: Record<string, string>[] = [];
    let room = 0;
    for (const { pod, packed } of all) {
      if (packed.length >= room) {
        batches.push({});
        room = BATCH_CHARS;
      }
      batches.at(-1)![idOfPod(pod)] = packed;
      room -= packed.length;
    }
    const locations = [];
    for (const batch of batches) {
      const object = await this.#batches.put(randomUUID(), expiresAtMs, batch, signal);
      locations.push(...Object.keys(batch).map((id) => ({ id, object, expiresAtMs })));
    }
    await this.#locator.add(locations, signal);
  }

  async deleteExpired(now: number, signal?: AbortSignal): Promise<void> {
    await this.#batches.deleteExpired(now);
    await this.#locator.deleteExpired(now, signal);
  }

  get #batches() {
    return this.archive.expiringFolder<Record<string, string>>('readings-v1');
  }

  get #locator() {
    return this.archive.locator('readings-by-pod');
  }
}
