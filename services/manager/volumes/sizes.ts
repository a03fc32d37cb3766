// Holding volumes to their size where the storage does not. A sandbox writes to its mount directly,
// and no mount can be made read-only while a file in it is open for writing. So it is paused.
import type { Sandbox } from '../../../crds/sandbox.ts';
import { BY_MOUNTED_CLAIM } from '../../domain/sandbox/claim-record.ts';
import { pausePatch } from '../../domain/sandbox/deadlines.ts';
import { idOf } from '../../domain/sandbox/id.ts';
import { stateOf } from '../../domain/sandbox/lifecycle.ts';
import { quotaExceeded } from '../../platform/errors.ts';
import { formatBytes } from '../../platform/kube/quantity.ts';
import { keyOf } from '../../platform/kube/resources.ts';
import type { Store } from '../../platform/kube/store.ts';
import { log } from '../../platform/telemetry/log.ts';
import type { VolumeUsage } from '../../protocol/volume-server.ts';
import { every } from '../every.ts';
import { readUsage } from './relay.ts';
import type { VolumeServers } from './servers.ts';
import { isLiveVolume, volumeIdOf, volumeNameOf, type Volume } from '../../domain/volume.ts';

/** Marks a volume that was found over its size. Only such a one is measured before a sandbox gets it. */
const OVERFULL = 'sandbar.dev/volume-overfull';
/** The content API can fill a volume to the brim, and that must pause nothing. */
const TOLERANCE = 1.05;
const MEASURE_EVERY_MS = 10_000;

const isOverfull = ({ usedBytes, maxBytes, isEnforced }: VolumeUsage): boolean =>
  !isEnforced && usedBytes > maxBytes * TOLERANCE;

const isMarked = ({ metadata }: Volume): boolean => OVERFULL in metadata.annotations;
const isRunning = (sandbox: Sandbox): boolean => stateOf(sandbox, Date.now()) === 'running';

/** Measures the volumes that running sandboxes mount. Every replica does, and each write can be made twice. */
export class VolumeSizes {
  /** The IDs of the volumes that are being measured, and of those whose storage needs no help. */
  readonly #skipped = new Set<string>();

  constructor(
    private readonly sandboxes: Store<Sandbox>,
    private readonly claims: Store<Volume>,
    private readonly servers: VolumeServers,
    private readonly signal: AbortSignal,
  ) {
    const checkAll = () => Promise.all([...claims.all()].map((volume) => this.#check(volume)));
    every(MEASURE_EVERY_MS, 'measure volumes', checkAll, signal);
  }

  /** Throws if the volume with this claim's key is over its size. */
  async requireRoom(claimKey: string): Promise<void> {
    // Live, since another replica may just have marked it.
    const volume = await this.claims.read(claimKey);
    if (!isLiveVolume(volume) || !isMarked(volume)) return;
    const usage = await this.#measure(volume);
    if (!isOverfull(usage)) return;
    throw quotaExceeded(
      `The volume '${volumeNameOf(volume)}' holds at least ${formatBytes(usage.usedBytes)}, and its size is ${formatBytes(usage.maxBytes)}. No sandbox runs with it until you remove files through the volume API`,
    );
  }

  /** The same for all of a sandbox's volumes. */
  async requireRoomFor(sandbox: Sandbox): Promise<void> {
    await Promise.all(BY_MOUNTED_CLAIM(sandbox).map((claimKey) => this.requireRoom(claimKey)));
  }

  async #check(volume: Volume): Promise<void> {
    const id = volumeIdOf(volume);
    const users = () => [...this.sandboxes.find(BY_MOUNTED_CLAIM, keyOf(volume))].filter(isRunning);
    if (this.#skipped.has(id) || !isLiveVolume(volume) || users().length === 0) return;
    this.#skipped.add(id);
    const usage = await this.#measure(volume).finally(() => this.#skipped.delete(id));
    if (usage.isEnforced) this.#skipped.add(id);
    if (!isOverfull(usage)) return;
    const sandboxIds = users().map(idOf);
    log.warn({ volumeId: id, ...usage, sandboxIds }, 'Pausing the sandboxes of an overfull volume');
    const pause = (current: Sandbox) =>
      isRunning(current)
        ? pausePatch(current, Date.now(), { memory: true, forcedBy: 'volume_limit' })
        : undefined;
    await Promise.all(users().map((sandbox) => this.sandboxes.update(sandbox, pause)));
  }

  /** Asks the volume's server, and sets or removes the mark. */
  async #measure(volume: Volume): Promise<VolumeUsage> {
    const usage = await readUsage(await this.servers.connect(volume, this.signal));
    const annotations = { [OVERFULL]: isOverfull(usage) ? 'true' : null };
    await this.claims.update(this.claims.get(keyOf(volume)) ?? volume, (current) =>
      isMarked(current) === isOverfull(usage) ? undefined : { metadata: { annotations } },
    );
    return usage;
  }
}
