// A deleted object does not say when it went. A leader sees that at once, but one that takes over would
// count the sandbox until then. So managers store the times of the ends that no leader has stored.
import type { Sandbox } from '../../../crds/sandbox.ts';
import type { LedgerHead } from '../../domain/usage/ledger.ts';
import { accountOf, hasEnded, meterIdOf } from '../../domain/usage/reading.ts';
import { LEDGER_PACE, type LedgerStore, type SeenEnd } from '../../domain/usage/store.ts';
import type { Cache } from '../../platform/kube/cache.ts';
import { every } from '../every.ts';

/** What one ConfigMap has room for. */
const MAX_ENDS = 15_000;

/** Makes the test of whether a head has taken in an end. */
function endsKnownTo(head: LedgerHead): (id: string, end: SeenEnd) => boolean {
  const counting = new Map(head.groups.flatMap(({ reading, meters }) => (reading ? meters : [])));
  // With no position there is no ledger yet. A meter that began after the end is that of a recycled sandbox.
  return (id, [atMs, version]) =>
    BigInt(head.position || version) >= BigInt(version) && (counting.get(id) ?? Infinity) > atMs;
}

/** Notes each end of a sandbox until the ledger has it. While a leader is at work, this writes nothing. */
export function witnessEnds(
  sandboxes: Cache<Sandbox>,
  store: LedgerStore,
  signal: AbortSignal,
): void {
  const noted = new Map<string, SeenEnd>();
  sandboxes.onChange((next, previous) => {
    if (!previous || (next && !hasEnded(next))) return;
    if (hasEnded(previous) || !accountOf(previous) || noted.size >= MAX_ENDS) return;
    noted.set(meterIdOf(previous), [Date.now(), (next ?? previous).metadata.resourceVersion]);
  });

  async function storeOverdue(): Promise<void> {
    const dueMs = Date.now() - store.overdueMs;
    const overdue = [...noted].filter(([, [atMs]]) => atMs <= dueMs);
    const stored = store.seenEnds();
    if (overdue.length === 0 && stored.size === 0) return;
    const isKnown = endsKnownTo(await store.head());
    const changes = new Map<string, SeenEnd | null>();
    for (const [id, end] of stored) if (isKnown(id, end)) changes.set(id, null);
    // Without a leader, those that are not yet overdue will be.
    const isLate = overdue.some(([id, end]) => !isKnown(id, end));
    const taken = isLate ? [...noted] : overdue;
    for (const [id, end] of taken) {
      const hasRoom = stored.size + changes.size < MAX_ENDS;
      if (hasRoom && !stored.has(id) && !isKnown(id, end)) changes.set(id, end);
    }
    if (changes.size > 0) await store.changeSeenEnds(changes);
    for (const [id] of taken) noted.delete(id);
  }

  let looking: Promise<void> | undefined;
  const look = async () => {
    if (looking) return;
    await (looking = storeOverdue().finally(() => (looking = undefined)));
  };
  every(LEDGER_PACE.lookEveryMs, "store the times of sandboxes' ends", look, signal);
}
