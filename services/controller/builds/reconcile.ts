import { setTimeout as sleep } from 'node:timers/promises';
import {
  requireStoreSettings,
  type BuildSettings,
  type ControllerSettings,
} from '../../../crds/settings.ts';
import type { BuildFailure } from '../../domain/builds/build.ts';
import {
  BUILD_RECORDS,
  BuildRecords,
  endBuild,
  removeBuildSandboxes,
  type BuildRecord,
} from '../../domain/builds/records.ts';
import { BuildUploads } from '../../domain/builds/uploads.ts';
import { Quotas } from '../../domain/quota/quotas.ts';
import { Claims } from '../../domain/sandbox/claim/claims.ts';
import type { SandboxDeps } from '../../domain/sandbox/deps.ts';
import { StateStore } from '../../domain/saved-state/store.ts';
import type { ControllerHost } from '../../platform/controller/builder.ts';
import { Jobs } from '../../platform/controller/jobs.ts';
import type { ReconcileResult } from '../../platform/controller/queue.ts';
import { messageOf } from '../../platform/errors.ts';
import type { Kube } from '../../platform/kube/client.ts';
import { CONFIG_MAPS, type ConfigMap, type Key } from '../../platform/kube/resources.ts';
import type { Store } from '../../platform/kube/store.ts';
import { log as serviceLog } from '../../platform/telemetry/log.ts';
import { BuildLog } from './log.ts';
import { runBuild, type BuildRunDeps } from './run.ts';

/** How often a running build's step and log are stored, if they have changed. */
const REPORT_MS = 400;

/** When a build that has no plan is failed, counted from the last write to its record, and why. */
const WITHOUT_PLAN = {
  waiting: { afterMs: 3_600_000, message: 'it was not started within an hour' },
  // Its manager died while it started the build, or is of an older release. Those run a build
  // themselves, and write its record every 5 s.
  building: {
    afterMs: 30_000,
    message: 'its manager has stopped. Build it again: the finished steps are cached',
  },
};

/** Builds share these limits among themselves, as a manager's creates do. */
const CLAIM_LIMITS = { workers: 10, createsPerSecond: 20 };

/** What the reconcilers of builds work with. */
export interface BuildDeps extends BuildRunDeps {
  /** The watched ConfigMaps of builds' records. */
  readonly builds: Store<ConfigMap>;
  /** One for each running build. */
  readonly jobs: Jobs;
}

/** Opens all that builds need, for as long as the host's signal has not fired. */
export async function openBuildDeps(
  { watch, signal }: ControllerHost,
  deps: SandboxDeps & Pick<BuildDeps, 'stateQuota'> & { readonly kube: Kube },
  env: ControllerSettings,
  settings: BuildSettings,
): Promise<BuildDeps> {
  const { kube } = deps;
  const namespace = env.SYSTEM_NAMESPACE;
  const store = new StateStore(kube, requireStoreSettings(env));
  return {
    ...deps,
    settings,
    builds: await watch(CONFIG_MAPS, { namespace, labelSelector: BUILD_RECORDS }),
    records: new BuildRecords(kube, deps.keyring, namespace),
    uploads: new BuildUploads(store, deps.keyring, settings),
    claims: new Claims(deps, CLAIM_LIMITS),
    quotas: await Quotas.watch(kube, deps, namespace, signal),
    jobs: new Jobs(signal),
  };
}

type BuildAction =
  | { readonly action: 'none' | 'cleanUp' }
  | { readonly action: 'run'; readonly deadlineMs: number }
  | { readonly action: 'wait'; readonly ms: number }
  | { readonly action: 'fail'; readonly message: string };

/** Decides what a build needs next. */
export function nextBuildAction(
  { status, plan, writtenAtMs }: Pick<BuildRecord, 'status' | 'plan' | 'writtenAtMs'>,
  now: number,
): BuildAction {
  if (status === 'ready' || status === 'error') return { action: plan ? 'cleanUp' : 'none' };
  if (plan) return { action: 'run', deadlineMs: plan.deadlineMs };
  const { afterMs, message } = WITHOUT_PLAN[status];
  const ms = writtenAtMs + afterMs - now;
  return ms > 0 ? { action: 'wait', ms } : { action: 'fail', message };
}

/**
 * Takes one build from its start to its end. The steps run as a job beside the reconciler. After a
 * restart that job starts again, and finds the steps that it had finished in the cache.
 */
