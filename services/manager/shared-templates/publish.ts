import { LABEL } from '../../../crds/labels.ts';
import { ADMIN_TEAM_NAME } from '../../../crds/names.ts';
import type { TemplateTag } from '../../domain/builds/templates.ts';
import { DomainError } from '../../platform/errors.ts';
import { keyOf } from '../../platform/kube/resources.ts';
import { rewritePool } from '../key-pools.ts';
import { asShared, requireShareable, type SharedLookupDeps } from './lookup.ts';

function requirePublishable(deps: SharedLookupDeps, tag: TemplateTag): void {
  const { buildSettings } = deps;
  if (!buildSettings) {
    throw new DomainError(
      'unsupported',
      'Publishing is switched off with builds: see builds.enabled',
    );
  }
  if (tag.team === ADMIN_TEAM_NAME && tag.pool.metadata.namespace !== buildSettings.namespace) {
    const message = `An admin publishes only the templates in ${buildSettings.namespace}: see builds.namespace`;
    throw new DomainError('invalid', message);
  }
  requireShareable(deps, asShared(tag));
}

/** Lets every team use a template, given all its tags, or makes it its own team's again. */
export async function setPublished(
  deps: SharedLookupDeps,
  tags: readonly TemplateTag[],
  isPublished: boolean,
): Promise<void> {
  if (isPublished) for (const tag of tags) requirePublishable(deps, tag);
  for (const { pool } of tags) {
    await rewritePool(deps, keyOf(pool), (current) => {
      if (current?.metadata.uid !== pool.metadata.uid) return undefined;
      const labels = { ...current.metadata.labels, [LABEL.published]: `${isPublished}` };
      return { ...current, metadata: { ...current.metadata, labels } };
    });
  }
}
