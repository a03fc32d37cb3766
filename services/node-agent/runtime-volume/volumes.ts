import { createHash, randomBytes } from 'node:crypto';
import { once } from 'node:events';
import { createReadStream, existsSync, openSync } from 'node:fs';
import { cp, link, mkdir, readdir, readFile, rename, rm, writeFile } from 'node:fs/promises';
import { createServer, type Server } from 'node:net';
import { dirname, join, relative } from 'node:path';
import { setTimeout as sleep } from 'node:timers/promises';
import pLimit from 'p-limit';
import { log } from '../../platform/telemetry/log.ts';
import type { StateRef } from '../../protocol/saved-state.ts';
import type { ImageCommand } from '../containerd/cri.ts';

const MAX_CONNECTIONS = 4;
const MIN_INTERVAL_MS = 250;
const REPLY_TIMEOUT_MS = 5000;

/**
 * Writes the reply that the launcher's `parse_reply` reads. Launchers outlive agents, so only add
 * to its format.
 */
export function launchReply({ entrypoint, cmd }: ImageCommand): string {
  const words = [...entrypoint.map((word) => `e${word}`), ...cmd.map((word) => `c${word}`)];
  if (words.some((word) => word.includes('\0'))) throw new Error("The image's command has a NUL");
  return [...words, '.'].map((field) => `${field}\0`).join('');
}

/**
 * Opens the socket on which one pod's launcher waits to be released. Anything in the sandbox can connect
 * to it, so it reads nothing, and answers one caller at a time.
 */
async function listenForLauncher(
  volume: string,
  scratch: string,
  prepare: () => Promise<ImageCommand>,
): Promise<Server> {
  const oneAtATime = pLimit(1);
  const server = createServer({ pauseOnConnect: true }, (socket) => {
    socket.on('error', () => socket.destroy());
    void oneAtATime(async () => {
      try {
        const reply = launchReply(await prepare());
        socket.setTimeout(REPLY_TIMEOUT_MS, () => socket.destroy());
        socket.end(reply, () => socket.destroy());
      } catch (err) {
        log.warn({ err, volume }, 'Cannot release a launcher');
        socket.destroy();
      }
      await sleep(MIN_INTERVAL_MS);
    });
  });
  server.maxConnections = MAX_CONNECTIONS;

  // A volume's path is too long for a socket address.
  const path = join(scratch, randomBytes(6).toString('hex'));
  await once(server.listen({ path, writableAll: true }), 'listening');
  await rename(path, join(volume, 'agent.sock')).catch((error: unknown) => {
    server.close();
    throw error;
  });
  return server;
}

/** The saved state that a pod starts from. */
export interface RestoreRequest extends StateRef {
  /** The pod's emptyDirs, which get the saved files of the same name. */
  readonly emptyDirs: readonly string[];
  /** Whether the container's command is held back for the verb `restore`. */
  readonly awaitsProcesses?: boolean;
}

/**
 * The read-only volume that gives a pod the launcher and the runtime. The agent acts only on pods
 * that have one, so it stands for the sandbox throughout the agent.
 */
export interface RuntimeVolume {
  readonly id: string;
  /** Its folder on the node. */
  readonly path: string;
  readonly podUid: string;
  /** The container whose PID 1 is the launcher. */
  readonly container: string;
  readonly maxProcesses?: number;
  /** Whether it may run containers and mount FUSE. */
  readonly containers?: boolean;
  readonly restore?: RestoreRequest;
}

/** The kubelet's folder for one of a pod's emptyDirs, and the file that it writes once that is set up. */
export function emptyDirOf(kubeletDir: string, { podUid }: RuntimeVolume, name: string) {
  const under = (kind: string) =>
    join(kubeletDir, 'pods', podUid, kind, 'kubernetes.io~empty-dir', name);
  return { folder: under('volumes'), ready: join(under('plugins'), 'ready') };
}

interface VolumeHooks {
  /** Runs each time a launcher of the pod asks to be released, which it is once this resolves. */
  prepare(volume: RuntimeVolume): Promise<ImageCommand>;
  /** Runs when the volume is unpublished. */
  gone(volume: RuntimeVolume): void;
}

const RECORD_VERSION = 1;

/** The agent's folder for temporary files. */
export const scratchIn = (home: string): string => join(home, 'tmp');

/** The runtime volumes of this node's sandboxes. A record on disk carries each across a restart. */
export class RuntimeVolumes {
  readonly #published = new Map<string, { volume: RuntimeVolume; socket: Server }>();

  private constructor(
    private readonly records: string,
    /** A folder for temporary files, which is emptied at each start. */
    readonly scratch: string,
    private readonly runtime: RuntimeFiles,
    private readonly hooks: VolumeHooks,
  ) {}

