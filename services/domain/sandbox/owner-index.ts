import { LABEL } from '../../../crds/labels.ts';
import { ADMIN_KEY_ID, ADMIN_TEAM_NAME } from '../../../crds/names.ts';
import type { Sandbox } from '../../../crds/sandbox.ts';
import type { Index } from '../../platform/kube/cache.ts';
import { isFromE2b, ownerOf, ownerTeamOf } from './claim-record.ts';
import { isRecycling } from './lifecycle.ts';

/** Indexes the sandboxes that the E2B API shows and that quotas count, by the ID of the API key that owns each. */
export const BY_OWNER: Index<Sandbox> = (sandbox) => {
  const owner = ownerOf(sandbox);
  const isHidden = sandbox.metadata.labels?.[LABEL.reservedFailed] || isRecycling(sandbox);
  return owner && isFromE2b(sandbox) && !isHidden ? [owner] : [];
};

/** The team of a sandbox's key. For one that no key owns, or whose claim names none, it is the namespace. */
export const teamOfSandbox = (sandbox: Sandbox): string =>
  ownerTeamOf(sandbox) ??
  (ownerOf(sandbox) === ADMIN_KEY_ID ? ADMIN_TEAM_NAME : sandbox.metadata.namespace);

/** Indexes the same sandboxes as `BY_OWNER`, by their owners' team. */
export const BY_OWNING_TEAM: Index<Sandbox> = (sandbox) =>
  BY_OWNER(sandbox).map(() => teamOfSandbox(sandbox));
