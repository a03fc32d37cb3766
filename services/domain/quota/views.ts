import { LABEL } from '../../../crds/labels.ts';
import { ADMIN_TEAM_NAME } from '../../../crds/names.ts';
import type { Sandbox } from '../../../crds/sandbox.ts';
import { SharedReads } from '../../platform/async/shared-reads.ts';
import type { Kube } from '../../platform/kube/client.ts';
import { SANDBOXES } from '../kinds.ts';
import { BY_OWNER, BY_OWNING_TEAM } from '../sandbox/owner-index.ts';
import {
  liveMembersOf,
  poolsOf,
  readKeyPools,
  sandboxesOf,
  usageOfPools,
  type KeyPoolDeps,
} from './key-pools.ts';
import { usageOfSandboxes, type QuotaSubject, type SandboxUsage } from './limits.ts';

/** The sandboxes of a team or a key, as they were at some resourceVersion or later. */
export interface UsageView {
  readonly shares: readonly SandboxUsage[];
  /** The members of each of its pools. */
  readonly pools: readonly SandboxUsage[];
  readonly resourceVersion: string;
}

/**
 * The least time between live lists, which bounds what a team or a key at its quota costs the API
 * server.
 */
const LIST_SPACING_MS = 250;

/** What the cluster says that each team and key has. */
export class UsageViews {
  readonly #lists = new SharedReads((subject) => this.#list(JSON.parse(subject)), LIST_SPACING_MS);

  constructor(
    private readonly kube: Kube,
    private readonly deps: KeyPoolDeps,
  ) {}

  cached(subject: QuotaSubject): UsageView {
    const { deps } = this;
    return {
      shares: usageOfSandboxes(sandboxesOf(deps, subject)),
      pools: usageOfPools(deps, poolsOf(deps, subject)),
      resourceVersion: deps.sandboxes.resourceVersion,
    };
  }

  live({ team, owner }: QuotaSubject): Promise<UsageView> {
    return this.#lists.fresh(JSON.stringify({ team, owner }));
  }

  async #list(subject: QuotaSubject): Promise<UsageView> {
    const { team, owner } = subject;
    const { items, resourceVersion } = await this.kube.list(SANDBOXES, {
      // An admin's sandboxes can be anywhere.
      namespace: team === ADMIN_TEAM_NAME ? undefined : team,
      labelSelector: owner ? `${LABEL.owner}=${owner}` : LABEL.owner,
    });
    // One that has lost its label is not in the list, and still counts.
    const unlabelled = [...sandboxesOf(this.deps, subject)].filter(({ metadata }) => {
      const label = metadata.labels?.[LABEL.owner];
      return owner ? label !== owner : label === undefined;
    });
    const index = owner ? BY_OWNER : BY_OWNING_TEAM;
    const owned = items.filter((each) => index(each).includes(owner ?? team));
    const shares = usageOfSandboxes([...owned, ...unlabelled]);
    return { shares, pools: await this.#readPools(subject, owned), resourceVersion };
  }

  /** The cache may still have a pool that was removed, or show as a member what has just been claimed. */
  async #readPools(subject: QuotaSubject, owned: readonly Sandbox[]): Promise<SandboxUsage[]> {
    const { deps } = this;
    if ([...poolsOf(deps, subject)].length === 0) return [];
    const claimed = new Set(owned.map(({ metadata }) => metadata.uid));
    return usageOfPools(
      deps,
      await readKeyPools(deps, subject),
      (pool) =>
        liveMembersOf(deps, pool).filter(({ metadata }) => !claimed.has(metadata.uid)).length,
    );
  }
}
