import type { Checkpoint } from '../../../crds/checkpoint.ts';
import { ANNOTATION, LABEL } from '../../../crds/labels.ts';
import type { Sandbox } from '../../../crds/sandbox.ts';
import type { BuildSize, Recipe, TemplateBuild } from '../../domain/builds/build.ts';
import { checkpointMarks, filesOf } from '../../domain/sandbox/checkpoint.ts';
import type { SandboxDeps } from '../../domain/sandbox/deps.ts';
import { randomName } from '../../domain/sandbox/id.ts';
import { whenSeen } from '../../domain/sandbox/wait.ts';
import { keyOf } from '../../platform/kube/resources.ts';
import { log } from '../../platform/telemetry/log.ts';
import { digestOf, hexOf } from '../../protocol/saved-state.ts';

/** Removes a Checkpoint that never entered the cache. */
const UNCACHED_TTL = '30m';

/** What a template's saved processes are entered under. It is no step's key, so only their removal is the cache's. */
export const PROCESSES_KEY = 'processes';

/** Whether an entry of the cache is a template's saved processes. */
export const holdsProcesses = ({ metadata }: Checkpoint): boolean =>
  metadata.labels?.[LABEL.buildCache] === PROCESSES_KEY;

/** A Checkpoint of a build has failed. */
export class SaveFailure extends Error {
  constructor(readonly why: string) {
    super(`the files cannot be saved. ${why}`);
  }
}

interface SaveOptions {
  /** Saves the processes too, or fails. */
  readonly memory?: boolean;
  readonly annotations?: Record<string, string>;
}

const hash = (...parts: unknown[]): string => hexOf(digestOf(JSON.stringify(parts))).slice(0, 48);

/** Raised when the same steps make other finished files. Since 2 they have the build's variables. */
const FINISH_FORMAT = 2;

/**
 * The cache's key for the files after each step, and last for the finished files. Each is a hash
 * of the key before it, so it stands for all that those files came from.
 */
export function cacheKeys(root: string, { steps, startCmd, readyCmd }: Recipe, size: BuildSize) {
  let key = root;
  const keys = steps.map(({ type, args, filesHash }) => (key = hash(key, type, args, filesHash)));
  return [...keys, hash(key, FINISH_FORMAT, startCmd, readyCmd, size.cpuCount, size.memoryMB)];
}

/**
 * How many of the keys need no work, since the cache has the last of them. A forced step is run
 * again with all that follow, unless this same build has saved it, before a restart.
 */
export function cachedCount(
  { steps, force }: Recipe,
  keys: readonly string[],
  isCached: (key: string) => boolean,
  isOwn: (key: string) => boolean = () => false,
): number {
  const forced = force ? 0 : steps.findIndex((step) => step.force);
  return keys.findLastIndex((key, at) => (forced < 0 || at < forced ? isCached : isOwn)(key)) + 1;
}

/** When a build last used a cached step, or a registry's login. */
export const usedAtMs = ({ metadata }: Pick<Checkpoint, 'metadata'>): number =>
  Date.parse(metadata.annotations?.[ANNOTATION.usedAt] ?? '') || 0;

/** One build's access to its team's cached steps in one namespace. Each step is a Checkpoint. */
export class StepCache {
  constructor(
    private readonly deps: SandboxDeps,
    private readonly build: TemplateBuild,
    private readonly namespace: string,
  ) {}

  /** The cached steps by key. Of two for one key the later wins, so a forced step replaces the old. */
  async read(): Promise<Map<string | undefined, Checkpoint>> {
    const labelSelector = `${LABEL.builtBy}=${this.build.team},${LABEL.buildCache}`;
    const found = await this.deps.checkpoints.search({ namespace: this.namespace, labelSelector });
    const usable = found.filter((each) => filesOf(each) && !each.metadata.deletionTimestamp);
    usable.sort((a, b) => usedAtMs(a) - usedAtMs(b));
    return new Map(usable.map((each) => [each.metadata.labels?.[LABEL.buildCache], each]));
  }

  /** Whether this build saved it. */
  isOwn(checkpoint: Checkpoint | undefined): boolean {
    return checkpoint?.metadata.annotations?.[ANNOTATION.savedByBuild] === this.build.id;
  }

  /** Saves a sandbox's files. No build finds them until they are entered with `use`. */
  async save(
    sandbox: Sandbox,
    signal: AbortSignal,
    options: SaveOptions = {},
  ): Promise<Checkpoint> {
    const { checkpoints } = this.deps;
    const { labels, annotations } = checkpointMarks(sandbox);
    const made = await checkpoints.create({
      metadata: {
        namespace: this.namespace,
        name: `build-${randomName(13)}`,
        labels,
        annotations: {
          ...annotations,
          ...options.annotations,
          [ANNOTATION.savedByBuild]: this.build.id,
        },
      },
      spec: {
        sandboxName: sandbox.metadata.name,
        keepRunning: true,
        persistentContents: options.memory ? ['filesystem', 'memory'] : ['filesystem'],
        ttlAfterFinished: UNCACHED_TTL,
      },
    });
    const saved = (): Checkpoint | undefined => {
      const current = checkpoints.get(keyOf(made));
      if (current && current.status?.phase !== 'Failed') return filesOf(current) && current;
      throw new SaveFailure(current?.status?.message ?? 'It was deleted');
    };
    try {
      return (await whenSeen(this.deps, saved, Infinity, signal))!;
    } catch (error) {
      await this.discard(made);
      throw error;
    }
  }

  /** Enters saved files under a key, or marks a cached step as used. Returns the Checkpoint's ID. */
  async use(checkpoint: Checkpoint, key: string): Promise<string> {
    const entered = await this.deps.checkpoints.update(checkpoint, () => ({
      metadata: {
        labels: { [LABEL.builtBy]: this.build.team, [LABEL.buildCache]: key },
        annotations: { [ANNOTATION.usedAt]: new Date().toISOString() },
      },
      spec: { ttlAfterFinished: null },
    }));
    const id = !entered?.metadata.deletionTimestamp && entered?.status?.checkpointId;
    if (id) return id;
    throw new Error('its saved files have just been deleted. Build it again');
  }

  /** Deletes saved files that will not enter the cache. Never throws. */
  async discard(checkpoint: Checkpoint): Promise<void> {
    await this.deps.checkpoints
      .delete(checkpoint, { evenIfChanged: true })
      .catch((err: unknown) => {
        log.warn({ err, checkpoint: keyOf(checkpoint) }, 'A Checkpoint stays until its time is up');
      });
  }
}
