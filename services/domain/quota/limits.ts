import type { V1Container, V1PodSpec } from '@kubernetes/client-node';
import { z } from 'zod';
import type { Sandbox } from '../../../crds/sandbox.ts';
import { DomainError } from '../../platform/errors.ts';
import { ownerOf, requireClaim } from '../sandbox/claim-record.ts';
import { applyOverride, type ContainerOverride } from '../sandbox/claim/override.ts';
import { hasReleasedPod, hasSettledPause, lifecycleOf, stateOf } from '../sandbox/lifecycle.ts';
import { limitOf, listed, nativeSidecarsOf } from '../sandbox/pod.ts';
import { poolOwnerOf, type Pool } from '../sandbox/pool.ts';

/** One limit of a quota. */
export const QuotaLimit = z.strictObject({
  dimension: z.enum(['sandbox.count', 'limits.cpu', 'limits.memory']),
  /** `running` leaves out paused sandboxes. */
  scope: z.enum(['all', 'running']),
  limit: z.int().min(0),
});
export type QuotaLimit = z.output<typeof QuotaLimit>;

/** The quota of an API key or a team, as it is given and stored. */
export const Quota = z.strictObject({
  limits: z
    .array(QuotaLimit)
    .refine(
      (limits) => new Set(limits.map((each) => each.dimension + each.scope)).size === limits.length,
      'must have each pair of dimension and scope at most once',
    )
    .nullish()
    .transform((limits) => limits ?? []),
});

/** Whose use is counted: one owner's in a team, or with no `owner` the whole team's. */
export interface QuotaSubject {
  readonly team: string;
  readonly owner?: string;
}

/** A quota, and whose it is. */
export interface SubjectQuota extends QuotaSubject {
  readonly limits: readonly QuotaLimit[];
}

/** What one sandbox takes. CPU is in millicores, and memory in MiB. */
type Footprint = Readonly<Record<QuotaLimit['dimension'], number>>;

/** A sandbox, or one that has been let in, under the ID of its claim. A pool's members go under its UID. */
export interface SandboxUsage {
  readonly claim: string;
  readonly owner?: string;
  readonly footprint: Footprint;
  readonly isRunning: boolean;
}

/** A limit that a request would pass, with the amounts. */
export interface QuotaExcess extends QuotaLimit {
  readonly subject: QuotaSubject;
  readonly used: number;
  readonly wanted: number;
}

/** Those of a team's shares that count against a subject. */
export const sharesOf = ({ owner }: QuotaSubject, shares: readonly SandboxUsage[]) =>
  owner ? shares.filter((share) => share.owner === owner) : shares;

/** How much of a limit is taken. Of several shares of one claim, the largest counts. */
export function usedOf(
  { dimension, scope }: Omit<QuotaLimit, 'limit'>,
  shares: readonly SandboxUsage[],
): number {
  const amounts = new Map<string, number>();
  for (const { claim, footprint, isRunning } of shares) {
    if (scope === 'running' && !isRunning) continue;
    amounts.set(claim, Math.max(amounts.get(claim) ?? 0, footprint[dimension]));
  }
  return [...amounts.values()].reduce((sum, amount) => sum + amount, 0);
}

/** A limit that `wanted` would pass. One that it could never fit comes first, since waiting would not help. */
export function findExcess(
  quotas: readonly SubjectQuota[],
  shares: readonly SandboxUsage[],
  { claim, footprint }: SandboxUsage,
): QuotaExcess | undefined {
  const others = shares.filter((share) => share.claim !== claim);
  const passed = quotas
    .flatMap(({ limits, ...subject }) =>
      limits.map((each) => {
        const used = usedOf(each, sharesOf(subject, others));
        return { ...each, subject, used, wanted: footprint[each.dimension] };
      }),
    )
    .filter(({ used, wanted, limit }) => used + wanted > limit);
  return passed.find(({ wanted, limit }) => wanted > limit) ?? passed[0];
}

/** How many members of a pool fit beside these shares. None do if they would escape a limit. */
export function countThatFits(
  quota: SubjectQuota,
  shares: readonly SandboxUsage[],
  { spec: { template } }: Pool,
): number {
  if (whyUncountable([template.spec], quota)) return 0;
  const footprint = footprintOf(template.spec);
  const counts = quota.limits.map((each) => {
    const room = each.limit - usedOf(each, shares);
    return room > 0 ? Math.floor(room / footprint[each.dimension]) : 0;
  });
  return Math.min(...counts);
}

const UNITS = { 'sandbox.count': '', 'limits.cpu': 'm', 'limits.memory': 'Mi' };

