// Reconcilers that delete what builds leave behind, each thing when its time has come.
import type { Checkpoint } from '../../../crds/checkpoint.ts';
import { LABEL } from '../../../crds/labels.ts';
import { isUnfinished, LOGIN_OWNER_LABEL, loginSecretOf } from '../../domain/builds/build.ts';
import { cachedTags } from '../../domain/builds/templates.ts';
import { listed } from '../../domain/sandbox/pod.ts';
import type { ReconcileResult } from '../../platform/controller/queue.ts';
import { DAY_MS } from '../../platform/duration.ts';
import type { Index } from '../../platform/kube/cache.ts';
import { ignoring } from '../../platform/kube/errors.ts';
import type { Key, KubeObject } from '../../platform/kube/resources.ts';
import type { BuildDeps } from './reconcile.ts';
import { holdsProcesses, usedAtMs } from './step-cache.ts';

/** How many records of ended builds, and how many spare cached steps, a team keeps for the full time. */
const MAX_PER_TEAM = 100;
/** How long a record beyond that number is kept, so that its SDK can still read the end. */
const EXTRA_RECORD_MS = 30_000;
/** The same for a cached step. A build that has just used it may be about to start from it or publish it. */
const EXTRA_STEP_MS = 10 * 60_000;
/** How often something that is only kept because it is in use, or there is room, is looked at again. */
const IN_USE_RECHECK_MS = 10 * 60_000;

/** The team of a build's record, as a list of at most one. */
export const BY_BUILDING_TEAM: Index<KubeObject> = ({ metadata }) =>
  [metadata.labels?.[LABEL.builtBy] ?? []].flat();

/** The team of a Checkpoint that is a cached step. */
export const BY_CACHING_TEAM: Index<KubeObject> = (checkpoint) =>
  checkpoint.metadata.labels?.[LABEL.buildCache] ? BY_BUILDING_TEAM(checkpoint) : [];

/** When each of a team's things expires: `keepMs` after its last use, or `extraMs` beyond the newest 100. */
export function expiryTimes<T>(
  things: readonly T[],
  lastUseMs: (thing: T) => number,
  { keepMs, extraMs }: Record<'keepMs' | 'extraMs', number>,
): Map<T, number> {
  const newestFirst = things.toSorted((a, b) => lastUseMs(b) - lastUseMs(a));
  return new Map(
    newestFirst.map((each, at) => [each, lastUseMs(each) + (at < MAX_PER_TEAM ? keepMs : extraMs)]),
  );
}

/** Deletes what has expired, and gives the time until the next thing does. */
async function deleteExpired<T>(
  times: ReadonlyMap<T, number>,
  now: number,
  remove: (thing: T) => Promise<void>,
): Promise<number> {
  let nextMs = Infinity;
  for (const [thing, atMs] of times) {
    if (atMs <= now) await remove(thing);
    else nextMs = Math.min(nextMs, atMs - now);
  }
  return nextMs;
}

/** Deletes the records and logs of a team's ended builds after a day. */
export async function expireRecords(
  { builds, records }: Pick<BuildDeps, 'builds' | 'records'>,
  team: string,
  now: number,
): Promise<ReconcileResult> {
  const all = [...builds.find(BY_BUILDING_TEAM, team)].flatMap((each) => records.open(each) ?? []);
  const ended = all.filter((build) => !isUnfinished(build));
  const times = expiryTimes(ended, (build) => build.writtenAtMs, {
    keepMs: DAY_MS,
    extraMs: EXTRA_RECORD_MS,
  });
  return { requeueAfterMs: await deleteExpired(times, now, (build) => records.remove(build)) };
}

/** Deletes a team's cached steps `builds.cacheDays` after their last use, unless a template is made of them. In a namespace that is half full they go soon, since nobody else can delete them. */
export async function expireCachedSteps(
  {
    checkpoints,
    pools,
    settings,
    stateQuota,
  }: Pick<BuildDeps, 'checkpoints' | 'pools' | 'settings' | 'stateQuota'>,
  team: string,
  now: number,
): Promise<ReconcileResult> {
  const tags = cachedTags({ pools }, team);
  const inUse = new Set([
    ...[...pools.all()].map(({ spec }) => spec.restoreFrom),
    ...tags.map(({ filesBeforeStart }) => filesBeforeStart),
  ]);
  // A create can name a build by its ID, so its files were in use until its last tag moved on.
  const untaggedAt = new Map<string | undefined, number>();
  for (const { restoreFrom, filesBeforeStart, untaggedAtMs } of tags.flatMap(
    (tag) => tag.earlier,
  )) {
    for (const id of [restoreFrom ?? [], filesBeforeStart ?? []].flat())
      untaggedAt.set(id, Math.max(untaggedAtMs, untaggedAt.get(id) ?? 0));
  }
  const untaggedAtMs = ({ status }: Checkpoint) => untaggedAt.get(status?.checkpointId) ?? 0;
  const lastUseMs = (step: Checkpoint) => Math.max(usedAtMs(step), untaggedAtMs(step));
  const steps = [...checkpoints.find(BY_CACHING_TEAM, team)];
  const spare = steps.filter(
    ({ metadata: { name, deletionTimestamp }, status }) =>
      !deletionTimestamp && !inUse.has(name) && !inUse.has(status?.checkpointId ?? name),
  );
  const namespaces = new Set(spare.map(({ metadata }) => metadata.namespace));
  const isShortOfRoom = [...namespaces].some((namespace) => stateQuota.isHalfFull(namespace));
  const times = expiryTimes(spare, lastUseMs, {
    keepMs: isShortOfRoom ? EXTRA_STEP_MS : settings.cacheDays * DAY_MS,
    extraMs: EXTRA_STEP_MS,
  });
  // No build takes saved processes from the cache.
  for (const each of spare.filter(holdsProcesses)) {
    if (!untaggedAtMs(each)) times.set(each, usedAtMs(each) + EXTRA_STEP_MS);
  }
  // The delete requires the version that we saw, so a build that has used it meanwhile wins.
  const nextMs = await deleteExpired(times, now, (step) =>
    checkpoints.delete(step).catch(ignoring(409)),
  );
  return {
    requeueAfterMs: Math.min(nextMs, steps.length > 0 ? IN_USE_RECHECK_MS : Infinity),
  };
}

/** Deletes a registry's login once no build can still need it, and no template, snapshot or sandbox names it. */
export async function expireLogin(
  deps: Pick<BuildDeps, 'pools' | 'templates' | 'sandboxes' | 'settings'>,
  key: Key,
  now: number,
): Promise<ReconcileResult> {
  const { pools, templates, sandboxes, settings } = deps;
  const owner = templates.get(key);
  if (!owner?.metadata.labels?.[LOGIN_OWNER_LABEL] || !usedAtMs(owner)) return {};
  const leftMs = usedAtMs(owner) + settings.timeoutMinutes * 60_000 - now;
  if (leftMs > 0) return { requeueAfterMs: leftMs };

  const isNamed = [...pools.all(), ...templates.all(), ...sandboxes.all()].some(({ spec }) =>
    listed(spec.template?.spec?.imagePullSecrets).some(({ name }) => name === loginSecretOf(owner)),
  );
  if (isNamed) return { requeueAfterMs: IN_USE_RECHECK_MS };
  await templates.delete(owner);
  return {};
}
