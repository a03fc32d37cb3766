// A pool's inline templates, each stored as a SandboxTemplate that `templateRef` can go back to.
import { LABEL } from '../../../crds/labels.ts';
import type { SandboxTemplate } from '../../../crds/sandbox-template.ts';
import { SANDBOX_SETS } from '../../domain/kinds.ts';
import type { SandboxDeps } from '../../domain/sandbox/deps.ts';
import {
  BY_POOL_UID,
  memberBlueprint,
  revisionOf,
  truncateName,
  type Pool,
} from '../../domain/sandbox/pool.ts';
import { ignoring } from '../../platform/kube/errors.ts';
import { collectedWith, controllerOf, createdAtMs } from '../../platform/kube/resources.ts';

type HistoryDeps = Pick<SandboxDeps, 'templates'>;

/** How many of its templates a pool keeps. */
const HISTORY = 10;

/** The SandboxTemplate that holds what the pool's members are made of now. */
export const currentTemplateOf = (pool: Pool): string =>
  pool.spec.templateRef?.name ?? `${truncateName(pool.metadata.name, 52)}-${revisionOf(pool)}`;

// Creation times are whole seconds, and these objects are written once.
const newestFirst = (a: SandboxTemplate, b: SandboxTemplate): number =>
  createdAtMs(b) - createdAtMs(a) ||
  Number(b.metadata.resourceVersion) - Number(a.metadata.resourceVersion);

/** The oldest of a pool's own templates, beyond the ten that are kept. The current one always is. */
const expiredOf = (history: readonly SandboxTemplate[], current: string): SandboxTemplate[] =>
  history
    .filter(({ metadata }) => metadata.name !== current)
    .sort(newestFirst)
    .slice(HISTORY - 1);

/** Sees to it that the pool's current template exists. */
export async function storeTemplate({ templates }: HistoryDeps, pool: Pool): Promise<void> {
  if (pool.spec.templateRef) return;
  const { namespace, name: poolName, uid } = pool.metadata;
  const name = currentTemplateOf(pool);
  const ownerReferences = collectedWith(SANDBOX_SETS, pool);
  const found = templates.get(`${namespace}/${name}`);
  if (!found) {
    const labels = { [LABEL.pool]: poolName, [LABEL.templateHash]: revisionOf(pool) };
    const metadata = { namespace, name, labels, ownerReferences };
    await templates.create({ metadata, spec: memberBlueprint(pool) }).catch(ignoring(409));
    return;
  }
  // One that an earlier pool of this name has left is about to be collected.
  const owner = controllerOf(found);
  if (owner?.kind === SANDBOX_SETS.kind && owner.name === poolName && owner.uid !== uid) {
    await templates.patch(found, { metadata: { ownerReferences } });
  }
}

/** Deletes the templates that a pool no longer keeps. */
export async function pruneHistory({ templates }: HistoryDeps, pool: Pool): Promise<void> {
  const history = [...templates.find(BY_POOL_UID, pool.metadata.uid)];
  for (const template of expiredOf(history, currentTemplateOf(pool))) {
    await templates.delete(template);
  }
}
