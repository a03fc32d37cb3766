import { tryResolveBlueprint } from '../../domain/sandbox/blueprint.ts';
import { can, nextPodOf } from '../../domain/sandbox/capabilities.ts';
import type { SandboxDeps } from '../../domain/sandbox/deps.ts';
import { builderOf, isSnapshotPool } from '../../domain/sandbox/pool.ts';

/**
 * The runtime class that a build in a namespace inherits from the operator's pools there, or from all
 * pools if it has none. Undefined if one of them has no class, since its team has the node's default
 * runtime already. Of several, one that can save files goes first.
 * @param preferred Is kept, unless the operator has confined the namespace to other classes
 */
export function inheritedRuntimeClass(
  { pools, templates, policies }: Pick<SandboxDeps, 'pools' | 'templates' | 'policies'>,
  namespace: string,
  preferred?: string,
): string | undefined {
  const all = [...pools.all()]
    .filter((pool) => !builderOf(pool) && !isSnapshotPool(pool))
    .flatMap((pool) => tryResolveBlueprint(pool, templates) ?? []);
  const own = all.filter(({ metadata }) => metadata.namespace === namespace);
  const choices = (own.length > 0 ? own : all).map((pool) => ({
    name: pool.spec.template.spec?.runtimeClassName ?? '',
    canBuild: can({ ...nextPodOf(policies.isolation, pool), namespace }, 'saveFiles'),
  }));
  const isConfined = own.length > 0 && choices.every(({ name }) => name && name !== preferred);
  if (preferred && !isConfined) return preferred;
  if (choices.some(({ name }) => !name)) return undefined;
  choices.sort((a, b) => Number(b.canBuild) - Number(a.canBuild) || a.name.localeCompare(b.name));
  return choices[0]?.name;
}