/** The words by which a refusal tells that the quota is a team's, and not a key's. */
export const TEAM_QUOTA_EXCEEDED = 'Team quota exceeded';

/** The message for a request that is over a quota. */
export function describeExcess(excess: QuotaExcess): string {
  const { subject, dimension, scope, limit, used, wanted } = excess;
  const unit = UNITS[dimension];
  const opening = subject.owner ? 'Quota exceeded' : `${TEAM_QUOTA_EXCEEDED} for "${subject.team}"`;
  return (
    `${opening}: ${dimension} over ${scope} sandboxes is limited to ${limit}${unit}, ` +
    `with ${used}${unit} in use and ${wanted}${unit} more asked for`
  );
}

/**
 * The refusal of what will fit once something else has ended. It opens with E2B's words, by which
 * frameworks such as Harbor know to wait and ask again.
 */
export class QuotaFull extends DomainError {
  constructor(things: 'sandboxes' | 'template builds', cause: string) {
    const message = `You have reached the maximum number of concurrent ${things}. ${cause}`;
    super('overQuota', message, 'quota_exceeded');
  }
}

/** The containers that run for as long as the pod does. */
const containersOf = (pod?: V1PodSpec): V1Container[] => [
  ...listed(pod?.containers),
  ...nativeSidecarsOf(pod),
];

/** The most that any of these pods takes. */
function footprintOf(...pods: (V1PodSpec | undefined)[]): Footprint {
  const total = (pod: V1PodSpec | undefined, name: string): number =>
    containersOf(pod).reduce((sum, container) => sum + (limitOf(container, name) || 0), 0);
  const most = (name: string): number => Math.max(...pods.map((pod) => total(pod, name)));
  return {
    'sandbox.count': 1,
    'limits.cpu': Math.round(most('cpu') * 1000),
    'limits.memory': Math.ceil(most('memory') / 2 ** 20),
  };
}

/**
 * Whether a sandbox counts as paused. Until its pause is done, or its files are safe, it may run on
 * because the pause fails.
 */
function isPaused(sandbox: Sandbox): boolean {
  return lifecycleOf(sandbox).wantsPause && (hasSettledPause(sandbox) || hasReleasedPod(sandbox));
}

// Cached objects never change, and each create under a quota adds up all that count against it.
const shares = new WeakMap<Sandbox, SandboxUsage>();

/** What a claimed sandbox counts for. */
export function usageOfSandbox(sandbox: Sandbox): SandboxUsage {
  if (!shares.has(sandbox)) {
    const footprint = footprintOf(sandbox.spec.template?.spec);
    shares.set(sandbox, {
      claim: requireClaim(sandbox).id,
      owner: ownerOf(sandbox),
      footprint,
      isRunning: !isPaused(sandbox),
    });
  }
  return shares.get(sandbox)!;
}

/** What those of these sandboxes count for that have not ended. */
export const usageOfSandboxes = (sandboxes: Iterable<Sandbox>): SandboxUsage[] =>
  [...sandboxes].filter((each) => stateOf(each, Date.now()) !== 'dead').map(usageOfSandbox);

/** What so many members of a pool count for. */
export function usageOfMembers(pool: Pool, count: number): SandboxUsage {
  const each = footprintOf(pool.spec.template.spec);
  const footprint = {
    'sandbox.count': count,
    'limits.cpu': each['limits.cpu'] * count,
    'limits.memory': each['limits.memory'] * count,
  };
  return { claim: pool.metadata.uid, owner: poolOwnerOf(pool), footprint, isRunning: true };
}

/** Names a container that has no limit where the quota has one, and so would escape it. */
function whyUncountable(pods: (V1PodSpec | undefined)[], { limits, owner }: SubjectQuota) {
  for (const name of ['cpu', 'memory']) {
    const open = pods.flatMap(containersOf).find((container) => !(limitOf(container, name) > 0));
    if (open && limits.some(({ dimension }) => dimension === `limits.${name}`)) {
      return `This ${owner ? 'key' : 'team'} has a quota on limits.${name}, but the template's container "${open.name}" has no ${name} limit`;
    }
  }
}

/** What a sandbox from these pools will take. It refuses one that would escape a quota. */
export function footprintFrom(
  pools: readonly Pool[],
  override: ContainerOverride | undefined,
  quotas: readonly SubjectQuota[],
): Footprint {
  const pods = pools.map(({ spec: { template } }) =>
    override ? applyOverride(template.spec!, override) : template.spec,
  );
  const refusal = quotas.map((quota) => whyUncountable(pods, quota)).find(Boolean);
  if (refusal) throw new DomainError('invalid', refusal);
  return footprintOf(...pods);
}