export async function reconcileBuild(deps: BuildDeps, key: Key): Promise<ReconcileResult> {
  const { records, jobs } = deps;
  const build = records.open(deps.builds.get(key));
  if (!build) {
    jobs.drop(key);
    return {};
  }
  const next = nextBuildAction(build, Date.now());
  switch (next.action) {
    case 'none':
      jobs.drop(key);
      break;
    case 'wait':
      return { requeueAfterMs: next.ms };
    case 'fail': {
      // The cache may lack the plan's arrival, or an older manager's last write.
      const current = await records.get(build.id);
      if (current?.writtenAtMs !== build.writtenAtMs) break;
      await removeBuildSandboxes(deps, build.id);
      await endBuild(deps, build.id, { step: build.step, message: next.message });
      break;
    }
    case 'run': {
      const outcome = jobs.poll(key, build.id, (signal) =>
        attemptBuild(deps, build, next.deadlineMs, signal),
      );
      if (outcome?.status === 'fulfilled') await finishBuild(deps, build, outcome.value);
      if (outcome?.status !== 'rejected') break;
      // It could not begin, so the queue's retry starts another job.
      jobs.drop(key);
      throw outcome.reason;
    }
    case 'cleanUp':
      // If the build was cancelled, its job still runs.
      jobs.drop(key);
      await removeBuildSandboxes(deps, build.id);
      await records.removePlan(build);
  }
  return {};
}

interface AttemptOutcome {
  readonly log: BuildLog;
  readonly cause?: BuildFailure;
}

/** Runs a build until it succeeds, fails or times out. It rejects only if it could not begin. */
async function attemptBuild(
  deps: BuildDeps,
  build: BuildRecord,
  deadlineMs: number,
  stopped: AbortSignal,
): Promise<AttemptOutcome> {
  const { records, settings } = deps;
  const [plan, earlier] = await Promise.all([records.readPlan(build), records.readLog(build)]);
  const log = new BuildLog(earlier);
  const timeout = AbortSignal.timeout(Math.max(deadlineMs - Date.now(), 0));
  const signal = AbortSignal.any([stopped, timeout]);
  const ended = new AbortController();
  const reporting = reportProgress(deps, build, log, AbortSignal.any([stopped, ended.signal]));
  try {
    if (!plan) throw new Error('its steps have been deleted. Build it again');
    if (earlier.length > 0) {
      log.write('info', 'The controller has restarted. The build goes on from its last saved step');
    }
    await runBuild({ deps, build, plan, log, signal });
    return { log };
  } catch (error) {
    const late = `it took more than ${settings.timeoutMinutes} minutes: see builds.timeoutMinutes`;
    return { log, cause: { step: log.step, message: timeout.aborted ? late : messageOf(error) } };
  } finally {
    ended.abort();
    await reporting;
  }
}

/** Stores the step under way and the log's new lines, until `signal` fires. */
async function reportProgress(
  { records }: BuildDeps,
  build: BuildRecord,
  log: BuildLog,
  signal: AbortSignal,
): Promise<void> {
  let storedStep = build.step;
  let storedLines = log.entries.length;
  while (await sleep(REPORT_MS, true, { signal }).catch(() => false)) {
    const { step } = log;
    const entries = [...log.entries];
    try {
      const current = step !== storedStep && (await records.get(build.id));
      if (current && current.status === 'building' && (await records.change(current, { step }))) {
        storedStep = step;
      }
      if (entries.length > storedLines) await records.writeLog(build, entries);
      storedLines = entries.length;
    } catch (err) {
      serviceLog.warn({ err, build: build.id }, 'Cannot report on a build');
    }
  }
}

/** Ends a build, such that a caller who sees its status finds the log whole and the quota free. */
async function finishBuild(
  deps: BuildDeps,
  build: BuildRecord,
  { log, cause }: AttemptOutcome,
): Promise<void> {
  await removeBuildSandboxes(deps, build.id);
  await endBuild(deps, build.id, cause, (failure) => {
    // On a copy, since the reconciler repeats this if a write fails.
    const whole = new BuildLog(log.entries, log.step);
    if (failure) whole.write('error', failure.message);
    else whole.write('info', `Template '${build.name}' is ready`);
    return deps.records.writeLog(build, whole.entries);
  });
}
