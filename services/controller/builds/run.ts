import { setTimeout as sleep } from 'node:timers/promises';
import type { Checkpoint } from '../../../crds/checkpoint.ts';
import { ANNOTATION } from '../../../crds/labels.ts';
import type { BuildSettings } from '../../../crds/settings.ts';
import { blueprintOfTemplate, buildSandboxRequest } from '../../domain/builds/blueprints.ts';
import type { BuildBase, BuildPlan, BuildStep } from '../../domain/builds/build.ts';
import {
  completeTags,
  removeBuildSandboxes,
  type BuildRecord,
  type BuildRecords,
} from '../../domain/builds/records.ts';
import { publishTemplate } from '../../domain/builds/templates.ts';
import type { BuildUploads } from '../../domain/builds/uploads.ts';
import { QuotaFull } from '../../domain/quota/limits.ts';
import type { Quotas } from '../../domain/quota/quotas.ts';
import type { Claims } from '../../domain/sandbox/claim/claims.ts';
import type { SandboxDeps } from '../../domain/sandbox/deps.ts';
import { listSome } from '../../platform/errors.ts';
import { canonicalJson } from '../../platform/json.ts';
import { createdAtMs } from '../../platform/kube/resources.ts';
import { COPY_ARCHIVE } from '../../protocol/runtime/build.ts';
import type { StateQuota } from '../saved-state/quota.ts';
import { describeStep, type BuildLog } from './log.ts';
import { hasOwnCommand, whyStartsInEachSandbox } from './memory.ts';
import { BuildSandbox } from './sandbox.ts';
import { likelySecretsOf } from './secrets.ts';
import { cachedCount, cacheKeys, PROCESSES_KEY, SaveFailure, StepCache } from './step-cache.ts';

/** How often a build that waits for room in a quota asks again. */
const ROOM_RECHECK_MS = 2000;

/**
 * Part of the cache's keys for a build on saved files. Steps that were cached without it do not say
 * which variables the base had sealed, so a build that went on from one would give those away.
 */
const INHERITANCE_FORMAT = 'sealed names';

/** What running a build takes. */
export interface BuildRunDeps extends SandboxDeps {
  readonly stateQuota: StateQuota;
  readonly settings: BuildSettings;
  readonly records: BuildRecords;
  readonly uploads: BuildUploads;
  readonly claims: Claims;
  readonly quotas: Quotas;
}

/** One attempt at a build. A restart of the controller makes another. */
interface BuildRun {
  readonly deps: BuildRunDeps;
  readonly build: BuildRecord;
  readonly plan: BuildPlan;
  readonly log: BuildLog;
  readonly signal: AbortSignal;
}

/** A template's files, before its start command has run. */
interface FinishedFiles {
  readonly checkpointId: string;
  /** Whether they have a start or a ready command, of this build or of their base. */
  readonly hasStart: boolean;
  /** The version of the master key that sealed the variables among them, if there are any. */
  readonly keyVersion?: string;
}

/** Runs the steps that the cache lacks and the start command, and points the template's tags at the result. */
export async function runBuild(run: BuildRun): Promise<void> {
  const { deps, build, plan, signal } = run;
  const { id, team, templateId, name, tags, size } = build;
  // An earlier attempt may have stopped between its publishing and its final status.
  if (await completeTags(deps, build)) return;
  // An earlier attempt's sandbox is somewhere in a step, so its files cannot be built on.
  await removeBuildSandboxes(deps, id);
  const cache = new StepCache(deps, build, plan.base.namespace);
  const files = await buildFiles(run, cache);
  const started = await saveProcesses(run, cache, files);

  // By a live read: publishing after the template's delete would bring the template back.
  if ((await deps.records.get(id))?.status !== 'building') throw new Error('it was cancelled');
  signal.throwIfAborted();
  await publishTemplate(deps, { team, namespace: plan.base.namespace, templateId }, tags, {
    name,
    buildId: id,
    buildTimes: { createdAtMs: createdAtMs(build.object), finishedAtMs: Date.now() },
    restoreFrom: started ?? files.checkpointId,
    filesBeforeStart: started && files.checkpointId,
    blueprint: blueprintOfTemplate(plan.base.blueprint, size, templateId),
  });
}

