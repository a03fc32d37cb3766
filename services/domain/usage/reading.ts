// What a Sandbox counts as, and since when. Times come from the object wherever it has them, so a
// leader that reads a change late gets what one that read it at once would have.
import { createHash } from 'node:crypto';
import { LABEL } from '../../../crds/labels.ts';
import { ADMIN_KEY_ID, ADMIN_TEAM_NAME } from '../../../crds/names.ts';
import type { Sandbox } from '../../../crds/sandbox.ts';
import { conditionOf } from '../../platform/kube/conditions.ts';
import { parseQuantity } from '../../platform/kube/quantity.ts';
import { createdAtMs } from '../../platform/kube/resources.ts';
import { announcedLabelsOf } from '../network/claim-labels.ts';
import { claimedAtMs, claimOf } from '../sandbox/claim-record.ts';
import { isMoving } from '../sandbox/evacuation.ts';
import {
  hasSettledPause,
  isFinished,
  isRecycling,
  isUnclaimed,
  lifecycleOf,
  shutdownAtMs,
} from '../sandbox/lifecycle.ts';
import { BY_OWNER, teamOfSandbox } from '../sandbox/owner-index.ts';
import { limitOf, requestOf } from '../sandbox/pod.ts';
import { BY_POOL_UID, templateOf } from '../sandbox/pool.ts';
import type { Account, Allotment, Reading } from './amounts.ts';

/** A Sandbox's template has no schema, and one name that cannot be stored would hold up all. */
const MAX_NAME_CHARS = 128;

/** A limit may be far beyond any node, and must not take the totals to infinity. */
const MAX_SIZE = { cpu: 4096, memory: 2 ** 46 };

/** What one version of a Sandbox says of its usage. */
export interface Observation {
  /** Undefined if it counts as nothing. */
  readonly reading?: Reading;
  /** When it came to be so, if the object tells. */
  readonly sinceMs?: number;
  /** Whether its life is over, which a pause's is not. */
  readonly hasEnded?: boolean;
  /** When its size last changed, if the object tells. */
  readonly resizedAtMs?: number;
}

/** The name of a Sandbox's meter: 60 bits of a hash of its UID, since the ledger has one for each. */
export const meterIdOf = ({ metadata }: Sandbox): string =>
  createHash('sha256').update(metadata.uid).digest('base64url').slice(0, 10);

/** An account whose names fit the ledger. */
export const accountFor = (...[team, key, template, kind]: Account): Account => [
  key === ADMIN_KEY_ID ? ADMIN_TEAM_NAME : team,
  key.slice(0, MAX_NAME_CHARS),
  typeof template === 'string' ? template.slice(0, MAX_NAME_CHARS) : '',
  kind,
];

/** Undefined for what nobody has asked for yet, such as a member of an operator's pool. */
export function accountOf(sandbox: Sandbox): Account | undefined {
  const team = teamOfSandbox(sandbox);
  const template = templateOf(sandbox);
  if (isUnclaimed(sandbox)) {
    const key = BY_POOL_UID(sandbox).length > 0 && announcedLabelsOf(sandbox)[LABEL.owner];
    return key ? accountFor(team, key, template, 'pool') : undefined;
  }
  const [key] = BY_OWNER(sandbox);
  if (!key) return accountFor(team, '', template, 'kubernetes');
  if (!sandbox.spec.template?.metadata?.labels?.[LABEL.building]) {
    return accountFor(team, key, template, 'sandbox');
  }
  return accountFor(team, key, claimOf(sandbox)?.metadata.template ?? '', 'build');
}

/** The first container's limit, which is the size that the API gives. With none, it is its request. */
function sizeOf({ spec, status }: Sandbox, resource: keyof typeof MAX_SIZE): number {
  const main = spec.template?.spec?.containers?.[0];
  const asked = main && (limitOf(main, resource) || requestOf(main, resource));
  const size = parseQuantity(status?.limits?.[resource] ?? 0) || asked || 0;
  return Math.min(Math.max(size, 0), MAX_SIZE[resource]);
}

const transitionMs = (sandbox: Sandbox, condition: string): number =>
  Date.parse(conditionOf(sandbox, condition)?.lastTransitionTime ?? '') || 0;

/** Whether a sandbox's life is over, though its object is still there. */
export const hasEnded = (sandbox: Sandbox): boolean =>
  isFinished(sandbox) ||
  isRecycling(sandbox) ||
  !!sandbox.metadata.deletionTimestamp ||
  !!sandbox.metadata.labels?.[LABEL.reservedFailed];

/** When a sandbox ended. A deletion and a recycling leave no time of their own. */
function endMsOf(sandbox: Sandbox, seenAtMs: number): number {
  const finishedAtMs = isFinished(sandbox) && transitionMs(sandbox, 'Ready');
  return Math.min(finishedAtMs || seenAtMs, shutdownAtMs(sandbox));
}

/**
 * Reads one version of a Sandbox. Undefined while it is starting: what it counted as before goes on
 * until it runs, and is then corrected back to its claim.
 */
export function observe(
  sandbox: Sandbox,
  isDeleted: boolean,
  seenAtMs: number,
): Observation | undefined {
  if (isDeleted || hasEnded(sandbox))
    return { sinceMs: endMsOf(sandbox, seenAtMs), hasEnded: true };
  const { kind, pause } = lifecycleOf(sandbox);
  if (kind === 'starting') return undefined;
  const account = accountOf(sandbox);
  if (!account) return {};

  const mebibytes = Math.ceil(sizeOf(sandbox, 'memory') / 2 ** 20);
  if (pause?.depth && !isMoving(sandbox)) {
    const sinceMs = hasSettledPause(sandbox)
      ? transitionMs(sandbox, 'SandboxPaused')
      : Date.parse(pause.since);
    if (!pause.keepsPod) return { sinceMs };
    return { reading: { account, allotment: [0, 0, 0, mebibytes, 0] }, sinceMs };
  }
  const allotment: Allotment = [1, Math.round(sizeOf(sandbox, 'cpu') * 1000), mebibytes, 0, 0];
  const startedAtMs =
    Math.max(claimedAtMs(sandbox), transitionMs(sandbox, 'SandboxResumed')) ||
    transitionMs(sandbox, 'Ready');
  return {
    reading: { account, allotment },
    // One that came back from a backup has the times of its earlier self.
    sinceMs: Math.max(startedAtMs, createdAtMs(sandbox)),
    resizedAtMs: Math.max(
      transitionMs(sandbox, 'InplaceUpdate'),
      transitionMs(sandbox, 'Upgrading'),
    ),
  };
}
