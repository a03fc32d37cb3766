import { randomUUID } from 'node:crypto';
import type { ManagerSettings, StoreSettings } from '../../../crds/settings.ts';
import { buildSandboxRequest } from '../../domain/builds/blueprints.ts';
import type { Recipe, TemplateBuild } from '../../domain/builds/build.ts';
import {
  BuildRecords,
  endBuild,
  removeBuildSandboxes,
  type BuildRecord,
} from '../../domain/builds/records.ts';
import { cachedTags, checkTags, templateIdOf } from '../../domain/builds/templates.ts';
import { BuildUploads } from '../../domain/builds/uploads.ts';
import { QuotaFull } from '../../domain/quota/limits.ts';
import type { Quotas } from '../../domain/quota/quotas.ts';
import { templateNames } from '../../domain/sandbox/pool.ts';
import { StateStore } from '../../domain/saved-state/store.ts';
import { DomainError, messageOf } from '../../platform/errors.ts';
import { namespaceOf, type ApiKey } from '../keys/api-key.ts';
import { snapshotsOf } from '../snapshot-catalog.ts';
import { resolveBase, type BaseDeps } from './base.ts';

const MAX_WAITING = 200;
const MAX_TEMPLATES = 200;
const UUID = /^[0-9a-f-]{36}$/;

/** What the manager needs for builds, which it checks and records. The controller runs them. */
export interface BuildRequestDeps extends BaseDeps {
  readonly records: BuildRecords;
  readonly uploads: BuildUploads;
  readonly quotas: Quotas;
}

/** Gives undefined where builds are switched off. */
export function buildRequestDeps(
  deps: Omit<BuildRequestDeps, 'settings' | 'records' | 'uploads'>,
  env: ManagerSettings,
): BuildRequestDeps | undefined {
  const { kube, keyring } = deps;
  const settings = env.BUILDS;
  if (!settings) return undefined;
  const store = new StateStore(kube, env as StoreSettings);
  return {
    ...deps,
    settings,
    records: new BuildRecords(kube, keyring, env.SYSTEM_NAMESPACE),
    uploads: new BuildUploads(store, keyring, settings),
  };
}

/** Records a new build, which waits for its uploads and its start. */
export async function requestBuild(
  deps: BuildRequestDeps,
  key: ApiKey,
  wanted: Pick<TemplateBuild, 'name' | 'tags' | 'size'>,
): Promise<BuildRecord> {
  const team = key.team.name;
  const templateId = templateIdOf(wanted.name);
  if (templateNames(deps, namespaceOf(key)).includes(templateId)) {
    const message = `'${wanted.name}' is the name of one of the operator's pools: take another`;
    throw new DomainError('forbidden', message);
  }
  if ((await snapshotsOf(deps, [key.id], wanted)).length > 0) {
    throw new DomainError('conflict', `'${wanted.name}' is the name of a snapshot`);
  }
  const templates = new Set([templateId, ...cachedTags(deps, team).map((tag) => tag.templateId)]);
  if (templates.size > MAX_TEMPLATES) {
    const message = `A team has at most ${MAX_TEMPLATES} templates. Delete some`;
    throw new DomainError('overQuota', message);
  }
  if ((await deps.records.list(team, ['waiting'])).length >= MAX_WAITING) {
    const message = `${MAX_WAITING} builds of this team were requested in the last hour, and not started`;
    throw new QuotaFull('template builds', message);
  }
  const build = { ...wanted, id: randomUUID(), team, templateId, status: 'waiting' } as const;
  return deps.records.create(build, Date.now());
}

/** Reads one of a team's builds. Another team's answers as a missing one does. */
export async function readBuild(
  { records }: BuildRequestDeps,
  { team }: ApiKey,
  template: string,
  id: string,
): Promise<BuildRecord> {
  const build = UUID.test(id) ? await records.get(id) : undefined;
  if (build?.team === team.name && build.templateId === templateIdOf(template)) return build;
  throw new DomainError('notFound', `Template '${template}' has no build '${id}'`);
}

/** Checks a waiting build's recipe, and stores the plan that the controller runs. A refusal fails the build. */
export async function startBuild(
  deps: BuildRequestDeps,
  key: ApiKey,
  waiting: BuildRecord,
  recipe: Recipe,
): Promise<void> {
  const { records, settings } = deps;
  const started = { status: 'building', step: 'base' } as const;
  const build = waiting.status === 'waiting' && (await records.change(waiting, started));
  if (!build) {
    throw new DomainError('conflict', `Build '${waiting.id}' has been started, or has ended`);
  }
  try {
    // Counted after our own write, so that of two that start together, at least one counts the other.
    if ((await records.list(build.team, ['building'])).length > settings.maxParallel) {
      const message = `A team runs at most ${settings.maxParallel} builds at once: see builds.maxParallel`;
      throw new QuotaFull('template builds', message);
    }
    const base = await resolveBase(deps, key, build.templateId, recipe.from);
    await checkTags(deps, { ...build, namespace: base.namespace }, build.tags);
    const plan = { owner: { id: key.id, limits: key.limits }, base, recipe };
    await deps.quotas.requireRoom(key, buildSandboxRequest(build, plan, settings, undefined));
    await records.writePlan(build, plan, Date.now() + settings.timeoutMinutes * 60_000);
  } catch (error) {
    await endBuild(deps, build.id, { step: 'base', message: messageOf(error) });
    throw error;
  }
}

/**
 * Fails the unfinished builds of a template that is being deleted, since one that went on would bring
 * the template back. Resolves with how many there were, once their sandboxes are deleted.
 */
export async function cancelBuilds(
  deps: BuildRequestDeps,
  team: string,
  templateId: string,
): Promise<number> {
  const unfinished = await deps.records.list(team, ['waiting', 'building']);
  const builds = unfinished.filter((build) => build.templateId === templateId);
  await Promise.all(
    builds.map(async ({ id, step }) => {
      await endBuild(deps, id, { step, message: 'its template was deleted' });
      await removeBuildSandboxes(deps, id);
    }),
  );
  return builds.length;
}