async function buildFiles(run: BuildRun, cache: StepCache): Promise<FinishedFiles> {
  const { deps, build, log, signal } = run;
  const { base, recipe } = run.plan;
  const { steps, startCmd, readyCmd } = recipe;

  // Only a node can tell what a tag stands for: it has the logins, the mirrors and the local images.
  let onBaseImage: BuildSandbox | undefined;
  if (hasMovableTag(base)) {
    log.write('info', 'Looking up the base image');
    onBaseImage = await startSandbox(run, undefined);
  }
  const identity = onBaseImage ? [base.identity, onBaseImage.imageDigest()] : [base.identity];
  if (base.restoreFrom) identity.push(INHERITANCE_FORMAT);
  const root = deps.keyring.current.mac('build-cache', build.team, canonicalJson(identity));
  const keys = cacheKeys(root, recipe, build.size);
  const entries = await cache.read();
  const isOwn = (key: string) => cache.isOwn(entries.get(key));
  const cached = cachedCount(recipe, keys, (key) => entries.has(key), isOwn);

  // The key after the last step's is that of the finished files.
  const announce = (at: number): void => {
    const step = steps[at];
    if (!step) return log.begin('finalize', '[finalize] Saving the template', at < cached);
    log.begin(`${at + 1}`, `[${at + 1}/${steps.length}] ${describeStep(step)}`, at < cached);
  };
  log.begin('base', `[base] ${base.title}`, cached > 0);
  const secrets = likelySecretsOf(steps);
  if (secrets.length > 0) {
    const message = `Every sandbox of this template can read ${listSome(secrets)}, as can every team if it is published. To use a secret only in the build, set it to '' in a later step`;
    log.write('warn', message);
  }
  const hitKey = keys[cached - 1];
  const hit = hitKey && (await cache.use(entries.get(hitKey)!, hitKey));
  for (let at = 0; at < cached; at++) announce(at);
  const finished = (checkpointId: string, saved: Checkpoint | undefined): FinishedFiles => {
    const annotations = saved?.metadata.annotations ?? {};
    // Files that an earlier release has cached do not tell.
    const told = annotations[ANNOTATION.hasStart];
    const hasStart = told ? told === 'true' : !!(startCmd || readyCmd || base.restoreFrom);
    return { checkpointId, hasStart, keyVersion: annotations[ANNOTATION.variablesKeyVersion] };
  };
  if (hit && cached === keys.length) return finished(hit, entries.get(hitKey));

  // A cached step's files need a sandbox of their own.
  if (hit && onBaseImage) await removeBuildSandboxes(deps, build.id);
  const sandbox = (!hit && onBaseImage) || (await startSandbox(run, hit ?? base.restoreFrom));
  const earlierSteps: Checkpoint[] = [];
  async function save(annotations?: Record<string, string>): Promise<Checkpoint> {
    // Each step holds the files of all before it, and those must not crowd out the template itself.
    if (deps.stateQuota.isHalfFull(base.namespace))
      for (const step of earlierSteps.splice(0)) await cache.discard(step);
    const saved = await cache.save(sandbox.sandbox, signal, { annotations });
    earlierSteps.push(saved);
    return saved;
  }
  try {
    if (hit) await sandbox.callBuilder({ verb: 'continue' });
    else await sandbox.begin({ inheritsEnv: !!base.restoreFrom });
    for (const [at, step] of steps.entries()) {
      if (at < cached) continue;
      announce(at);
      await runStep(run, sandbox, step);
      // The other steps cost less to repeat than to save.
      if (step.type === 'RUN' || step.type === 'COPY') await cache.use(await save(), keys[at]!);
    }
    announce(steps.length);
    const saved = await save(await sandbox.finish({ startCmd, readyCmd }));
    return finished(await cache.use(saved, keys.at(-1)!), saved);
  } catch (error) {
    throw signal.aborted ? error : await sandbox.explain(error);
  }
}

