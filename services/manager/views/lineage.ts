// `GET S/lineage`: snapshots, clones and forks as family trees. Each remembers its ancestors, so this asks nobody.
import { z } from 'zod';
import type { Checkpoint } from '../../../crds/checkpoint.ts';
import { LABEL } from '../../../crds/labels.ts';
import type { Sandbox } from '../../../crds/sandbox.ts';
import { eventFolderOf } from '../../domain/events/event.ts';
import { isCheckpointId } from '../../domain/sandbox/checkpoint.ts';
import { claimOf } from '../../domain/sandbox/claim-record.ts';
import type { SandboxDeps } from '../../domain/sandbox/deps.ts';
import { findById, idOf } from '../../domain/sandbox/id.ts';
import type { Index } from '../../platform/kube/cache.ts';
import type { Lineage, LineageNode } from '../../protocol/api/history.ts';
import { ancestorsOfSnapshot, asSnapshot, type Snapshot } from '../snapshots.ts';
import type { HistoryDeps } from './event-owners.ts';
import { endIn } from './events.ts';
import { familiesOf, parentsOf } from './families.ts';
import { entryOf } from './sandbox-entry.ts';
import { isInScope, newScopedRouter, type Scope } from './scope.ts';

const LineageQuery = z.object({
  search: z.string().max(512).trim().toLowerCase().default(''),
  limit: z.coerce.number().int().min(1).max(5000).default(1000),
});

type LineageDeps = HistoryDeps & Pick<SandboxDeps, 'checkpoints'>;

const CLONE = 'clone';
const CLONES: Index<Sandbox> = (sandbox) =>
  claimOf(sandbox)?.ancestors || sandbox.metadata.labels?.[LABEL.checkpointId] ? [CLONE] : [];

export function lineageRoutes(deps: LineageDeps) {
  const { sandboxes, checkpoints, keyring, history, eventOwners } = deps;
  // An ancestor has been saved at least once, which few sandboxes have.
  const endsOfSaved = history.journal.select(/"checkpointedAtMs"/, ({ type }) => type === 'killed');
  const opened = new WeakMap<Checkpoint, Snapshot | undefined>();

  /** Every team's snapshots, by their IDs. A fork's has no name, nor has one that is still being taken. */
  function allSnapshots(): Map<string, Snapshot> {
    const found = new Map<string, Snapshot>();
    for (const checkpoint of checkpoints.all()) {
      if (!checkpoint.metadata.labels?.[LABEL.snapshot]) continue;
      if (!opened.has(checkpoint)) opened.set(checkpoint, asSnapshot(keyring, checkpoint));
      const snapshot = opened.get(checkpoint);
      if (snapshot) found.set(snapshot.id, snapshot);
    }
    return found;
  }

  /** The list's entry for a sandbox that runs or is paused. */
  function livingEntryOf(id: string) {
    const sandbox = findById(sandboxes, id, keyring);
    const entry = sandbox && entryOf(sandbox);
    const lives = entry?.row.state === 'running' || entry?.row.state === 'paused';
    return lives && Date.now() < entry.listedUntilMs ? entry : undefined;
  }

  async function nodesOf(scope: Scope, owners: readonly string[]): Promise<LineageNode[]> {
    const snapshots = allSnapshots();
    const keyOf = await eventOwners.keysOf([...snapshots.values()].map(({ owner }) => owner));
    const teamOf = ({ owner, checkpoint }: Snapshot) =>
      keyOf(owner).team ?? checkpoint.metadata.namespace;
    function isHidden(id: string): boolean {
      const snapshot = snapshots.get(id);
      if (snapshot) return !isInScope(scope, teamOf(snapshot), snapshot.owner);
      const entry = livingEntryOf(id);
      return !!entry && !isInScope(scope, entry.row.team, entry.ownerId);
    }

    const descents = [...snapshots.values()].map((each) => ({
      id: each.id,
      ancestors: ancestorsOfSnapshot(each),
    }));
    for (const sandbox of sandboxes.find(CLONES, CLONE)) {
      // A clone of an earlier release knows only its Checkpoint.
      const from = snapshots.get(sandbox.metadata.labels?.[LABEL.checkpointId] ?? '');
      const ancestors = claimOf(sandbox)?.ancestors ?? (from && [from.id]);
      const id = idOf(sandbox);
      if (ancestors && livingEntryOf(id)?.sandbox === sandbox) descents.push({ id, ancestors });
    }
    const parents = parentsOf(
      descents.filter(({ id }) => !isHidden(id)),
      isHidden,
    );

    const folders = scope.name === 'team' && new Set(scope.owners.map(eventFolderOf));
    const ends = endsOfSaved().filter(
      ({ folder, sandbox }) => parents.has(sandbox.sandboxId) && (!folders || folders.has(folder)),
    );
    const endsById = new Map(ends.map((event) => [event.sandbox.sandboxId, event]));
    const ownershipOf = await eventOwners.ownersOf(ends);
    await eventOwners.keysOf([...parents.keys()].flatMap((id) => livingEntryOf(id)?.ownerId ?? []));

    function describe(id: string): Omit<LineageNode, 'id' | 'parent'> {
      const snapshot = snapshots.get(id);
      if (snapshot) {
        const { name, tag, owner, takenAtMs, checkpoint } = snapshot;
        const { bytes, memory } = checkpoint.status?.savedState ?? {};
        return {
          kind: 'snapshot',
          state: 'saved',
          createdAt: new Date(takenAtMs).toISOString(),
          team: teamOf(snapshot),
          owner: keyOf(owner).owner,
          snapshot: { name, tag, bytes, hasMemory: !!memory, isOwn: owners.includes(owner) },
        };
      }
      if (isCheckpointId(id)) return { kind: 'snapshot', state: 'deleted' };
      const entry = livingEntryOf(id);
      if (entry) {
        const { state, startedAt: createdAt, team, template } = entry.row;
        const owner = entry.ownerId ? keyOf(entry.ownerId).owner : undefined;
        return {
          kind: 'sandbox',
          state: state === 'paused' ? state : 'running',
          createdAt,
          team,
          owner,
          template,
        };
      }
      const end = endsById.get(id);
      return {
        kind: 'sandbox',
        state: 'ended',
        ...(end && { ...ownershipOf(end), template: end.sandbox.template, end: endIn(end) }),
      };
    }
    return [...parents].map(([id, parent]) => ({ id, parent, ...describe(id) }));
  }

  return newScopedRouter().get('/lineage', async (ctx) => {
    const { search, limit } = LineageQuery.parse(ctx.query);
    const matches = ({ id, template, snapshot }: LineageNode) =>
      [id, template, snapshot?.name].some((text) => text?.toLowerCase().includes(search));
    const families = familiesOf(await nodesOf(ctx.state.scope, ctx.state.owners));
    const all = families.filter((family) => family.some(matches)).flat();
    ctx.body = { items: all.slice(0, limit), total: all.length } satisfies Lineage;
  });
}