  /**
   * Installs this agent's runtime under `home`, and takes up the last agent's volumes. `home` must be on
   * the same mount as the pods' folders, since hard links cannot cross mounts.
   */
  static async open(
    home: string,
    runtimeSource: string,
    hooks: VolumeHooks,
  ): Promise<RuntimeVolumes> {
    const records = join(home, 'volumes');
    const scratch = scratchIn(home);
    await rm(scratch, { recursive: true, force: true });
    for (const folder of [records, scratch]) await mkdir(folder, { recursive: true });
    const runtime = await RuntimeFiles.install(runtimeSource, join(home, 'versions'));

    const volumes = new RuntimeVolumes(records, scratch, runtime, hooks);
    for (const id of await readdir(records)) {
      await volumes.#recover(id).catch((err: unknown) => log.warn({ err, id }, 'Lost a volume'));
    }
    return volumes;
  }

  /** The published volumes. Each is the same object for as long as it is published. */
  all(): RuntimeVolume[] {
    return [...this.#published.values()].map(({ volume }) => volume);
  }

  find(podUid: string, container: string): RuntimeVolume | undefined {
    return this.all().find((each) => each.podUid === podUid && each.container === container);
  }

  /**
   * Fills a volume's folder. The kubelet asks again after its own restart, and the sandbox then
   * keeps its version.
   */
  async publish(volume: RuntimeVolume): Promise<void> {
    const draft = join(this.scratch, volume.id);
    await rm(draft, { recursive: true, force: true });
    await writeFile(draft, JSON.stringify({ version: RECORD_VERSION, ...volume }));
    await rename(draft, join(this.records, volume.id));

    if (!existsSync(join(volume.path, 'launcher'))) {
      await this.runtime.linkInto(draft);
      await rename(draft, volume.path);
    }
    if (!this.#published.has(volume.id)) await this.#listen(volume);
  }

  async unpublish(id: string, path: string): Promise<void> {
    const published = this.#published.get(id);
    published?.socket.close();
    if (published) this.hooks.gone(published.volume);
    this.#published.delete(id);
    await rm(path, { recursive: true, force: true });
    await rm(join(this.records, id), { force: true });
  }

  async #recover(id: string): Promise<void> {
    const volume: RuntimeVolume = JSON.parse(await readFile(join(this.records, id), 'utf8'));
    await (existsSync(volume.path) ? this.#listen(volume) : this.unpublish(id, volume.path));
  }

  async #listen(volume: RuntimeVolume): Promise<void> {
    const { id, path } = volume;
    const prepare = () => this.hooks.prepare(volume);
    const socket = await listenForLauncher(path, this.scratch, prepare);
    this.#published.set(id, { volume, socket });
  }
}

/**
 * One version of the runtime, on the node's disk. Sandboxes get hard links to its files, so they
 * share its pages, and an older version lasts exactly as long as a sandbox uses it.
 */
export class RuntimeFiles {
  private constructor(
    private readonly folder: string,
    private readonly files: readonly string[],
  ) {}

  /** Copies the runtime from our image into `versions`, unless it is there already. */
  static async install(source: string, versions: string): Promise<RuntimeFiles> {
    const files = await filesUnder(source);
    const version = await hashOf(source, files);
    const folder = join(versions, version);
    await mkdir(versions, { recursive: true });
    for (const other of await readdir(versions)) {
      if (other !== version) await rm(join(versions, other), { recursive: true });
    }
    if (!existsSync(folder)) {
      await cp(source, `${folder}.partial`, { recursive: true });
      await rename(`${folder}.partial`, folder);
    }
    // Root in a sandbox owns these files, and a write lease on one would stall every other sandbox
    // that opens it. The kernel grants none while anyone else has the file open, so we never close them.
    for (const file of files) openSync(join(folder, file), 'r');
    return new RuntimeFiles(folder, files);
  }

  async linkInto(target: string): Promise<void> {
    for (const folder of new Set(this.files.map(dirname))) {
      await mkdir(join(target, folder), { recursive: true });
    }
    await Promise.all(this.files.map((file) => link(join(this.folder, file), join(target, file))));
  }
}

async function filesUnder(folder: string): Promise<string[]> {
  const entries = await readdir(folder, { recursive: true, withFileTypes: true });
  return entries
    .filter((entry) => entry.isFile())
    .map((entry) => relative(folder, join(entry.parentPath, entry.name)))
    .sort();
}

async function hashOf(folder: string, files: readonly string[]): Promise<string> {
  const hash = createHash('sha256');
  for (const file of files) {
    hash.update(`${file}\0`);
    for await (const chunk of createReadStream(join(folder, file))) hash.update(chunk);
  }
  return hash.digest('hex').slice(0, 16);
}
