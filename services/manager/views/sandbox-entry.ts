// What the list of sandboxes knows of each, worked out once for each version of it.
import { setImmediate } from 'node:timers/promises';
import type { Sandbox } from '../../../crds/sandbox.ts';
import { claimedAtMs, claimOf } from '../../domain/sandbox/claim-record.ts';
import { deadlineMsOf, FOREVER_MS } from '../../domain/sandbox/deadlines.ts';
import { idOf } from '../../domain/sandbox/id.ts';
import {
  hasReleasedPod,
  lifecycleOf,
  shownStateOf,
  shutdownAtMs,
} from '../../domain/sandbox/lifecycle.ts';
import { teamOfSandbox } from '../../domain/sandbox/owner-index.ts';
import { templateOf } from '../../domain/sandbox/pool.ts';
import { parseQuantity } from '../../platform/kube/quantity.ts';
import type { Amounts, SandboxRow, SandboxState } from '../../protocol/api/sandboxes.ts';
import { EVERYONE, isInReach } from '../owned-sandboxes.ts';
import { owningKeyOf } from './scoped-sandboxes.ts';

/** How much of a sandbox's metadata a row has. It bounds what a page and a search cost. */
const MAX_METADATA_CHARS = 4096;
const MAX_TEMPLATE_CHARS = 512;

export interface SandboxEntry {
  readonly sandbox: Sandbox;
  /** All of its row that follows from the Sandbox alone. */
  readonly row: Omit<SandboxRow, 'owner' | 'inUse'>;
  readonly ownerId?: string;
  readonly podUid?: string;
  readonly startedAtMs: number;
  /** No list has it from this time on. */
  readonly listedUntilMs: number;
  /** What a search looks in, in lower case. */
  readonly text: string;
}

function stateShownOf(sandbox: Sandbox): SandboxState {
  const state = shownStateOf(sandbox, -Infinity);
  if (state === 'running' || state === 'paused') return state;
  return state === 'dead' ? 'ended' : 'starting';
}

/** The limits of its first container. A default limit shows only in its status. */
function limitsOf({ spec, status }: Sandbox): Amounts {
  const limits = { ...status?.limits, ...spec.template?.spec?.containers?.[0]?.resources?.limits };
  const amountOf = (name: string, scale = 1): number | undefined => {
    const given: unknown = limits[name];
    const isQuantity = typeof given === 'string' || typeof given === 'number';
    return (isQuantity && Math.round(parseQuantity(given) * scale)) || undefined;
  };
  return {
    cpuMillicores: amountOf('cpu', 1000),
    memoryBytes: amountOf('memory'),
    diskBytes: amountOf('ephemeral-storage'),
  };
}

/** The pairs of metadata that fit into a row. */
function fittingPairs(pairs: readonly [string, string][]): [string, string][] {
  let room = MAX_METADATA_CHARS;
  return pairs.filter(([key, value]) => {
    const fits = key.length + value.length <= room;
    if (fits) room -= key.length + value.length;
    return fits;
  });
}

function buildEntry(sandbox: Sandbox): SandboxEntry {
  const { namespace, name, creationTimestamp, deletionTimestamp } = sandbox.metadata;
  const id = idOf(sandbox);
  const ownerId = owningKeyOf(sandbox);
  const state = stateShownOf(sandbox);
  const pod = hasReleasedPod(sandbox) ? undefined : sandbox.status?.podInfo;
  // A Sandbox's template has no schema, and one team's odd value must not break the list of all.
  const named: unknown = templateOf(sandbox);
  const template = typeof named === 'string' ? named.slice(0, MAX_TEMPLATE_CHARS) : '';
  const startedAtMs = claimedAtMs(sandbox) || Date.parse(`${creationTimestamp}`);
  const deadlineMs = deadlineMsOf(sandbox);
  const hasDeadline = deadlineMs - startedAtMs < FOREVER_MS / 2;
  const allPairs = Object.entries(claimOf(sandbox)?.metadata ?? {});
  const pairs = fittingPairs(allPairs);
  const words = [id, name, template, ownerId, ...pairs.map((pair) => pair.join('='))];
  return {
    sandbox,
    row: {
      id,
      namespace,
      name,
      team: teamOfSandbox(sandbox),
      template,
      state,
      pauseDepth: state === 'paused' ? lifecycleOf(sandbox).pause?.depth : undefined,
      node: pod?.nodeName,
      startedAt: new Date(startedAtMs).toISOString(),
      deadline: hasDeadline ? new Date(deadlineMs).toISOString() : undefined,
      metadata: Object.fromEntries(pairs),
      hasMoreMetadata: pairs.length < allPairs.length || undefined,
      limits: limitsOf(sandbox),
    },
    ownerId,
    podUid: pod?.podUID,
    startedAtMs,
    listedUntilMs: deletionTimestamp || !isInReach(EVERYONE, sandbox) ? 0 : shutdownAtMs(sandbox),
    text: words.join('\n').toLowerCase(),
  };
}

// Cached objects never change.
const entries = new WeakMap<Sandbox, SandboxEntry>();

export function entryOf(sandbox: Sandbox): SandboxEntry {
  let entry = entries.get(sandbox);
  if (!entry) entries.set(sandbox, (entry = buildEntry(sandbox)));
  return entry;
}

/** Works entries out ahead, a few in each turn, so that no list has to do thousands at once. */
export async function prepareEntries(sandboxes: Iterable<Sandbox>): Promise<void> {
  let count = 0;
  for (const sandbox of sandboxes) {
    if (entries.has(sandbox)) continue;
    entryOf(sandbox);
    if (++count % 20 === 0) await setImmediate();
  }
}