/**
 * Runs the start and ready commands, and saves the processes. Resolves with that Checkpoint's ID, or
 * with undefined if each sandbox is to start by itself. It takes a new sandbox, so that nothing which
 * a step left running, nor any step's command or variables, is in the memory.
 */
async function saveProcesses(
  run: BuildRun,
  cache: StepCache,
  { checkpointId, hasStart, keyVersion }: FinishedFiles,
): Promise<string | undefined> {
  const { deps, build, log, signal } = run;
  const { blueprint } = run.plan.base;
  if (!hasStart && !hasOwnCommand(blueprint)) return undefined;
  const leaveOut = (why: string): undefined => {
    log.write('warn', `The template holds no processes, so each sandbox starts its own. ${why}`);
  };
  const whyNot = whyStartsInEachSandbox(blueprint);
  if (whyNot && !hasStart) return leaveOut(whyNot);

  log.write('info', 'Starting the template');
  await removeBuildSandboxes(deps, build.id);
  const sandbox = await startSandbox(run, checkpointId);
  try {
    await sandbox.runStartCommands();
    if (whyNot) return leaveOut(whyNot);
    log.write('info', 'Saving its processes');
    const annotations = keyVersion ? { [ANNOTATION.variablesKeyVersion]: keyVersion } : undefined;
    const saved = await cache.save(sandbox.sandbox, signal, { memory: true, annotations });
    return await cache.use(saved, PROCESSES_KEY);
  } catch (error) {
    if (error instanceof SaveFailure && sandbox.isAlive) return leaveOut(error.why);
    throw signal.aborted ? error : await sandbox.explain(error);
  }
}

async function runStep(
  { deps, build, signal }: BuildRun,
  sandbox: BuildSandbox,
  { type, args, filesHash }: BuildStep,
): Promise<void> {
  if (type === 'RUN') {
    const [command, user] = args as [string, string?];
    return sandbox.run(command, user || undefined);
  }
  if (filesHash)
    await sandbox.upload(
      COPY_ARCHIVE,
      deps.uploads.read({ team: build.team, hash: filesHash }, signal),
    );
  await sandbox.callBuilder({ verb: type, args });
}

/** Whether a base names its image by a tag alone. Saved files name theirs by digest. */
const hasMovableTag = ({ blueprint, restoreFrom }: BuildBase): boolean =>
  !restoreFrom && !blueprint.template.spec?.containers[0]?.image?.includes('@');

/**
 * Claims a sandbox for the key that started the build, with a Checkpoint's files or only the image.
 * Like any other of that key's, it counts against the quota, is listed, and can be killed. If the room
 * that the build had at its start has been taken since, it waits, within the build's time limit.
 */
async function startSandbox(
  run: BuildRun,
  checkpointId: string | undefined,
): Promise<BuildSandbox> {
  const { deps, build, log, signal } = run;
  const key = { ...run.plan.owner, team: { name: build.team } };
  for (let tries = 0; ; tries++) {
    try {
      const request = buildSandboxRequest(build, run.plan, deps.settings, checkpointId);
      const sandbox = await deps.quotas.creating(key, request, (admitted) =>
        deps.claims.claim(admitted, signal),
      );
      return new BuildSandbox(deps, sandbox, log, signal);
    } catch (error) {
      if (!(error instanceof QuotaFull)) throw error;
      if (tries === 0) log.write('warn', `Waiting for room. ${error.message}`);
      await removeBuildSandboxes(deps, build.id);
      await sleep(ROOM_RECHECK_MS, null, { signal });
    }
  }
}
