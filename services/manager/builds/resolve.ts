import {
  cachedTags,
  findTag,
  parseTemplateName,
  pickTag,
  templateIdOf,
  withoutPoolTag,
} from '../../domain/builds/templates.ts';
import { resolveBlueprint } from '../../domain/sandbox/blueprint.ts';
import type { ClaimRequest } from '../../domain/sandbox/claim/request.ts';
import { isTemplate } from '../../domain/sandbox/pool.ts';
import type { ApiKey } from '../keys/api-key.ts';
import { resolveWarmShared } from '../shared-templates/resolve.ts';
import type { SharingDeps } from '../shared-templates/warm-pools.ts';
import {
  findSnapshots,
  knownSnapshot,
  parseReference,
  refuseAmbiguous,
} from '../snapshot-catalog.ts';
import { refuseUnnamed, type PrivateImages } from './images.ts';

/**
 * Finds the built template's tag that a create names. It asks the API server only for a name that
 * the cache does not know.
 */
async function findBuiltTag(deps: SharingDeps, key: ApiKey, { template, namespace }: ClaimRequest) {
  const wanted = parseTemplateName(template, key.team.name);
  if (!wanted) return undefined;
  const known = cachedTags(deps, key.team.name, templateIdOf(wanted.name));
  const built = pickTag(deps, known, wanted.tag);
  if (built) return built;
  const isOtherwiseKnown = () =>
    isTemplate(deps, template, namespace) || knownSnapshot(deps, key.id, parseReference(template));
  if (known.length === 0 && isOtherwiseKnown()) return undefined;
  const isSnapshot = async () =>
    (await findSnapshots(deps, key, parseReference(template))).length > 0;
  return findTag(deps, key.team.name, template).catch(async (error: unknown) => {
    if (await isSnapshot()) return undefined;
    throw error;
  });
}

/**
 * Gives a create of a built template, or of a shared one that is kept warm, its pool. If the create names an
 * image that a build has had a login for, that image must be pulled anew.
 */
export async function resolveBuiltTemplate(
  deps: SharingDeps & { readonly privateImages: PrivateImages },
  key: ApiKey,
  request: ClaimRequest,
): Promise<ClaimRequest> {
  const { override } = request;
  if (override?.image) {
    refuseUnnamed(override.image);
    request = {
      ...request,
      override: { ...override, mustPull: await deps.privateImages.has(override.image) },
    };
  }
  const warm = resolveWarmShared(deps, key, request);
  if (warm) return warm;
  const built = await findBuiltTag(deps, key, request);
  if (!built) {
    return { ...request, template: withoutPoolTag(deps, request.template, request.namespace) };
  }
  refuseAmbiguous(deps, key.id, parseReference(request.template));
  // The tag may move while the create waits, and its pool may still have members of the build before.
  const pool = resolveBlueprint(built.pool, deps.templates);
  return { ...request, template: pool.metadata.name, pool, currentOnly: true };
}
